// Whether a connection is admitted and masqueraded. The answer comes from running the very rules that we write.
import { cidrContains, type Address, type Family } from "../model/address.js";
import { realKey, type RealId, type RealKey, type VirtualId } from "../model/ipvs.js";
import type { FrontEnd } from "./front-end.js";
import { traverse, type Cause, type Findings, type Netfilter, type Packet } from "./netfilter.js";
import { KNOWN_SETS } from "./sets.js";
import type { DesiredState } from "./state.js";
import { desiredTables } from "./tables.js";

export interface Trace {
  /** Whether the sender is this node itself. */
  readonly fromNode: boolean;
  /** The rule that drops or rejects the connection. Absent if it is admitted. */
  readonly stoppedBy: Cause | undefined;
  /** The rule that let it through the source ranges, where there are any. */
  readonly admittedBy: Cause | undefined;
  /** DNAT chooses the endpoint, and IPVS never sees the connection. */
  readonly detoured: boolean;
  /** The packet's mark when it is routed. */
  readonly mark: number;
  /** Where it may go. Empty if it is stopped, or if there are no endpoints. */
  readonly destinations: readonly { readonly real: RealKey; readonly masqueradedBy: Cause | undefined }[];
}

export function traceSource(desired: DesiredState, frontEnd: FrontEnd, source: Address): Trace {
  const reals = frontEnd.reals.filter(({ weight }) => weight > 0);
  return trace(
    desiredNetfilter(desired, frontEnd.family),
    frontEnd.virtual,
    reals,
    source,
    likelyDevice(desired, source),
  );
}

/** `reals` are those that the virtual server would choose among. */
export function trace(
  netfilter: Netfilter,
  virtual: VirtualId,
  reals: readonly RealId[],
  source: Address,
  device?: string,
): Trace {
  const fromNode = netfilter.isLocal(source);
  const packet: Packet = { source, destination: virtual, device, balancedBy: undefined, mark: 0 };
  const findings: Findings = { translations: [] };
  const tables = ["raw", "mangle", "nat"] as const;
  for (const table of tables) traverse(netfilter, table, fromNode ? "OUTPUT" : "PREROUTING", packet, findings);
  const detoured = findings.translations.length > 0;
  // IPVS takes an arriving packet after the filter table, and the node's own before it.
  if (!fromNode && !detoured) traverse(netfilter, "filter", "INPUT", packet, findings);

  const targets = new Map((detoured ? findings.translations : reals).map((real) => [realKey(real), real]));
  const destinations = [...targets].map(([real, { address, port }]) => {
    const destination = { protocol: virtual.protocol, address, port };
    const onward = { ...packet, destination, balancedBy: detoured ? undefined : virtual };
    const later: Findings = { ...findings };
    traverse(netfilter, "filter", detoured && !fromNode ? "FORWARD" : "OUTPUT", onward, later);
    // A packet that IPVS delivers to this very host never passes POSTROUTING.
    if (fromNode || !netfilter.isLocal(address)) traverse(netfilter, "nat", "POSTROUTING", onward, later);
    findings.stoppedBy ??= later.stoppedBy;
    return { real, masqueradedBy: later.masqueradedBy };
  });
  const { stoppedBy, admittedBy } = findings;
  return { fromNode, stoppedBy, admittedBy, detoured, mark: packet.mark, destinations: stoppedBy ? [] : destinations };
}

/** Where pods are told by their interface, an address in this node's pod range is taken to be a pod's. */
function likelyDevice({ node }: DesiredState, source: Address): string | undefined {
  const detection = node.settings.detectLocal;
  if (node.hostAddresses.includes(source) || !node.podCidrs.some((cidr) => cidrContains(cidr, source)))
    return undefined;
  if (detection.mode === "BridgeInterface") return detection.name;
  return detection.mode === "InterfaceNamePrefix" ? detection.prefix : undefined;
}

function desiredNetfilter(desired: DesiredState, family: Family): Netfilter {
  const tables = desiredTables(desired, family);
  const claimsOn = (name: string): ReturnType<DesiredState["membersOf"]> | undefined => {
    const set = KNOWN_SETS.get(name);
    return set && desired.membersOf(set);
  };
  return {
    chain: (table, name) => tables[table].get(name),
    hasMember: (set, member) => claimsOn(set)?.has(member) === true,
    members: (set) => claimsOn(set)?.things() ?? [],
    isLocal: (address) => desired.bound.has(address) || desired.node.hostAddresses.includes(address),
  };
}
