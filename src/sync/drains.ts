// What waits for its connections to end: real servers at weight 0, and addresses that are to get DNAT.
// It is kept in memory, so a restart starts the clocks again.
import type { FrontEnd } from "../desired/front-end.js";
import type { Address } from "../model/address.js";
import type { RealKey, VirtualKey } from "../model/ipvs.js";
import type { ProxySettings } from "../model/settings.js";
import type { Departing, Overdue } from "../plan/servers.js";
import type { Cancel, Clock } from "../support/clock.js";

export const DRAIN_POLL_MS = 5000;

interface Drain {
  readonly servers: number;
  /** When each real server left the slices, or the address got DNAT. A terminating endpoint has no deadline yet. */
  readonly leftAt: ReadonlyMap<string, number>;
  readonly cancelDeadline: Cancel | undefined;
}

export class Drains {
  servers = 0;
  private readonly drains = new Map<VirtualKey, Drain>();
  /** Once such an endpoint leaves the slices its pod is gone, and its clients are better reset than left hanging. */
  private readonly terminating = new Map<VirtualKey, ReadonlySet<RealKey>>();
  private cancelPoll: Cancel | undefined;

  /** `inspect` asks for virtual servers to be read and planned again. */
  constructor(
    private readonly clock: Clock,
    private readonly settings: ProxySettings,
    private readonly inspect: (keys: Iterable<VirtualKey>) => void,
  ) {}

  readonly overdue: Overdue = (virtual, drained) => {
    const { drainTimeoutMs } = this.settings;
    const leftAt = this.drains.get(virtual)?.leftAt.get(drained) ?? Infinity;
    const timedOut = drainTimeoutMs > 0 && this.clock.now() - leftAt >= drainTimeoutMs;
    return timedOut || this.terminating.get(virtual)?.has(drained) === true;
  };

  /** `address` is the front end's, if it stays local only for the connections that are open. */
  update(key: VirtualKey, frontEnd: FrontEnd | undefined, departing: readonly Departing[], address?: Address): void {
    const gone = departing.filter(({ state }) => state === "gone").map(({ real }) => real.key);
    if (this.settings.semantics === "strict") this.noteTerminating(key, frontEnd, gone);
    const before = this.drains.get(key);
    before?.cancelDeadline?.();
    this.servers += departing.length - (before?.servers ?? 0);
    if (departing.length === 0 && address === undefined) return void this.drains.delete(key);

    const now = this.clock.now();
    const leftAt = new Map(gone.concat(address ?? []).map((each) => [each, before?.leftAt.get(each) ?? now]));
    const waits = Array.from(leftAt.values(), (since) => since + this.settings.drainTimeoutMs - now);
    const wait = waits.reduce((least, each) => (each > 0 ? Math.min(least, each) : least), Infinity);
    const cancelDeadline = wait < Infinity ? this.clock.after(wait, () => this.inspect([key])) : undefined;
    this.drains.set(key, { servers: departing.length, leftAt, cancelDeadline });
    this.cancelPoll ??= this.clock.after(DRAIN_POLL_MS, () => {
      this.cancelPoll = undefined;
      this.inspect(this.drains.keys());
    });
  }

  stop(): void {
    this.cancelPoll?.();
    for (const { cancelDeadline } of this.drains.values()) cancelDeadline?.();
  }

  private noteTerminating(key: VirtualKey, frontEnd: FrontEnd | undefined, gone: readonly RealKey[]): void {
    const before = this.terminating.get(key);
    const reals = before ? gone.filter((real) => before.has(real)) : [];
    for (const each of frontEnd?.candidates ?? []) if (each.endpoint.terminating) reals.push(each.key);
    if (reals.length > 0) this.terminating.set(key, new Set(reals));
    else this.terminating.delete(key);
  }
}
