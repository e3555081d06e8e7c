// Whether a write may let traffic in to virtual servers that exist already. Each must first be safe to reach.
import type { Claims } from "../desired/claims.js";
import type { FrontEnd } from "../desired/front-end.js";
import { portMember, SETS } from "../desired/sets.js";
import { familyOf, type Address, type Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { VirtualKey } from "../model/ipvs.js";
import { departingReals } from "../plan/servers.js";
import { subjectOfRange } from "../plan/sets.js";
import type { Circumstances } from "./circumstances.js";

/** Good for one step. */
export class Exposure {
  /** Those with a virtual server that should have gone. */
  private staleAddresses: Set<Address> | undefined;
  /** The front ends that still admit a range which they no longer list. */
  private tooOpen: Set<Member> | undefined;
  private readonly families = new Map<Family, boolean>();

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

  /** The mark rule and the capture chains serve every unbound address of their family. */
  allowsCapture(family: Family): boolean {
    const allowed =
      this.families.get(family) ??
      [...this.now.observed.captured.entries()].every((each) => familyOf(each) !== family || this.isSafeAddress(each));
    this.families.set(family, allowed);
    return allowed;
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
    return (
      guards.protectOnceOpen(frontEnd) &&
      !this.isTooOpen(frontEnd) &&
      // The guards are made for the endpoints that it should have.
      departingReals(frontEnd, held).every(({ real }) => real.weight === 0)
    );
  }

  private isTooOpen({ members, virtual }: FrontEnd): boolean {
    if (!members.some(({ set }) => set.role === "firewalled")) return false;
    const { observed, guards } = this.now;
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
