// Which virtual servers are ours. The kernel is the only record: the sets and kube-ipvs0 name them.
import type { Claims } from "../desired/claims.js";
import type { NodeFacts } from "../desired/node.js";
import { FRONT_END_SETS, nodePortMember, parsePortMember, portMember, SETS, type SetRole } from "../desired/sets.js";
import { familyOf, isInAny, isIpv6LinkLocal, isLoopback } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { virtualKey, type VirtualId, type VirtualKey } from "../model/ipvs.js";
import type { ObservedState, ObservedVirtual } from "./observed.js";

/** The firewall's sets count too: if only one of them names a server, deleting that member would open the server. */
const NAMING_SETS: readonly SetRole[] = [...FRONT_END_SETS, "sparePort", "firewalled", "clusterOnly"];

/** Returns a test for virtual servers that no Service wants. It is good until `observed` changes. */
export function ownership(
  observed: ObservedState,
  node: NodeFacts,
  toBind?: Claims,
): (held: ObservedVirtual) => boolean {
  const names = (role: SetRole, id: VirtualId, member: string): boolean =>
    observed.has(SETS[familyOf(id.address)][role], member);

  let serviceBackends: Set<string> | undefined;
  const leadsToServices = ({ virtual, reals }: ObservedVirtual): boolean => {
    const backends = (serviceBackends ??= new Set(
      [...observed.virtuals.values()]
        .filter((other) => names("clusterIp", other.virtual, portMember(other.virtual)))
        .flatMap((other) => other.reals.all.map(({ key }) => `${other.virtual.protocol} ${key}`)),
    ));
    return reals.size > 0 && reals.all.every(({ key }) => backends.has(`${virtual.protocol} ${key}`));
  };

  return (held) => {
    const { virtual } = held;
    const { address } = virtual;
    if (observed.ours.has(held.key)) return true;
    if (!observed.families.includes(familyOf(address))) return false;
    if (isInAny(node.settings.excludeCidrs, address)) return false;
    if (NAMING_SETS.some((role) => names(role, virtual, portMember(virtual)))) return true;
    // An address that is about to be bound counts, or one plan would leave work for the next.
    const onOurDevice = observed.bound.has(address) || toBind?.has(address) === true;
    if (onOurDevice && !node.hostAddresses.includes(address)) return true;
    if (!names(`nodePort${virtual.protocol}`, virtual, nodePortMember(virtual))) return false;
    // A bitmap names no address. One that has ceased to take node ports is known by where its traffic goes.
    return virtual.protocol === "SCTP" || node.nodePortAddresses.includes(address) || leadsToServices(held);
  };
}

/** The virtual servers that our sets name and `observed` lacks. */
export function namedButUnseen(observed: ObservedState): VirtualId[] {
  const unseen = new Map<VirtualKey, VirtualId>();
  const consider = (id: VirtualId): void => {
    const key = virtualKey(id);
    if (!observed.virtuals.has(key)) unseen.set(key, id);
  };
  for (const family of observed.families) {
    const membersOf = (role: SetRole): Iterable<Member> => observed.membersOf(SETS[family][role])?.entries() ?? [];
    for (const role of [...NAMING_SETS, "nodePortSCTP"] as const) {
      for (const member of membersOf(role)) {
        const id = parsePortMember(member);
        if (id) consider(id);
      }
    }
    for (const { address } of observed.hostAddresses) {
      if (familyOf(address) !== family || isLoopback(address) || isIpv6LinkLocal(address)) continue;
      for (const protocol of ["TCP", "UDP"] as const) {
        for (const port of membersOf(`nodePort${protocol}`)) consider({ protocol, address, port: Number(port) });
      }
    }
  }
  return [...unseen.values()];
}
