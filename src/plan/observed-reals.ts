// The real servers that one virtual server holds. They are sorted as a front end's are, and while the two agree they
// share one list. So they take no memory of their own, and comparing them with the next front end is mostly by identity.
import { realKey, type RealKey, type RealServer, type RealStatus } from "../model/ipvs.js";
import { byKey, findSorted, withChanges } from "../model/sorted.js";
import type { KeyedReal } from "./operation.js";

/** One that we wrote ourselves has no counts, and forwards by NAT. */
export type ObservedReal = KeyedReal & Partial<RealStatus>;

export interface Difference {
  /** Wanted, and absent or held with another weight or forwarding method. */
  readonly unmet: readonly KeyedReal[];
  /** Held, and not wanted. */
  readonly surplus: readonly ObservedReal[];
}

const NO_DIFFERENCE: Difference = { unmet: [], surplus: [] };

export function forwardsAlike(a: RealServer, b: RealServer): boolean {
  return (a.forwarding ?? "nat") === (b.forwarding ?? "nat");
}

export class ObservedReals {
  private count: number;
  /** Writes since the list was last needed. Inserting each at once would cost the length of the list. */
  private changes: Map<RealKey, ObservedReal | undefined> | undefined;
  /** A pass asks for the same comparison several times. */
  private compared: { readonly wanted: readonly KeyedReal[]; readonly difference: Difference } | undefined;

  constructor(private sorted: readonly ObservedReal[] = []) {
    this.count = sorted.length;
  }

  /** A listing may give a real server twice, if its virtual server changed meanwhile. */
  static of(listed: readonly RealStatus[]): ObservedReals {
    if (listed.length === 0) return new ObservedReals();
    const reals = listed.map(withKey).sort(byKey);
    const isRepeated = (real: ObservedReal, at: number): boolean => real.key === reals[at + 1]?.key;
    return new ObservedReals(reals.some(isRepeated) ? reals.filter((real, at) => !isRepeated(real, at)) : reals);
  }

  get size(): number {
    return this.count;
  }

  get all(): readonly ObservedReal[] {
    if (this.changes) [this.sorted, this.changes] = [withChanges(this.sorted, this.changes), undefined];
    return this.sorted;
  }

  get(key: RealKey): ObservedReal | undefined {
    return this.changes?.has(key) ? this.changes.get(key) : findSorted(this.sorted, key);
  }

  /** With `undefined`, it is deleted. */
  set(key: RealKey, real: ObservedReal | undefined): void {
    this.count += Number(real !== undefined) - Number(this.get(key) !== undefined);
    (this.changes ??= new Map()).set(key, real);
    this.compared = undefined;
  }

  compare(wanted: readonly KeyedReal[]): Difference {
    if (this.all === wanted) return NO_DIFFERENCE;
    if (this.compared?.wanted !== wanted) this.compared = { wanted, difference: differenceOf(this.all, wanted) };
    return this.compared.difference;
  }

  /** The kernel holds all of these. Their own records replace ours, whose connection counts would go stale. */
  share(wanted: readonly KeyedReal[]): void {
    // With as many as are wanted, there is no room for any other.
    if (this.count === wanted.length) {
      this.sorted = wanted;
      this.changes = this.compared = undefined;
      return;
    }
    const { unmet, surplus } = this.compare(wanted);
    if (unmet.length > 0) return;
    // What is held is now the wanted and the surplus interleaved, so no key need be compared.
    let [nextSurplus, nextWanted] = [0, 0];
    this.sorted = this.all.map(
      (real) => (real === surplus[nextSurplus] ? surplus[nextSurplus++] : wanted[nextWanted++]) ?? real,
    );
    this.compared = { wanted, difference: { unmet, surplus } };
  }
}

/** Field by field, since a spread would make each record twice as large. */
function withKey(real: RealStatus): ObservedReal {
  const { address, port, weight, forwarding, activeConnections, inactiveConnections } = real;
  return { key: realKey(real), address, port, weight, forwarding, activeConnections, inactiveConnections };
}

function differenceOf(held: readonly ObservedReal[], wanted: readonly KeyedReal[]): Difference {
  const unmet: KeyedReal[] = [];
  const surplus: ObservedReal[] = [];
  let next = 0;
  for (const real of wanted) {
    let from = held[next];
    for (; from !== real && from && from.key < real.key; from = held[++next]) surplus.push(from);
    if (from !== real && from?.key !== real.key) unmet.push(real);
    else {
      next++;
      if (from !== real && (from.weight !== real.weight || !forwardsAlike(from, real))) unmet.push(real);
    }
  }
  if (unmet.length === 0 && held.length === wanted.length) return NO_DIFFERENCE;
  return { unmet, surplus: surplus.concat(held.slice(next)) };
}
