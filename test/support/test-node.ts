// The real syncer on a fake kernel and a virtual clock.
import { ClusterStore } from "../../src/cluster/store.js";
import { FakeKernel, type FakeKernelOptions } from "../../src/kernel/fake.js";
import type { FakeRequest, InjectedFailure } from "../../src/kernel/fake-requests.js";
import { realKey } from "../../src/model/ipvs.js";
import type { EndpointSlice, Service } from "../../src/model/objects.js";
import type { ProxySettings } from "../../src/model/settings.js";
import { groupChanges, formatChange } from "../../src/print/text.js";
import type { HealthCheck, SyncObserver } from "../../src/sync/observer.js";
import { preview } from "../../src/preview/preview.js";
import { Syncer } from "../../src/sync/syncer.js";
import { connect } from "./fake-traffic.js";
import { HOST_ADDRESSES, NODE, SETTINGS } from "./objects.js";
import { VirtualClock } from "./virtual-clock.js";

export const SYNC_PERIOD_MS = 30_000;

export interface TestNodeOptions {
  settings?: Partial<ProxySettings>;
  kernel?: FakeKernelOptions;
  minSyncPeriodMs?: number;
  passLimit?: number | undefined;
}

export class TestNode {
  readonly kernel: FakeKernel;
  readonly store = new ClusterStore(NODE.name);
  readonly warnings: string[] = [];
  readonly failures: string[] = [];
  readonly drift: string[] = [];
  readonly healthChecks = new Map<string, HealthCheck | undefined>();
  settings: ProxySettings;
  clock = new VirtualClock();
  syncer!: Syncer;
  /** For tests that want to hear more. */
  listener: SyncObserver = {};
  private unsubscribe: (() => void) | undefined;

  constructor(private readonly options: TestNodeOptions = {}) {
    this.kernel = new FakeKernel({ addresses: HOST_ADDRESSES, ...options.kernel });
    this.settings = { ...SETTINGS, ...options.settings };
    this.store.putNode(NODE);
  }

  static async with(objects: (Service | EndpointSlice)[], options: TestNodeOptions = {}): Promise<TestNode> {
    const node = new TestNode(options);
    node.put(...objects);
    await node.restart();
    return node;
  }

  /** The syncer's clock is never advanced again, which ends it as abruptly as `kill -9`. */
  kill(): void {
    this.unsubscribe?.();
    this.clock = new VirtualClock();
  }

  async restart(settings: Partial<ProxySettings> = {}): Promise<void> {
    this.kill();
    this.settings = { ...this.settings, ...settings };
    const syncer = (this.syncer = new Syncer({
      kernel: this.kernel,
      cluster: this.store,
      settings: this.settings,
      syncPeriodMs: SYNC_PERIOD_MS,
      minSyncPeriodMs: this.options.minSyncPeriodMs ?? 0,
      passLimit: this.options.passLimit,
      clock: this.clock,
      observer: {
        serviceWarning: (key, { message }) => this.warnings.push(`${key}: ${message}`),
        failed: ({ service, error }) => this.failures.push(`${service}: ${error.message}`),
        driftFound: (facility) => this.drift.push(facility),
        healthCheckChanged: (key, check) => this.healthChecks.set(key, check),
        ...this.listener,
      },
    }));
    this.unsubscribe = this.store.onChange((change) =>
      change.kind === "node" ? syncer.nodeChanged() : syncer.serviceChanged(change.service),
    );
    syncer.prepare();
    syncer.start();
    await this.advance(0);
  }

  put(...objects: (Service | EndpointSlice)[]): void {
    for (const object of objects) {
      if ("serviceName" in object) this.store.putSlice(object);
      else this.store.putService(object);
    }
  }

  /** Lets the syncer do all that takes no time. */
  async apply(...objects: (Service | EndpointSlice)[]): Promise<void> {
    this.put(...objects);
    await this.advance(0);
  }

  async delete(key: string): Promise<void> {
    this.store.deleteService(key);
    await this.advance(0);
  }

  advance(ms: number): Promise<void> {
    return this.clock.advance(ms);
  }

  /** Makes the next `times` requests of this name, or that pass this test, fail. */
  fail(which: string | ((request: FakeRequest) => boolean), failure: InjectedFailure, times = Infinity): void {
    const matches = typeof which === "string" ? ({ name }: FakeRequest) => name === which : which;
    this.kernel.requests.fault = (request) => (matches(request) && times-- > 0 ? failure : undefined);
  }

  /** Holds the requests that pass the test until the returned function is called. */
  stall(matches: (request: FakeRequest) => boolean): () => Promise<void> {
    let release!: (value: undefined) => void;
    const held = new Promise<undefined>((resolve) => (release = resolve));
    this.kernel.requests.fault = (request) => (matches(request) ? held : undefined);
    return async () => {
      this.heal();
      release(undefined);
      await this.advance(0);
    };
  }

  heal(): void {
    this.kernel.requests.fault = undefined;
  }

  connect(source: string, key: string): string[] {
    return connect(this.kernel, source, key);
  }

  weights(key: string): Record<string, number> {
    return Object.fromEntries(this.kernel.ipvs.reals(key).map((real) => [realKey(real), real.weight]));
  }

  bound(): string[] {
    return this.kernel.links
      .addresses("kube-ipvs0")
      .map(({ address }) => address)
      .sort();
  }

  /** The Services that have a write waiting, by reason. */
  waiting(): Record<string, string[]> {
    const waits = [...this.syncer.blockedServices()].filter(([, services]) => services.size > 0);
    return Object.fromEntries(waits.map(([reason, services]) => [reason, [...services].sort()]));
  }

  /** What `diff` would print, as `group: line`. */
  async plan(settings: Partial<ProxySettings> = {}): Promise<string[]> {
    const { operations } = await preview(this.kernel, this.store, { ...this.settings, ...settings });
    return groupChanges(operations).flatMap(({ heading, changes }) =>
      changes.map((each) => `${heading}: ${formatChange(each)}`),
    );
  }
}
