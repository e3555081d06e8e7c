/** Which of some entries the kernel holds. After a failed write the answer for one can be "perhaps". */
export class Presence {
  private certain: Set<string>;
  private readonly doubtful = new Set<string>();
  private journal: Set<string> | undefined;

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

  replace(entries: Iterable<string>): void {
    this.certain = new Set(entries);
    this.doubtful.clear();
  }

  set(entry: string, present: boolean | "perhaps"): void {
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
