// Whether a connection is admitted and masqueraded. The answer comes from running the very rules that we write.
import { familyOf, isInAny, type Address } from "../model/address.js";
import { realKey, virtualKey, type RealKey, type RealServer, type VirtualId } from "../model/ipvs.js";
import { TUNNELS } from "../model/tunnel.js";
import { traverse, type Cause, type Netfilter, type Packet } from "./netfilter.js";
import type { DesiredState } from "./state.js";
import { desiredTables } from "./tables.js";

/** One family of a node, desired or real. */
export interface Dataplane extends Netfilter {
  /** None if there is no such virtual server. */
  realsOf(virtual: VirtualId): readonly RealServer[];
}

export interface Trace {
  /** Whether the sender is this node itself. */
  readonly fromNode: boolean;
  /** The rule that drops or rejects the connection. Absent if it is admitted. */
  readonly stoppedBy: Cause | undefined;
  /** The rule that let it through the source ranges, where there are any. */
  readonly admittedBy: Cause | undefined;
  /** The virtual server that DNAT sends it to, if any does. */
  readonly translatedTo: VirtualId | undefined;
  /** Where it may go. Empty if it is stopped, or if there are no endpoints. */
  readonly destinations: readonly {
    readonly real: RealKey;
    readonly masqueradedBy: Cause | undefined;
    /** `real` is a node, which chooses among its own endpoints. */
    readonly isTunnelled: boolean;
  }[];
}

export function traceDesired(desired: DesiredState, destination: VirtualId, source: Address): Trace {
  const tables = desiredTables(desired, familyOf(destination.address));
  const dataplane: Dataplane = {
    chain: (table, name) => tables[table].get(name),
    hasMember: (set, member) => desired.membersOf(set).has(member),
    members: (set) => desired.membersOf(set).things(),
    isLocal: (address) => desired.makesLocal(address) || desired.node.hostAddresses.includes(address),
    realsOf: (virtual) => desired.frontEnd(virtualKey(virtual))?.reals ?? [],
  };
  return trace(dataplane, destination, source, likelyDevice(desired, source));
}

/** For a packet that arrives inside another, whose source and destination `outer` gives. */
export function traceTunnelled(
  dataplane: Dataplane,
  destination: VirtualId,
  source: Address,
  outer: { readonly from: Address; readonly to: Address },
): Trace {
  const to = { ...destination, address: outer.to };
  const carrier: Packet = { source: outer.from, destination: to, device: undefined, mark: 0, isIpip: true };
  traverse(dataplane, "raw", "PREROUTING", carrier);
  const inner = trace(dataplane, destination, source, TUNNELS[familyOf(source)].device, carrier.mark);
  return carrier.stoppedBy ? { ...inner, stoppedBy: carrier.stoppedBy, destinations: [] } : inner;
}

export function trace(dataplane: Dataplane, destination: VirtualId, source: Address, device?: string, mark = 0): Trace {
  const fromNode = dataplane.isLocal(source);
  const packet: Packet = { source, destination, device, mark };
  for (const table of ["raw", "mangle", "nat"] as const)
    traverse(dataplane, table, fromNode ? "OUTPUT" : "PREROUTING", packet);
  const virtual = packet.destination;
  // IPVS takes the node's own packet before the filter table. It takes an arriving one after it, and only in INPUT.
  const reachesIpvs = fromNode || dataplane.isLocal(virtual.address);
  if (!fromNode) traverse(dataplane, "filter", reachesIpvs ? "INPUT" : "FORWARD", packet);

  const reals = reachesIpvs ? dataplane.realsOf(virtual).filter(({ weight }) => weight > 0) : [];
  const destinations = reals.map(({ address, port, forwarding }) => {
    const real = realKey({ address, port });
    if (forwarding === "tunnel") return { real, masqueradedBy: undefined, isTunnelled: true };
    const onward: Packet = { ...packet, destination: { ...virtual, address, port }, balancedBy: virtual };
    traverse(dataplane, "filter", "OUTPUT", onward);
    // A packet that IPVS delivers to this very host never passes POSTROUTING.
    if (fromNode || !dataplane.isLocal(address)) traverse(dataplane, "nat", "POSTROUTING", onward);
    packet.stoppedBy ??= onward.stoppedBy;
    return { real, masqueradedBy: onward.masqueradedBy, isTunnelled: false };
  });
  const { stoppedBy, admittedBy, translatedBy } = packet;
  return {
    fromNode,
    stoppedBy,
    admittedBy,
    translatedTo: translatedBy && virtual,
    destinations: stoppedBy ? [] : destinations,
  };
}

/** Where pods are told by their interface, an address in this node's pod range is taken to be a pod's. */
function likelyDevice({ node }: DesiredState, source: Address): string | undefined {
  const detection = node.settings.detectLocal;
  if (node.hostAddresses.includes(source) || !isInAny(node.podCidrs, source)) return undefined;
  if (detection.mode === "BridgeInterface") return detection.name;
  return detection.mode === "InterfaceNamePrefix" ? detection.prefix : undefined;
}
