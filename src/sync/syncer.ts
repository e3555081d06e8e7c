// The single writer. Changes mark Services dirty, and passes run one at a time over whatever is dirty.
import { API_SERVICE, nodeFacts } from "../desired/node.js";
import { DesiredState } from "../desired/state.js";
import type { Kernel } from "../kernel/kernel.js";
import type { ClusterView, ServiceKey } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import type { Operation } from "../plan/operation.js";
import { sleep, type Cancel, type Clock } from "../support/clock.js";
import { retryDelay } from "./backlog.js";
import { DriftChecks } from "./drift.js";
import { Notices } from "./notices.js";
import type { SyncObserver, SyncStatus } from "./observer.js";
import { iptablesModeLeftovers, type IptablesModeLeftovers } from "./other-modes.js";
import { readNode } from "./read.js";
import { Reconciler } from "./reconciler.js";
import { asKernelError } from "./write.js";

export interface SyncerOptions {
  readonly kernel: Kernel;
  readonly cluster: ClusterView;
  readonly settings: ProxySettings;
  /** Outside damage is repaired within this time. */
  readonly syncPeriodMs: number;
  /** Under steady change, passes start this far apart. */
  readonly minSyncPeriodMs: number;
  readonly clock: Clock;
  readonly observer?: SyncObserver | undefined;
}

/** A Service and its slice arrive a moment apart, and neither should wait. */
const BURST = 2;
const SERVICES_PER_YIELD = 500;

export class Syncer {
  readonly desired: DesiredState;
  private readonly clock: Clock;
  private readonly observer: SyncObserver;
  private readonly reconciler: Reconciler;
  private readonly drift: DriftChecks;
  private readonly notices: Notices;
  private readonly stopping = new AbortController();
  private readonly missingSchedulers = new Set<string>();

  private dirty = new Set<ServiceKey>();
  /** Changed, and not yet wholly in the kernel. */
  private readonly unprogrammed = new Set<ServiceKey>();
  private factsAreStale = true;
  private passWanted = false;
  private phase: "new" | "starting" | "running" = "new";
  private loop: Promise<void> | undefined;
  private firstRead: Promise<number | undefined> | undefined;
  /** When the rate limit will have recovered in full. */
  private restedAt = 0;
  private cancelThrottle: Cancel | undefined;

  private ready = false;
  private lastSyncedAt: number | undefined;
  private lastQueuedAt: number | undefined;
  private queuedSince: number | undefined;
  private workingSince: number | undefined;

  constructor(private readonly options: SyncerOptions) {
    const { kernel, cluster, settings, clock, observer = {} } = options;
    this.clock = clock;
    this.observer = observer;
    this.desired = new DesiredState(
      nodeFacts(cluster, { families: kernel.families, addresses: [], gateways: [] }, settings),
    );
    this.notices = new Notices(this.desired, observer);
    this.reconciler = new Reconciler(kernel, this.desired, clock, observer, {
      wake: this.wake,
      checkSoon: () => this.drift.soon(),
      schedulerMissing: (name) => this.learnSchedulerMissing(name),
    });
    this.drift = new DriftChecks(kernel, this.reconciler, options.syncPeriodMs, clock, observer, this.wake);
  }

  /** Starts reading the kernel while the cluster is still being listed. It writes nothing. */
  prepare(): void {
    this.firstRead ??= this.readKernel();
  }

  /** Call only once the lists are complete: a half-filled cache looks just like mass deletion. */
  start(): void {
    if (this.phase !== "new") return;
    this.phase = "starting";
    this.lastQueuedAt = this.workingSince = this.clock.now();
    this.loop = this.begin().then(() => this.run());
  }

  serviceChanged(key: ServiceKey): void {
    if (key === API_SERVICE) this.factsAreStale = true;
    if (this.phase === "running") this.dirty.add(key);
    this.queued();
  }

  nodeChanged(): void {
    this.factsAreStale = true;
    this.queued();
  }

  /** Known once the first pass has ended. It starts no process. */
  iptablesModeLeftovers(): IptablesModeLeftovers[] {
    return iptablesModeLeftovers(this.reconciler.observed);
  }

  status(): SyncStatus {
    const { backlog, drains, lanes } = this.reconciler;
    const laneList = [...lanes.values()];
    const waits = [this.queuedSince, this.workingSince, backlog.troubledSince, this.drift.waitingSince];
    if (this.phase !== "new") waits.push(...laneList.map((lane) => lane.waitingSince));
    const waitingSince = Math.min(...waits.map((since) => since ?? Infinity));
    return {
      ready: this.ready,
      lastSyncedAt: this.lastSyncedAt,
      lastQueuedAt: this.lastQueuedAt,
      waitingSince: waitingSince < Infinity ? waitingSince : undefined,
      failingObjects: backlog.failing + this.failingLanes,
      drainingServers: drains.servers,
    };
  }

  /** Ends the pass in progress, and leaves the kernel as it is. */
  async stop(): Promise<void> {
    this.stopping.abort();
    this.cancelThrottle?.();
    this.drift.stop();
    await this.loop;
    await this.reconciler.stop();
  }

  private get failingLanes(): number {
    return [...this.reconciler.lanes.values()].filter((lane) => lane.isFailing).length;
  }

  private get stopped(): boolean {
    return this.stopping.signal.aborted;
  }

  private queued(): void {
    if (this.phase !== "running" || this.stopped) return;
    const now = (this.lastQueuedAt = this.clock.now());
    if (this.queuedSince !== undefined) return;
    this.queuedSince = now;
    const wait = this.restedAt - (BURST - 1) * this.options.minSyncPeriodMs - now;
    if (wait > 0) this.cancelThrottle = this.clock.after(wait, this.wake);
    else this.wake();
  }

  private readonly wake = (): void => {
    this.passWanted = true;
    if (this.phase === "running" && !this.stopped) this.loop ??= this.run();
  };

  /** Resolves to when the read began, or to nothing if it failed. The rule lanes retry by themselves. */
  private async readKernel(): Promise<number | undefined> {
    const startedAt = this.clock.now();
    try {
      await Promise.all([readNode(this.options.kernel, this.reconciler.observed), this.reconciler.readRules()]);
      return startedAt;
    } catch (error) {
      this.observer.failed?.({
        service: undefined,
        error: asKernelError(error, "read the kernel"),
        rulesOf: undefined,
      });
      return undefined;
    }
  }

  private async begin(): Promise<void> {
    const calledAt = this.clock.now();
    let readAt = await this.firstRead;
    if (readAt === undefined || calledAt - readAt > this.options.syncPeriodMs / 2) readAt = await this.readKernel();
    for (let attempts = 1; readAt === undefined && !this.stopped; attempts++) {
      await sleep(this.clock, retryDelay(attempts), this.stopping.signal);
      if (!this.stopping.signal.aborted) readAt = await this.readKernel();
    }
    if (readAt === undefined || this.stopped) return;
    this.phase = "running";
    this.dirty = new Set(this.options.cluster.serviceKeys());
    await this.pass(true);
    this.drift.start(readAt);
  }

  private async run(): Promise<void> {
    // Yielding lets the events that have already arrived join the pass.
    await this.clock.yieldToEventLoop();
    while (this.passWanted && !this.stopped) {
      await this.pass(false);
      await this.clock.yieldToEventLoop();
    }
    this.loop = undefined;
  }

  private async pass(isFirst: boolean): Promise<void> {
    const { reconciler, clock } = this;
    const startedAt = clock.now();
    this.workingSince ??= this.queuedSince ?? startedAt;
    if (this.queuedSince !== undefined)
      this.restedAt = Math.max(this.restedAt, startedAt) + this.options.minSyncPeriodMs;
    this.queuedSince = undefined;
    this.cancelThrottle?.();

    if (this.drift.adopt()) this.factsAreStale = true;
    this.passWanted = false;
    await this.recompute();
    const applied = await reconciler.pass(isFirst);
    this.report(startedAt, applied);
  }

  private report(startedAt: number, applied: readonly Operation[]): void {
    const { reconciler, clock, desired } = this;
    const { backlog, guards, observed } = reconciler;
    const behind = backlog.servicesBehind();
    const detouring = new Set(reconciler.awaitingDetour.values());
    const programmed = [...this.unprogrammed].filter((key) => !behind.has(key) && !detouring.has(key));
    for (const key of this.unprogrammed) this.notices.announceHealthCheck(key, !behind.has(key));
    for (const key of programmed) this.unprogrammed.delete(key);

    const { families } = observed;
    const sound = backlog.troubledSince === undefined && families.every((family) => guards.hasUsualRules(family));
    // A few bad Services must not halt a rollout. A version under which most fail must.
    const mostWork =
      behind.size * 2 <= desired.services.size && (behind.size === 0 || backlog.failing + this.failingLanes > 0);
    const hasWhatAllNeed =
      desired.node.settings.semantics === "compatible" || families.every((family) => guards.hasAllRules(family));
    this.ready ||= sound && mostWork && hasWhatAllNeed && reconciler.scope.virtuals.size === 0;
    if (sound) this.lastSyncedAt = clock.now();
    this.workingSince = undefined;
    this.observer.passEnded?.({ startedAt, endedAt: clock.now(), applied, programmed });
  }

  private async recompute(): Promise<void> {
    const { desired, reconciler } = this;
    const { cluster, settings } = this.options;
    const keys = this.dirty;
    this.dirty = new Set();
    if (this.factsAreStale) {
      this.factsAreStale = false;
      const host = { ...reconciler.observed.host, missingSchedulers: [...this.missingSchedulers] };
      if (desired.setNode(nodeFacts(cluster, host, settings), reconciler.scope)) {
        for (const key of desired.services.keys()) keys.add(key);
      }
    }

    const rivals = new Set<ServiceKey>();
    let done = 0;
    for (const key of keys) {
      for (const rival of desired.update(key, cluster, reconciler.scope)) rivals.add(rival);
      this.unprogrammed.add(key);
      reconciler.backlog.retryNow(key);
      if (++done % SERVICES_PER_YIELD === 0) await this.clock.yieldToEventLoop();
    }
    for (const key of keys) this.notices.announceWarnings(key);
    // A front end may have passed to one of these.
    for (const key of rivals) {
      this.unprogrammed.add(key);
      this.notices.announceWarnings(key);
    }
  }

  private learnSchedulerMissing(name: string): boolean {
    if (name === this.options.settings.scheduler) return false;
    this.missingSchedulers.add(name);
    this.factsAreStale = true;
    this.wake();
    return true;
  }
}
