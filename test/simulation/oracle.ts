// What the Service API promises, written from the API and not from the code under test.
import { cidrContains, familyOf, formatHostPort } from "../../src/model/address.js";
import type { ClusterView, Endpoint, Service } from "../../src/model/objects.js";
import { isLocalPod } from "../support/objects.js";

/** A pod, a client inside the source ranges, and one outside them. */
const CLIENTS = {
  IPv4: ["10.244.1.99", "198.51.100.7", "198.51.100.200"],
  IPv6: ["fd00:244:1::99", "2001:db8:1::7"],
};

/** An address and port that a Service asks for. */
export interface Door {
  readonly key: string;
  readonly address: string;
  readonly port: number;
  readonly kind: "cluster" | "balancer" | "external";
  readonly owner: string;
  readonly service: Service;
  readonly endpoints: readonly Endpoint[];
  readonly clients: readonly string[];
}

export function doorsOf(cluster: ClusterView, owner: string, nodeAddresses: readonly string[]): Door[] {
  const service = cluster.service(owner);
  if (!service) return [];
  const { protocol, port, nodePort } = service.ports[0]!;
  const door = (kind: Door["kind"], address: string, number: number): Door => ({
    key: `${protocol} ${formatHostPort(address, number)}`,
    address,
    port: number,
    kind,
    owner,
    service,
    endpoints: cluster.slices(owner).flatMap((slice) => (slice.family === familyOf(address) ? slice.endpoints : [])),
    clients: CLIENTS[familyOf(address)],
  });
  const doors = [
    ...service.clusterIps.map((address) => door("cluster", address, port)),
    ...service.ingress.map(({ address }) => door("balancer", address, port)),
    ...service.externalIps.map((address) => door("external", address, port)),
    ...(nodePort ? nodeAddresses.map((address) => door("external", address, nodePort)) : []),
  ];
  const families = service.clusterIps.map(familyOf);
  return doors.filter(
    (each, at) => families.includes(familyOf(each.address)) && doors.findIndex(({ key }) => key === each.key) === at,
  );
}

/** The doors that are served: where two Services ask for one, the older gets it. */
export function servedDoors(cluster: ClusterView, nodeAddresses: readonly string[]): Map<string, Door> {
  const all = [...cluster.serviceKeys()].flatMap((owner) => doorsOf(cluster, owner, nodeAddresses));
  return new Map(all.sort((a, b) => b.service.createdAt! - a.service.createdAt!).map((door) => [door.key, door]));
}

/** Where a new connection must be able to go, in the form that `connect` gives. */
export function expected(door: Door, client: string, strict: boolean): string[] {
  if (isBarred(door, client)) return [];
  const { service, kind, endpoints } = door;
  const everywhere = usable(endpoints);
  const here = usable(endpoints.filter(({ address }) => isLocalPod(address)));
  const hereOrAnywhere = here.length > 0 ? here : everywhere;

  let chosen = everywhere;
  if (kind === "cluster" && service.internalPolicy === "Local") {
    const externallyReachable =
      service.ports[0]!.nodePort > 0 ||
      (familyOf(door.address) === "IPv4" && service.ingress.length + service.externalIps.length > 0);
    chosen = !strict && externallyReachable ? hereOrAnywhere : here;
  } else if (kind !== "cluster" && service.externalPolicy === "Local") {
    chosen = !strict ? hereOrAnywhere : isLocalPod(client) ? everywhere : here;
  }
  const suffix = mustMasquerade(door, client) ? " masqueraded" : "";
  return chosen.map(({ address }) => formatHostPort(address, 8080) + suffix).sort();
}

/** Whether the result lets a barred client in, or sends one where the replies would not come back through this node. */
export function isUnsafe(door: Door, client: string, result: readonly string[], strict: boolean): boolean {
  if (isBarred(door, client)) return result.length > 0;
  const strands = result.some((real) => !real.endsWith("masqueraded") && !isLocalPod(real.replace("[", "")));
  if (!strands || isLocalPod(client)) return false;
  // kube-proxy's fallback to remote endpoints does just that, and compatible semantics keep it.
  const fallsBack = !strict && usable(door.endpoints.filter(({ address }) => isLocalPod(address))).length === 0;
  return mustMasquerade(door, client) || !fallsBack;
}

function usable(endpoints: readonly Endpoint[]): Endpoint[] {
  const ready = endpoints.filter((each) => each.ready);
  return ready.length > 0 ? ready : endpoints.filter((each) => each.serving && each.terminating);
}

function isBarred({ kind, service }: Door, client: string): boolean {
  const ranges = service.sourceRanges;
  return kind === "balancer" && ranges.length > 0 && !ranges.some((range) => cidrContains(range, client));
}

function mustMasquerade({ kind, service }: Door, client: string): boolean {
  return kind === "cluster" ? !isLocalPod(client) : service.externalPolicy === "Cluster";
}
