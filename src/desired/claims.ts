import type { VirtualKey } from "../model/ipvs.js";

/** Things that several front ends can want at once, each kept for as long as one of them does. */
export class Claims<Thing extends string = string> {
  /** Nearly everything has one claim, which then costs no map. */
  private readonly owners = new Map<Thing, VirtualKey | Map<VirtualKey, number>>();

  get size(): number {
    return this.owners.size;
  }

  has(thing: Thing): boolean {
    return this.owners.has(thing);
  }

  things(): Iterable<Thing> {
    return this.owners.keys();
  }

  ownersOf(thing: Thing): Iterable<VirtualKey> {
    const owners = this.owners.get(thing);
    return typeof owners === "string" ? [owners] : (owners?.keys() ?? []);
  }

  /** True if nobody wanted it before. */
  acquire(thing: Thing, owner: VirtualKey): boolean {
    const owners = this.owners.get(thing);
    if (owners === undefined) {
      this.owners.set(thing, owner);
      return true;
    }
    const counts = typeof owners === "string" ? new Map([[owners, 1]]) : owners;
    this.owners.set(thing, counts.set(owner, (counts.get(owner) ?? 0) + 1));
    return false;
  }

  /** True if nobody wants it any more. */
  release(thing: Thing, owner: VirtualKey): boolean {
    const owners = this.owners.get(thing);
    if (typeof owners !== "object") return this.owners.delete(thing);
    const count = owners.get(owner) ?? 0;
    if (count > 1) owners.set(owner, count - 1);
    else owners.delete(owner);
    if (owners.size === 1) {
      for (const [last, times] of owners) if (times === 1) this.owners.set(thing, last);
    }
    return owners.size === 0 && this.owners.delete(thing);
  }
}
