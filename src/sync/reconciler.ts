// One pass: take a share of the backlog, read again what is in doubt, plan, write, and file what is left.
import type { Scope } from "../desired/scope.js";
import { KNOWN_SETS } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { KernelErrorCode } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import type { VirtualKey } from "../model/ipvs.js";
import { keepsLocal } from "../plan/addresses.js";
import { firstUnmet, firstUnmetOf } from "../plan/conditions.js";
import { ObservedState } from "../plan/observed.js";
import { entryOf, type Operation } from "../plan/operation.js";
import { completeFrontEnds, planScope } from "../plan/planner.js";
import { Prerequisites, type Unmet } from "../plan/prerequisites.js";
import { tablesInUse } from "../plan/rules.js";
import { departingReals, sameSettings, settingsFor } from "../plan/servers.js";
import type { Clock } from "../support/clock.js";
import { Backlog } from "./backlog.js";
import { Blocked } from "./blocked.js";
import { Drains } from "./drains.js";
import { execute, type Execution, type Executor } from "./execute.js";
import { FlowCleaner } from "./flows.js";
import { IptablesWorker, type WorkerListener } from "./iptables-worker.js";
import type { SyncObserver } from "./observer.js";
import { isIdle, portionOf } from "./portion.js";
import { Rereads, type RereadListener } from "./rereads.js";
import { Retries } from "./retries.js";
import type { Refusal } from "./write.js";

/** Roughly in writes. A pass of this size is some 500 ordinary Services. */
export const PASS_LIMIT = 5000;
/** Besides its real servers, a new front end has a virtual server, an address and members. */
const FRONT_END_COST = 3;
/** Testing more after each pass would make a start slow down with the square of the number of Services. */
const MOST_CONDITIONS_IN_BULK = 1000;

/** The kernel is not as we believed, so more may be amiss than this one entry. */
const SURPRISES: ReadonlySet<KernelErrorCode> = new Set(["not-found", "exists", "full", "in-use"]);
/** The kernel is not listening, and no one object is at fault. */
const SYSTEMIC: ReadonlySet<KernelErrorCode> = new Set(["timeout", "interrupted"]);

/** What a pass needs from whoever schedules it. */
export interface PassOwner {
  /** There is work for another pass. */
  wake(): void;
  scanSoon(): void;
  /** The kernel is working through a long step. True if a change is waiting for it to end. */
  progressed(): boolean;
  /** True if the Services that asked for it can do without. */
  schedulerMissing(name: string): boolean;
}

export class Reconciler {
  readonly observed: ObservedState;
  readonly backlog: Backlog;
  readonly blocked = new Blocked();
  readonly retries: Retries;
  readonly workers: readonly IptablesWorker[];
  readonly drains: Drains;
  readonly rereads: Rereads;
  passesEnded = 0;

  private readonly flows: FlowCleaner;
  private readonly executor: Executor;
  private rulesApplied: Operation[] = [];

  constructor(
    kernel: Kernel,
    readonly desired: DesiredState,
    private readonly clock: Clock,
    private readonly observer: SyncObserver,
    private readonly owner: PassOwner,
    private readonly limit = PASS_LIMIT,
  ) {
    const observed = (this.observed = new ObservedState(kernel.families));
    this.backlog = new Backlog(limit, this.costOf);
    this.rereads = new Rereads(kernel, observed, this.backlog.unread, clock, this.rereadListener);
    this.retries = new Retries(clock, (scope) => {
      scope.moveTo(this.backlog.fresh);
      owner.wake();
    });
    this.flows = new FlowCleaner(kernel.conntrack, desired, clock, observer);
    this.drains = new Drains(clock, desired.node.settings, (keys) => this.inspect(keys, this.backlog.drains));
    this.workers = kernel.families.map(
      (family) => new IptablesWorker(family, kernel, observed.rules, clock, this.listener),
    );
    const { workers, prerequisites } = this;
    const progressed = (): boolean => owner.progressed();
    this.executor = { kernel, workers, clock, prerequisites, progressed, firstBatch: limit / 500 };
  }

  /** Has these virtual servers read and planned again. */
  inspect(keys: Iterable<VirtualKey>, queue = this.backlog.bulk): void {
    for (const key of keys) {
      this.rereads.wanted.add(key);
      queue.addVirtual(key);
    }
    if (!queue.isEmpty) this.owner.wake();
  }

  /** Returns what the kernel acknowledged, including rules that landed since the last pass. */
  async pass(): Promise<Operation[]> {
    const { observed, backlog, blocked } = this;
    const { scope, load } = backlog.take();
    const endRetries = this.retries.beginPass();
    await this.rereads.refresh(scope);
    const { operations, left } = portionOf(this.plan(scope), load, this.limit, observed);
    const rulesApplied = this.rulesApplied.splice(0);
    const result = await execute(operations, this.executor);

    for (const refusal of result.refused) this.refused(refusal);
    const unfinished = this.fileBlocked(result.blocked);
    for (const key of this.postpone(left.concat(result.left), unfinished)) unfinished.add(key);
    const state = this.prerequisites();
    for (const key of scope.virtuals.keys()) {
      if (!unfinished.has(key) && !observed.virtuals.get(key)?.doubtful) this.finish(key, state);
      // Second, since a virtual server that shares its front end's list needs no comparing.
      this.noteDrains(key);
    }
    const applied = rulesApplied.concat(result.applied);
    for (const operation of applied) this.flows.notice(operation, observed);
    this.flows.start();

    if (!this.wakesLater) blocked.wake(state, backlog.fresh);
    endRetries(backlog.holding());
    if (!backlog.isEmpty) this.owner.wake();
    this.passesEnded++;
    return applied;
  }

  readonly prerequisites = (): Prerequisites => new Prerequisites(this.desired, this.observed, this.drains.overdue);

  async stop(): Promise<void> {
    await this.rereads.stop();
    for (const part of [this.retries, this.drains, ...this.workers]) part.stop();
    await this.flows.stop();
  }

  private get wakesLater(): boolean {
    return this.backlog.isInBulk && this.blocked.conditions > MOST_CONDITIONS_IN_BULK;
  }

  /** The writes that a virtual server needs, roughly, and a little for each real server that must be compared. */
  private readonly costOf = (key: VirtualKey): number => {
    const { reals = [], members = [] } = this.desired.frontEnd(key) ?? {};
    const { unmet = reals, surplus = [] } = this.observed.virtuals.get(key)?.reals.compare(reals) ?? {};
    return FRONT_END_COST + unmet.length + surplus.length + (reals.length - unmet.length + members.length) / 8;
  };

  private plan(scope: Scope): Operation[] {
    const { desired, observed } = this;
    completeFrontEnds(desired, observed, scope);
    for (const worker of this.workers) {
      const { family } = worker;
      // A worker that is busy, or is set reading here, asks for another pass when it has finished.
      if (scope.rules.has(family) && !worker.prepare(tablesInUse(desired, observed, family)))
        scope.rules.delete(family);
    }
    this.blocked.remove(scope);
    const operations = planScope(desired, observed, scope, this.drains.overdue, this.limit + 1);
    for (const worker of this.workers) if (scope.rules.has(worker.family)) worker.review(operations);
    for (const key of scope.virtuals.keys()) if (desired.frontEnd(key)) observed.ours.add(key);
    for (const each of operations) if (each.kind === "delete-virtual") observed.ours.add(each.key);
    return operations;
  }

  /** Returns the virtual servers that have a blocked write. Each is planned whole, so its first stands for the rest. */
  private fileBlocked(blocked: Execution["blocked"]): Set<VirtualKey> {
    const virtuals = new Set<VirtualKey>();
    for (const { operation, condition } of blocked) {
      if (operation.facility === "ipvs") {
        if (virtuals.has(operation.key)) continue;
        virtuals.add(operation.key);
      }
      if (operation.facility === "links" || operation.facility === "routing")
        operation.drains?.forEach(this.noteDrains);
      const test = (state: Prerequisites): Unmet => firstUnmet(operation, state);
      this.blocked.add(condition, { entry: entryOf(operation), service: operation.service, test }, this.clock.now());
    }
    return virtuals;
  }

  /** Returns the virtual servers that are not done yet. One that only has drained real servers to lose is. */
  private postpone(left: readonly Operation[], blocked: ReadonlySet<VirtualKey>): Set<VirtualKey> {
    const { backlog, observed } = this;
    const virtuals = new Set<VirtualKey>();
    for (const operation of left) {
      if (operation.facility === "ipvs") {
        const { key, service } = operation;
        const held = observed.virtuals.get(key);
        // These come back whole, when they are woken or retried.
        if (blocked.has(key) || held?.doubtful) continue;
        const isDrained = operation.kind === "delete-real" && held?.reals.get(operation.real.key)?.weight === 0;
        if (isDrained && (isIdle(operation) || !backlog.isUrgent(key))) {
          if (operation.ifIdle) this.rereads.wanted.add(key);
          backlog.drains.addVirtual(key, service);
          continue;
        }
        virtuals.add(key);
      }
      backlog.postpone(entryOf(operation), operation.service);
    }
    return virtuals;
  }

  private readonly noteDrains = (key: VirtualKey): void => {
    const { desired, observed } = this;
    const frontEnd = desired.frontEnd(key);
    const held = observed.virtuals.get(key);
    const address = frontEnd && keepsLocal(frontEnd, desired, observed) ? frontEnd.virtual.address : undefined;
    this.drains.update(key, frontEnd, frontEnd && held ? departingReals(frontEnd, held) : [], address);
  };

  /** All of this virtual server's writes have landed. */
  private finish(key: VirtualKey, state: Prerequisites): void {
    const { desired, observed, backlog } = this;
    const frontEnd = desired.frontEnd(key);
    const held = observed.virtuals.get(key);
    if (!frontEnd || !held) {
      this.flows.forget(key);
      if (!held) observed.ours.delete(key);
      return;
    }
    const { service, virtual, reals } = frontEnd;
    const test = (now: Prerequisites): Unmet => firstUnmetOf(frontEnd, now);
    const unmet = test(state);
    if (unmet) this.blocked.add(unmet, { entry: { kind: "virtual", key }, service, test }, this.clock.now());
    // One copy of each is kept in memory rather than two.
    if (sameSettings(held.virtual, virtual)) held.virtual = virtual;
    else if (!sameSettings(held.virtual, settingsFor(frontEnd, held, desired.node)))
      backlog.bulk.addVirtual(key, service);
    if (!keepsLocal(frontEnd, desired, observed)) held.reals.share(reals);
    this.flows.review(frontEnd);
  }

  private refused({ operation, error }: Refusal): void {
    const entry = entryOf(operation);
    const isForAll =
      operation.kind === "create-device" ||
      (operation.kind === "create-set" && KNOWN_SETS.get(operation.spec.name)?.own === false);
    const first = this.retries.fail(entry, operation.service, isForAll || SYSTEMIC.has(error.code));
    const isSettings = operation.kind === "add-virtual" || operation.kind === "update-virtual";
    if (error.code === "unknown-scheduler" && isSettings && this.owner.schedulerMissing(operation.virtual.scheduler))
      return;
    if (!first) return;
    if (SURPRISES.has(error.code) || entry.kind === "shared") this.owner.scanSoon();
    this.observer.failed?.({ service: operation.service, error, rulesOf: undefined });
  }

  private readonly rereadListener: RereadListener = {
    damaged: (count) => this.observer.driftFound?.("ipvs", count),
    failed: (keys, error) => {
      for (const [key, service] of keys)
        this.retries.fail({ kind: "virtual", key }, service ?? this.desired.ownerOf(key), SYSTEMIC.has(error.code));
      this.observer.failed?.({ service: undefined, error, rulesOf: undefined });
    },
    ended: () => {
      this.backlog.unread.moveTo(this.backlog.fresh);
      this.owner.wake();
    },
  };

  private readonly listener: WorkerListener = {
    done: (family, applied) => {
      this.rulesApplied = this.rulesApplied.concat(applied);
      // A family's rules are planned whole. With thousands waiting, doing that after every write would take most of the time.
      this.backlog[applied.length > 0 && this.wakesLater ? "bulk" : "fresh"].rules.add(family);
      this.owner.wake();
    },
    failed: (family, error, refused) => {
      // A set that a rule names may have been destroyed.
      if (refused.length > 0 && error.code !== "busy" && error.code !== "timeout") this.owner.scanSoon();
      const services = new Set(refused.map(({ service }) => service));
      const [service] = services.size === 1 ? services : [];
      this.observer.failed?.({ service, error, rulesOf: refused.length > 0 ? family : undefined });
    },
  };
}
