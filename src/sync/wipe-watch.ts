// Asks for the sentinels each second, and for a drift check when one has gone.
import { untilNext, type Cancel, type Clock } from "../support/clock.js";
import type { SyncObserver } from "./observer.js";
import type { Sentinel } from "./sentinels.js";

export interface WipeListener {
  /** A check is under way, so what we believe is about to be corrected. */
  isChecking(): boolean;
  /** Only a pass changes which sentinels there are. */
  passesEnded(): number;
  checkIn(delayMs: number): void;
}

interface Wipes {
  readonly count: number;
  readonly mendAt: number;
}

export const WIPE_POLL_MS = 1000;
/** A larger set is asked about less often, so that it costs no more. */
const ENTRIES_PER_POLL = 10_000;
/** A firewall that reloads in stages, or an operator, wipes a few times. More is another program that wants it so. */
const MOST_PROMPT_REPAIRS = 5;
/** `ip address flush` deletes one by one, and may go on after a check has read, and the sentinel has been put back. */
const FOLLOW_UP = { afterMs: 500, most: 3 };
const LONGEST_PAUSE_MS = 30_000;
const FORGOTTEN_AFTER_MS = 60_000;

export class WipeWatch {
  private readonly sentinels = new Map<string, Sentinel>();
  private readonly wipes = new Map<string, Wipes>();
  private polls = 0;
  private foundAfter = -1;
  private followUpsLeft = 0;
  private cancel: Cancel | undefined;
  private stopped = false;

  constructor(
    private readonly finders: ReadonlyMap<string, () => Sentinel | undefined>,
    private readonly pollMs: number,
    private readonly clock: Clock,
    private readonly observer: SyncObserver,
    private readonly listener: WipeListener,
  ) {}

  start(): void {
    if (this.stopped || this.pollMs === Infinity) return;
    this.cancel = this.clock.after(untilNext(this.clock, this.pollMs), () => {
      // A failed read proves nothing, and the drift check reports a kernel that cannot be read.
      void this.poll()
        .catch(() => undefined)
        .then(() => this.start());
    });
  }

  stop(): void {
    this.stopped = true;
    this.cancel?.();
  }

  /** Call when a drift check has ended. After a wipe, checks follow until one finds nothing. */
  checked(foundDamage: boolean, durationMs: number): void {
    if (!foundDamage && this.followUpsLeft < FOLLOW_UP.most) this.followUpsLeft = 0;
    if (this.followUpsLeft === 0) return;
    this.followUpsLeft--;
    this.listener.checkIn(Math.max(FOLLOW_UP.afterMs, durationMs));
  }

  private async poll(): Promise<void> {
    const { listener } = this;
    this.polls++;
    if (this.foundAfter !== listener.passesEnded()) this.findSentinels();
    for (const [what, sentinel] of this.sentinels) {
      if (this.stopped || listener.isChecking()) return;
      if (this.polls % (1 + Math.floor((sentinel.cost?.() ?? 0) / ENTRIES_PER_POLL)) !== 0) continue;
      if (sentinel.isExpected() && !(await sentinel.isThere()) && sentinel.isExpected()) this.wiped(what);
    }
  }

  private findSentinels(): void {
    this.foundAfter = this.listener.passesEnded();
    for (const [what, find] of this.finders) {
      const known = this.sentinels.get(what);
      const sentinel = known?.isExpected() ? known : find();
      this.sentinels.delete(what);
      if (sentinel) this.sentinels.set(what, sentinel);
    }
  }

  private wiped(what: string): void {
    const now = this.clock.now();
    const before = this.wipes.get(what);
    if (before && now <= before.mendAt) return;
    const count = before && now - before.mendAt < FORGOTTEN_AFTER_MS ? before.count + 1 : 1;
    const over = count - MOST_PROMPT_REPAIRS;
    const pauseMs = over > 0 ? Math.min(1000 * 2 ** over, LONGEST_PAUSE_MS) : 0;
    this.wipes.set(what, { count, mendAt: now + pauseMs });
    this.followUpsLeft = pauseMs === 0 ? FOLLOW_UP.most : 0;
    this.observer.wiped?.({ what, count, pauseMs });
    this.listener.checkIn(pauseMs);
  }
}
