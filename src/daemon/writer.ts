// All that writes to the kernel during one turn: the syncer, the tuner, and the removal of other modes' rules.
import type { ClusterStore } from "../cluster/store.js";
import type { Kernel } from "../kernel/kernel.js";
import type { VirtualServer } from "../model/ipvs.js";
import type { Operation } from "../plan/operation.js";
import { readNftablesMode } from "../preview/other-modes.js";
import { sleep } from "../support/clock.js";
import { retryDelay } from "../sync/retries.js";
import { Syncer } from "../sync/syncer.js";
import { unlessAborted } from "./abort.js";
import type { Occurrence } from "./events.js";
import type { HealthCheckPorts } from "./health-checks.js";
import { probeScheduler } from "./host.js";
import { removeOtherModes } from "./leftovers.js";
import type { Metrics } from "./metrics/metrics.js";
import { nodeFinder } from "./node-addresses.js";
import type { ObjectFeed, RunContext } from "./objects.js";
import { patiently } from "./patience.js";
import type { RelayPorts } from "./relay/ports.js";
import { Reporter } from "./reporter.js";
import type { DaemonState } from "./state.js";
import { Tuner } from "./tuner.js";

export interface WriterOptions extends RunContext {
  readonly kernel: Kernel;
  readonly feed: ObjectFeed;
  readonly store: ClusterStore;
  readonly state: DaemonState;
  readonly metrics: Metrics;
  readonly healthChecks: HealthCheckPorts;
  readonly relays: RelayPorts | undefined;
  /** Whether to read the kernel while the cluster is still being listed. By default it does. */
  readonly readKernelEarly?: boolean;
  readonly raise: (occurrence: Occurrence) => void;
  readonly onReady?: (() => void) | undefined;
  readonly onApplied?: ((operations: readonly Operation[]) => void) | undefined;
  readonly onFatal: (error: Error) => void;
}

export class Writer {
  private syncer: Syncer | undefined;
  private rehearsal: Promise<void> | undefined;
  private readonly turnBegins = new AbortController();
  private isRehearsed = false;
  private onReady: (() => void) | undefined;

  constructor(private readonly options: WriterOptions) {}

  readonly changed: Parameters<ClusterStore["onChange"]>[0] = (change) => {
    if (change.kind === "node") this.syncer?.nodeChanged();
    else this.syncer?.serviceChanged(change.service);
  };

  /** While another proxy serves, finds out whether this daemon could, and does what need not wait for its turn. */
  rehearse(): void {
    this.rehearsal ??= this.rehearseUntil(AbortSignal.any([this.options.signal, this.turnBegins.signal])).catch(
      this.options.onFatal,
    );
  }

  /** Writes until the signal aborts, and resolves when the last write has ended. It reads the kernel afresh. */
  async run(signal: AbortSignal): Promise<void> {
    const { kernel, feed, config, clock, log, state, metrics } = this.options;
    this.turnBegins.abort();
    await this.rehearsal;
    const syncer = await this.makeSyncer(signal);
    if (syncer === undefined) return;
    const mayStart = await this.prepare(syncer, signal);
    const tuner = new Tuner(kernel, config, log);
    const besidePasses: Promise<unknown>[] = [];
    this.onReady = () => void besidePasses.push(this.onceReady(syncer, signal).catch(this.options.onFatal));
    state.syncer = syncer;
    state.failingSettings = tuner.failing;
    try {
      if (!mayStart) return;
      void kernel.preloadModules?.();
      const steps = [() => tuner.tune(), () => readNftablesMode(kernel, syncer.observed)];
      const patient = steps.map((step) => patiently({ clock, log, signal }, step));
      besidePasses.push(...patient);
      await unlessAborted(signal, Promise.all([feed.complete, ...patient]));
      if (!signal.aborted) syncer.start();
      const hasIpv6Services = (): boolean => syncer.desired.hasNeed("IPv6", "clusterIp");
      const onDamage = (): void => metrics.driftRepairs.add("sysctl", 1);
      await tuner.keep({ clock, signal, hasIpv6Services, onDamage });
    } finally {
      this.syncer = state.syncer = state.failingSettings = undefined;
      await syncer.stop();
      await Promise.allSettled([syncer.rulesWritten(), ...besidePasses]);
    }
  }

  /** False if the signal aborted first. */
  private async prepare(syncer: Syncer, signal: AbortSignal): Promise<boolean> {
    const { readKernelEarly = true } = this.options;
    // The trial ends before the syncer reads, since a dump misses entries if the table changes under it.
    const virtuals = this.isRehearsed ? undefined : await this.tryScheduler(signal);
    if (virtuals === undefined && !this.isRehearsed) return false;
    if (readKernelEarly) syncer.prepare(virtuals);
    return true;
  }

  private async rehearseUntil(signal: AbortSignal): Promise<void> {
    const { feed, clock, log, state } = this.options;
    const syncer = await this.makeSyncer(signal);
    if (syncer === undefined || (await this.tryScheduler(signal)) === undefined) return;
    await unlessAborted(signal, feed.complete);
    for (let attempts = 1; !signal.aborted; attempts++) {
      try {
        await syncer.rehearse();
        state.couldWork = this.isRehearsed = true;
        log.info({}, "Standing by: the cluster is listed and the kernel read");
        return;
      } catch (error) {
        log.error({ error }, "Cannot read the kernel, and so could not take over; trying again");
        await sleep(clock, retryDelay(attempts), signal);
      }
    }
  }

  private tryScheduler(signal: AbortSignal): Promise<VirtualServer[] | undefined> {
    const { kernel, config, clock, log } = this.options;
    const trial = patiently({ clock, log, signal }, () => probeScheduler(kernel.ipvs, config.proxy.scheduler));
    return unlessAborted(signal, trial);
  }

  private async makeSyncer(signal: AbortSignal): Promise<Syncer | undefined> {
    const { kernel, feed, store: cluster, config, clock } = this.options;
    const settings = await unlessAborted(signal, feed.settings);
    if (settings === undefined) return undefined;
    const { syncPeriodMs, minSyncPeriodMs } = config;
    return (this.syncer ??= new Syncer({
      ...{ kernel, cluster, settings, syncPeriodMs, minSyncPeriodMs, clock },
      findNode: feed.client && nodeFinder(feed.client, clock),
      observer: new Reporter({ ...this.options, onReady: () => this.onReady?.() }),
    }));
  }

  private async onceReady(syncer: Syncer, signal: AbortSignal): Promise<void> {
    const { state, raise, onReady } = this.options;
    state.couldWork = state.wasReady = true;
    state.hasFailed = state.inHandover = false;
    onReady?.();
    raise({ type: "Normal", reason: "Starting", action: "StartKubeProxy", note: "ipvs-proxy has started" });
    const onRefused = ({ message }: Error): void => {
      const note = `Cannot remove the rules of another kube-proxy mode: ${message}`;
      raise({ type: "Warning", reason: "LeftoverProxyRules", action: "StartKubeProxy", note });
    };
    await removeOtherModes({ ...this.options, syncer, signal, onRefused });
  }
}
