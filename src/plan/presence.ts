import { Claims } from "../desired/claims.js";

/** Which of some entries the kernel holds. After a failed write the answer for one can be "perhaps". */
export class Presence {
  private readonly certain: Set<string>;
  private readonly doubtful = new Set<string>();
  private journal: Set<string> | undefined;
  private index: { readonly groupOf: (entry: string) => string; readonly groups: Claims } | undefined;

  constructor(entries: Iterable<string> = []) {
    this.certain = new Set(entries);
  }

  /** An upper bound. */
  get size(): number {
    return this.certain.size + this.doubtful.size;
  }

  has(entry: string): boolean {
    return this.certain.has(entry);
  }

  mayHave(entry: string): boolean {
    return this.certain.has(entry) || this.doubtful.has(entry);
  }

  /** Those it may have. */
  *entries(): Iterable<string> {
    yield* this.certain;
    yield* this.doubtful;
  }

  /** Those it may have in one group. The first call builds an index, so every call must group alike. */
  inGroup(groupOf: (entry: string) => string, group: string): Iterable<string> {
    if (this.index === undefined) {
      this.index = { groupOf, groups: new Claims() };
      for (const entry of this.entries()) this.index.groups.acquire(groupOf(entry), entry);
    }
    return this.index.groups.ownersOf(group);
  }

  set(entry: string, present: boolean | "perhaps"): void {
    if (this.index && this.mayHave(entry) === (present === false)) {
      this.index.groups[present ? "acquire" : "release"](this.index.groupOf(entry), entry);
    }
    if (present === true) this.certain.add(entry);
    else this.certain.delete(entry);
    if (present === "perhaps") this.doubtful.add(entry);
    else this.doubtful.delete(entry);
    this.journal?.add(entry);
  }

  /** Collects the entries that change from now on: a dump taken meanwhile says nothing about those. */
  startJournal(): ReadonlySet<string> {
    return (this.journal = new Set());
  }

  stopJournal(): void {
    this.journal = undefined;
  }
}
