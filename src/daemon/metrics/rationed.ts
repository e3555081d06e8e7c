import { sleep, type Clock } from "../../support/clock.js";

/** Making a text takes at most a fifth of the time, however often it is asked for. */
const REST_PER_WORK = 4;
const LONGEST_REST_MS = 500;
/** Each reply that is not read pins its text until its deadline, so a large text is made seldom. */
const REUSE_MS_PER_MIB = 1000;
const LONGEST_REUSE_MS = 5000;

/** A part of a scrape that costs time or memory. Scrapes that overlap share one copy of it. */
export class RationedText {
  private current: Promise<Buffer> | undefined;
  private restedAt = -Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly make: () => string | Promise<string>,
  ) {}

  get(): Promise<Buffer> {
    return (this.current ??= this.remake());
  }

  private async remake(): Promise<Buffer> {
    const { clock } = this;
    await (this.restedAt > clock.now() ? sleep(clock, this.restedAt - clock.now()) : Promise.resolve());
    const startedAt = clock.now();
    let reuseMs = 0;
    try {
      const text = Buffer.from(await this.make());
      reuseMs = Math.min(LONGEST_REUSE_MS, (text.length >> 20) * REUSE_MS_PER_MIB);
      return text;
    } finally {
      this.restedAt = clock.now() + Math.min(LONGEST_REST_MS, REST_PER_WORK * (clock.now() - startedAt));
      if (reuseMs > 0) clock.after(reuseMs, () => (this.current = undefined));
      else this.current = undefined;
    }
  }
}
