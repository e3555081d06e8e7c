import type { Address, Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { VirtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import type { KnownSet } from "./sets.js";

/** Keys, each with the Service on whose account it is looked at, if that is known. */
export type Marked<Key> = Map<Key, ServiceKey | undefined>;

/** The parts of the kernel that may differ from what is desired. The planner looks at nothing else. */
export class Scope {
  readonly virtuals: Marked<VirtualKey> = new Map();
  readonly members = new Map<KnownSet, Marked<Member>>();
  readonly addresses: Marked<Address> = new Map();
  readonly rules = new Set<Family>();

  get isEmpty(): boolean {
    return this.virtuals.size + this.members.size + this.addresses.size + this.rules.size === 0;
  }

  addVirtual(key: VirtualKey, service?: ServiceKey): void {
    mark(this.virtuals, key, service);
  }

  addAddress(address: Address, service?: ServiceKey): void {
    mark(this.addresses, address, service);
  }

  addMember(set: KnownSet, member: Member, service?: ServiceKey): void {
    let members = this.members.get(set);
    if (members === undefined) this.members.set(set, (members = new Map<Member, ServiceKey | undefined>()));
    mark(members, member, service);
  }

  absorb(other: Scope): void {
    for (const [key, service] of other.virtuals) this.addVirtual(key, service);
    for (const [address, service] of other.addresses) this.addAddress(address, service);
    for (const [set, members] of other.members) {
      for (const [member, service] of members) this.addMember(set, member, service);
    }
    for (const family of other.rules) this.rules.add(family);
  }
}

function mark<Key>(marked: Marked<Key>, key: Key, service: ServiceKey | undefined): void {
  marked.set(key, service ?? marked.get(key));
}
