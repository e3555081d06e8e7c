// The single writer. Changes mark Services dirty, and passes run one at a time over whatever is dirty.
import { API_SERVICE } from "../desired/delivery.js";
import { nodeFacts } from "../desired/node.js";
import { DesiredState } from "../desired/state.js";
import type { ServiceWarning } from "../desired/warnings.js";
import type { Kernel } from "../kernel/kernel.js";
import type { VirtualServer } from "../model/ipvs.js";
import type { ClusterView, ServiceKey } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import { ObservedState } from "../plan/observed.js";
import { ownership } from "../plan/ownership.js";
import { markSurplus } from "../plan/planner.js";
import type { Reason } from "../plan/prerequisites.js";
import { USUAL_TABLES } from "../plan/rules.js";
import { sleep, type Clock } from "../support/clock.js";
import { DriftChecks } from "./drift.js";
import { Failover, type FindNode } from "./failover/failover.js";
import { HostWatch } from "./host-watch.js";
import { Notices } from "./notices.js";
import type { SyncObserver, SyncStatus } from "./observer.js";
import { Progress } from "./progress.js";
import { RateLimit } from "./rate-limit.js";
import { readNode, readTables } from "./read.js";
import { Reconciler } from "./reconciler.js";
import { retryDelay } from "./retries.js";
import { Senders } from "./senders.js";
import { SlowStart } from "./slow-start.js";
import { asKernelError } from "./write.js";

export interface SyncerOptions {
  readonly kernel: Kernel;
  readonly cluster: ClusterView;
  readonly settings: ProxySettings;
  /** Outside damage is repaired within this time. */
  readonly syncPeriodMs: number;
  /** Under steady change, passes start this far apart. */
  readonly minSyncPeriodMs: number;
  /** In place of `PASS_LIMIT`. */
  readonly passLimit?: number | undefined;
  /** In place of `WIPE_POLL_MS`. */
  readonly wipePollMs?: number | undefined;
  /** In place of the cluster's `otherNodes`. */
  readonly findNode?: FindNode | undefined;
  readonly clock: Clock;
  readonly observer?: SyncObserver | undefined;
}

const LONGEST_CATCH_UP_MS = 500;
const SERVICES_PER_YIELD = 500;

export class Syncer {
  readonly desired: DesiredState;
  private readonly clock: Clock;
  private readonly observer: SyncObserver;
  private readonly reconciler: Reconciler;
  private readonly drift: DriftChecks;
  private readonly host: HostWatch;
  private readonly senders: Senders;
  private readonly slowStart: SlowStart;
  private readonly failover: Failover;
  private readonly notices: Notices;
  private readonly progress: Progress;
  private readonly rateLimit: RateLimit;
  private readonly stopping = new AbortController();
  private readonly missingSchedulers = new Set<string>();

  private dirty = new Set<ServiceKey>();
  private events = 0;
  private factsAreStale = true;
  /** Every Service has been computed once, so from now on only the changed ones need be. */
  private isComputed = false;
  private passWanted = false;
  private phase: "new" | "starting" | "running" = "new";
  private loop: Promise<void> | undefined;
  private firstRead: Promise<number | undefined> | undefined;
  /** When the read that the first pass went by began. It is cleared once drift checks have started. */
  private readAt: number | undefined;

  constructor(private readonly options: SyncerOptions) {
    const { kernel, cluster, settings, clock, observer = {} } = options;
    this.clock = clock;
    this.observer = observer;
    this.slowStart = new SlowStart(clock, (key) => this.overridden([key]));
    const deadNodes = new Set<string>();
    const desired = (this.desired = new DesiredState(
      nodeFacts(cluster, { families: kernel.families, addresses: [], gateways: [] }, settings),
      { deadNodes, shares: this.slowStart.shares },
    ));
    this.notices = new Notices(this.desired, observer);
    const owner = {
      wake: this.wake,
      scanSoon: () => this.drift.soon(),
      progressed: () => {
        this.progress.progressedAt = clock.now();
        return this.dirty.size > 0 || this.reconciler.backlog.isPressed;
      },
      schedulerMissing: (name: string) => this.learnSchedulerMissing(name),
    };
    this.reconciler = new Reconciler(kernel, this.desired, clock, observer, owner, options.passLimit);
    this.progress = new Progress(this.reconciler, this.notices, clock);
    this.rateLimit = new RateLimit(options.minSyncPeriodMs, clock, this.wake);
    this.host = new HostWatch(kernel, this.observed, clock, observer, () => this.learnFacts());
    this.senders = new Senders(kernel, this.desired, clock, () => this.learnFacts());
    this.drift = new DriftChecks(
      kernel,
      this.reconciler,
      options.syncPeriodMs,
      clock,
      observer,
      this.wake,
      options.wipePollMs,
    );
    this.failover = new Failover({
      ...{ kernel, desired, observed: this.observed, deadNodes, clock, observer },
      findNode:
        options.findNode ??
        ((name) => Promise.resolve(cluster.otherNodes?.find((each) => each.name === name)?.addresses ?? [])),
      onChange: (services) => this.overridden(services),
    });
  }

  /** Starts reading the kernel while the cluster is still being listed. It writes nothing. `virtuals` spares it a dump. */
  prepare(virtuals?: readonly VirtualServer[]): void {
    this.firstRead ??= this.readKernel(virtuals);
  }

  /**
   * Computes the desired state while another proxy still writes, and throws if the kernel cannot be read. No plan is
   * made from this read. Call it once the lists are complete, and before `prepare` and `start`.
   */
  async rehearse(): Promise<void> {
    const { kernel, settings } = this.options;
    await readNode(kernel, this.observed, settings);
    // If a later read of the rules fails, the gate must not go by this one.
    for (const family of kernel.families) await readTables(kernel, new ObservedState([family]), family, USUAL_TABLES);
    await this.recompute(false);
    this.factsAreStale = true;
  }

  /** Call only once the lists are complete: a half-filled cache looks just like mass deletion. */
  start(): void {
    if (this.phase !== "new") return;
    this.phase = "starting";
    this.progress.lastQueuedAt = this.progress.workingSince = this.clock.now();
    this.loop = this.begin().then(() => this.run());
  }

  serviceChanged(key: ServiceKey): void {
    this.events++;
    if (key === API_SERVICE) this.factsAreStale = true;
    if (this.isComputed) this.dirty.add(key);
    this.queued();
  }

  nodeChanged(): void {
    this.factsAreStale = true;
    this.queued();
  }

  get observed(): ObservedState {
    return this.reconciler.observed;
  }

  blockedServices(): ReadonlyMap<Reason, ReadonlySet<ServiceKey>> {
    return this.reconciler.blocked.servicesByReason();
  }

  get warnings(): ReadonlyMap<ServiceKey, readonly ServiceWarning[]> {
    return this.notices.warnings;
  }

  status(): SyncStatus {
    return this.progress.status(this.rateLimit.queuedSince, this.drift.waitingSince);
  }

  /** Ends the pass in progress, and leaves the kernel as it is. */
  async stop(): Promise<void> {
    this.stopping.abort();
    for (const part of [this.rateLimit, this.drift, this.host, this.senders, this.failover]) part.stop();
    await this.loop;
    this.slowStart.stop();
    await this.reconciler.stop();
  }

  /** After `stop`, an iptables process may still be writing. */
  async rulesWritten(): Promise<void> {
    await Promise.all(this.reconciler.workers.map(({ written }) => written));
  }

  private get stopped(): boolean {
    return this.stopping.signal.aborted;
  }

  private queued(): void {
    if (this.phase !== "running" || this.stopped) return;
    this.progress.lastQueuedAt = this.clock.now();
    this.rateLimit.queue();
  }

  private readonly wake = (): void => {
    this.passWanted = true;
    if (this.phase === "running" && !this.stopped) this.loop ??= this.run();
  };

  /** Resolves to when the read began, or to nothing if it failed. The iptables workers retry by themselves. */
  private async readKernel(virtuals?: readonly VirtualServer[]): Promise<number | undefined> {
    const startedAt = this.clock.now();
    const { kernel, settings } = this.options;
    const { observed, workers } = this.reconciler;
    this.host.listen();
    try {
      const node = readNode(kernel, observed, { virtuals, directReturn: settings.directReturn });
      await Promise.all([node, ...workers.map((worker) => worker.read(USUAL_TABLES))]);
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
    await this.host.start();
    if (readAt === undefined || this.stopped) return;
    this.phase = "running";
    this.readAt = readAt;
    await this.pass(true);
    if (this.options.settings.nodeFailover !== "off") void this.failover.run();
  }

  private async run(): Promise<void> {
    await this.catchUp();
    while (this.passWanted && !this.stopped) {
      await this.pass(false);
      await this.catchUp();
    }
    this.loop = undefined;
  }

  /** Lets the events that have already arrived join the pass. In a watch, a small change may be queued behind a flood. */
  private async catchUp(): Promise<void> {
    const deadline = this.clock.now() + LONGEST_CATCH_UP_MS;
    for (let heard = -1; heard < this.events && this.clock.now() < deadline;) {
      heard = this.events;
      await this.clock.yieldToEventLoop();
    }
  }

  private async pass(isFirst: boolean): Promise<void> {
    const { reconciler, progress, observer, clock } = this;
    const startedAt = clock.now();
    progress.workingSince ??= this.rateLimit.queuedSince ?? startedAt;
    this.rateLimit.passBegins(startedAt);

    if (this.drift.adopt()) {
      this.factsAreStale = true;
      // A few changes have no notification, such as routes that go with their nexthop object.
      this.host.notice("lost");
    }
    this.passWanted = false;
    const changed = await this.recompute(isFirst);
    if (isFirst) this.markLeftovers();
    const applied = await reconciler.pass();
    this.senders.start();
    // Until a start has written all that it read to be missing, another read would only slow it.
    if (this.readAt !== undefined && !reconciler.backlog.isInBulk) {
      this.drift.start(this.readAt);
      this.readAt = undefined;
    }

    const programmed = progress.passEnded(applied, changed);
    const waits = reconciler.blocked.newlyLasting(clock.now());
    if (waits.length > 0) observer.waiting?.(waits);
    const isCurrent = progress.unprogrammed.size + this.dirty.size === 0;
    observer.passEnded?.({ startedAt, endedAt: clock.now(), applied, programmed, isCurrent });
  }

  /** A node port on an old address is known by its Service's other virtual servers, which an earlier pass may delete. */
  private markLeftovers(): void {
    const { desired, observed, backlog } = this.reconciler;
    const isOurs = ownership(observed, desired.node, desired.bound);
    for (const [key, held] of observed.virtuals) if (!desired.frontEnd(key) && isOurs(held)) observed.ours.add(key);
    markSurplus(desired, observed, backlog.bulk);
  }

  /** Returns the Services whose objects had changed. */
  private async recompute(isFirst: boolean): Promise<Set<ServiceKey>> {
    const { desired, reconciler } = this;
    const { backlog, observed } = reconciler;
    const { cluster, settings } = this.options;
    const { unreadable = [] } = cluster;
    const changed = this.dirty;
    this.dirty = new Set();
    let everything: Iterable<ServiceKey> = this.isComputed ? [] : cluster.serviceKeys();
    this.isComputed = true;
    if (this.factsAreStale) {
      this.factsAreStale = false;
      const { heard = [], ...host } = observed.host;
      const learnt = { heard: [...heard, ...this.senders.heard()], missingSchedulers: [...this.missingSchedulers] };
      const facts = nodeFacts(cluster, { ...host, ...learnt }, settings);
      const affected = desired.setNode(facts, isFirst ? backlog.bulk : backlog.fresh);
      if (affected === "all") everything = cluster.serviceKeys();
      else for (const key of affected) changed.add(key);
    }

    // A front end may pass from one of these to a conflicting Service, which then counts as changed too.
    const touched = new Set([...changed, ...everything]);
    let done = 0;
    for (const key of [...touched]) {
      const scope = changed.has(key) ? backlog.fresh : backlog.bulk;
      for (const other of desired.update(key, cluster, scope)) touched.add(other);
      if (this.slowStart.review(key, desired.services.get(key), observed)) desired.update(key, cluster, scope);
      reconciler.retries.retryNow(key);
      if (++done % SERVICES_PER_YIELD === 0) await this.clock.yieldToEventLoop();
    }
    if (this.phase === "running")
      observed.unclaimed.update(unreadable, desired, isFirst ? desired.services.keys() : touched);
    for (const key of touched) {
      this.progress.unprogrammed.add(key);
      this.notices.announceWarnings(key);
    }
    return changed;
  }

  /** The rate limit is for the cluster's changes, and does not hold these back. */
  private overridden(services: Iterable<ServiceKey>): void {
    for (const key of services) this.dirty.add(key);
    this.wake();
  }

  private learnFacts(): void {
    this.factsAreStale = true;
    this.wake();
  }

  private learnSchedulerMissing(name: string): boolean {
    if (name === this.options.settings.scheduler) return false;
    this.missingSchedulers.add(name);
    this.learnFacts();
    return true;
  }
}
