// Real servers at weight 0 that wait for their connections to end. Kept in memory: a restart starts the clocks again.
import type { RealKey, VirtualKey } from "../model/ipvs.js";
import type { Departing } from "../plan/servers.js";
import type { Cancel, Clock } from "../support/clock.js";

const POLL_MS = 5000;

interface Drain {
  readonly servers: number;
  /** When each left the slices. One that is only terminating has no deadline yet. */
  readonly leftAt: ReadonlyMap<RealKey, number>;
  readonly cancelDeadline: Cancel | undefined;
}

export class Drains {
  servers = 0;
  private readonly drains = new Map<VirtualKey, Drain>();
  private cancelPoll: Cancel | undefined;

  /** `inspect` asks for virtual servers to be read and planned again. */
  constructor(
    private readonly clock: Clock,
    private readonly timeoutMs: number,
    private readonly inspect: (keys: Iterable<VirtualKey>) => void,
  ) {}

  readonly overdue = (virtual: VirtualKey, real: RealKey): boolean => {
    const leftAt = this.drains.get(virtual)?.leftAt.get(real);
    return this.timeoutMs > 0 && leftAt !== undefined && this.clock.now() - leftAt >= this.timeoutMs;
  };

  update(key: VirtualKey, departing: readonly Departing[]): void {
    const before = this.drains.get(key);
    before?.cancelDeadline?.();
    this.servers += departing.length - (before?.servers ?? 0);
    if (departing.length === 0) {
      this.drains.delete(key);
      return;
    }

    const now = this.clock.now();
    const leftAt = new Map<RealKey, number>();
    let nextDeadline = Infinity;
    for (const { key: real, standing } of departing) {
      if (standing !== "gone") continue;
      const since = before?.leftAt.get(real) ?? now;
      leftAt.set(real, since);
      if (since + this.timeoutMs > now) nextDeadline = Math.min(nextDeadline, since + this.timeoutMs);
    }
    const cancelDeadline =
      nextDeadline < Infinity ? this.clock.after(nextDeadline - now, () => this.inspect([key])) : undefined;
    this.drains.set(key, { servers: departing.length, leftAt, cancelDeadline });
    this.cancelPoll ??= this.clock.after(POLL_MS, () => {
      this.cancelPoll = undefined;
      this.inspect(this.drains.keys());
    });
  }

  stop(): void {
    this.cancelPoll?.();
    for (const { cancelDeadline } of this.drains.values()) cancelDeadline?.();
  }
}
