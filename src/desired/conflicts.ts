// Which Service gets an address and port that several ask for. Every node decides alike.
import type { VirtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import { isOnClusterIp, type FrontEnd } from "./front-end.js";
import type { ServiceWarning } from "./warnings.js";

/** Best first. What the cluster assigned outranks what a Service merely lists. */
const TITLES = ["cluster IP", "node port", "health check port", "load balancer address", "external IP"] as const;

export type Title = (typeof TITLES)[number];

/** An address and port that a Service was assigned, and whose traffic is not IPVS's to take. */
export interface Reservation {
  readonly key: VirtualKey;
  readonly service: ServiceKey;
  readonly title: Title;
}

export type Claim = FrontEnd | Reservation;

export function isFrontEnd(claim: Claim): claim is FrontEnd {
  return "virtual" in claim;
}

/** Between equal titles the older Service comes first, and then the first by name. */
export function byPrecedence(createdAt: (service: ServiceKey) => number | undefined): (a: Claim, b: Claim) => number {
  const age = ({ service }: Claim): number => createdAt(service) ?? Number.MAX_VALUE;
  const rank = (claim: Claim): number => TITLES.indexOf(titleOf(claim));
  return (a, b) => rank(a) - rank(b) || age(a) - age(b) || (a.service < b.service ? -1 : 1);
}

/** What the owner of one claim is told, given all of the claims on its address and port, best first. */
export function conflictWarning(claim: Claim, [winner, second]: readonly Claim[]): ServiceWarning | undefined {
  if (!winner || !second) return undefined;
  const { key } = claim;
  if (winner === claim) {
    const message = `${second.service} asks for ${key} too, and does not get it`;
    return isFrontEnd(second) ? { reason: "AddressContested", message } : undefined;
  }
  const why = titleOf(winner) === titleOf(claim) ? "came first" : `owns that ${titleOf(winner)}`;
  return { reason: "AddressConflict", message: `it does not get ${key}: it goes to ${winner.service}, which ${why}` };
}

function titleOf(claim: Claim): Title {
  if (!isFrontEnd(claim)) return claim.title;
  if (isOnClusterIp(claim)) return "cluster IP";
  // A Service may list the node's address beside its own node port, and has no less right to it for that.
  if (claim.delivery === "host" && claim.virtual.port === claim.port.nodePort) return "node port";
  return claim.kind === "load-balancer" ? "load balancer address" : "external IP";
}
