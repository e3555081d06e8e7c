// Whether a write may let traffic in to virtual servers that exist already. Each must first be safe to reach.
import type { Claims } from "../desired/claims.js";
import type { FrontEnd } from "../desired/front-end.js";
import { portMember, SETS, subjectOfRange } from "../desired/sets.js";
import type { Address, Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { RealKey, VirtualKey } from "../model/ipvs.js";
import { capturedAddresses } from "../plan/ways-in.js";
import type { ObservedVirtual } from "../plan/observed.js";
import { departingReals } from "../plan/servers.js";
import type { Circumstances } from "./circumstances.js";

/** Good for one step. */
export class Exposure {
  /** Those with a virtual server that should have gone. */
  private staleAddresses: Set<Address> | undefined;
  /** The front ends that still admit a range which they no longer list. */
  private tooOpen: Set<Member> | undefined;

  constructor(private readonly now: Circumstances) {}

  /** An address makes every virtual server on it reachable. It waits for one, and for its way in to be whole. */
  allowsAddress(address: Address, claims: Claims): boolean {
    const { desired, observed, guards } = this.now;
    let served = false;
    for (const key of claims.ownersOf(address)) {
      const frontEnd = desired.frontEnd(key);
      if (!frontEnd || !observed.virtuals.has(key)) continue;
      if (!guards.protect(frontEnd)) return false;
      served = true;
    }
    return served && this.isSafeAddress(address);
  }

  allowsCapture(family: Family): boolean {
    return capturedAddresses(this.now.observed, family).every((address) => this.isSafeAddress(address));
  }

  /** The unbound addresses that would not be safe, were their family's capture mended now. */
  unsafeRoutes(family: Family): Address[] {
    return capturedAddresses(this.now.observed, family).filter((address) => !this.isSafeAddress(address));
  }

  allowsServers(keys: Iterable<VirtualKey>): boolean {
    for (const key of keys) if (!this.isSafeServer(key)) return false;
    return true;
  }

  private isSafeAddress(address: Address): boolean {
    const { desired, backlog } = this.now;
    this.staleAddresses ??= new Set(
      [...backlog.unsettled].filter(([key]) => !desired.frontEnd(key)).map(([, id]) => id.address),
    );
    return (
      !this.staleAddresses.has(address) &&
      this.allowsServers(desired.bound.ownersOf(address)) &&
      this.allowsServers(desired.captured.ownersOf(address))
    );
  }

  private isSafeServer(key: VirtualKey): boolean {
    const { desired, observed, guards, backlog } = this.now;
    if (backlog.unread.has(key)) return false;
    const frontEnd = desired.frontEnd(key);
    const held = observed.virtuals.get(key);
    if (!frontEnd || !held) return true;
    return guards.protectOnceOpen(frontEnd) && !this.isTooOpen(frontEnd) && !strandsClients(frontEnd, held);
  }

  private isTooOpen({ key, members, virtual }: FrontEnd): boolean {
    const { observed, guards, backlog } = this.now;
    // A range that could not be deleted leaves its front end unsettled, which spares the rest a look at every member.
    if (!backlog.unsettled.has(key) || !members.some(({ set }) => set.role === "firewalled")) return false;
    this.tooOpen ??= new Set(
      observed.families
        .flatMap((family) => [SETS[family].sourceCidr, SETS[family].sourceIp])
        .flatMap((set) =>
          [...(observed.sets.get(set.name)?.members.entries() ?? [])].filter((each) => guards.isSurplus(set, each)),
        )
        .map(subjectOfRange),
    );
    return this.tooOpen.has(portMember(virtual));
  }
}

/** Under a Local policy nothing is masqueraded, so a leftover real server on another node would answer past this one. */
function strandsClients(frontEnd: FrontEnd, held: ObservedVirtual): boolean {
  if (!frontEnd.members.some(({ set }) => set.exempts || set.role === "externalIpLocal")) return false;
  const isLocal = (key: RealKey): boolean => frontEnd.candidates.some((each) => each.key === key && each.local);
  return departingReals(frontEnd, held).some(({ key, real }) => real.weight > 0 && !isLocal(key));
}
