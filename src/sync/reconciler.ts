// One pass: take a share of the backlog, read again what is in doubt, plan, write, and file what is left.
import type { Scope } from "../desired/scope.js";
import { KNOWN_SETS } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { KernelErrorCode } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import { parseVirtualKey, type VirtualKey } from "../model/ipvs.js";
import { keepsLocal } from "../plan/addresses.js";
import { firstUnmet, firstUnmetOf } from "../plan/conditions.js";
import { ObservedState } from "../plan/observed.js";
import { entryOf, type Operation } from "../plan/operation.js";
import { completeFrontEnds, planScope } from "../plan/planner.js";
import { Prerequisites, type Unmet } from "../plan/prerequisites.js";
import { tablesInUse } from "../plan/rules.js";
import { agrees, departingReals, sameSettings, settingsFor } from "../plan/servers.js";
import type { Clock } from "../support/clock.js";
import { Backlog } from "./backlog.js";
import { Blocked } from "./blocked.js";
import { Drains } from "./drains.js";
import { execute, type Execution } from "./execute.js";
import { FlowCleaner } from "./flows.js";
import { IptablesWorker, type WorkerListener } from "./iptables-worker.js";
import type { SyncObserver } from "./observer.js";
import { rereadVirtuals } from "./read.js";
import { Retries } from "./retries.js";
import { asKernelError, type Refusal } from "./write.js";

/** Roughly in writes. A fresh change waits for one pass at most, which is some 500 ordinary Services. */
export const PASS_LIMIT = 5000;
/** Besides its real servers, a new front end has a virtual server, an address and members. */
const FRONT_END_COST = 5;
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

  private readonly flows: FlowCleaner;
  /** To be read again when they are next planned. */
  private readonly toInspect = new Set<VirtualKey>();
  private rulesApplied: Operation[] = [];

  constructor(
    private readonly kernel: Kernel,
    readonly desired: DesiredState,
    private readonly clock: Clock,
    private readonly observer: SyncObserver,
    private readonly owner: PassOwner,
    private readonly limit = PASS_LIMIT,
  ) {
    const observed = (this.observed = new ObservedState(kernel.families));
    const realsOf = (key: VirtualKey): number => observed.virtuals.get(key)?.reals.size ?? 0;
    const costOf = (key: VirtualKey): number =>
      FRONT_END_COST + Math.max(realsOf(key), desired.frontEnd(key)?.reals.length ?? 0);
    this.backlog = new Backlog(limit, costOf);
    this.retries = new Retries(clock, (scope) => {
      scope.moveTo(this.backlog.bulk);
      owner.wake();
    });
    this.flows = new FlowCleaner(kernel.conntrack, desired, clock, observer);
    this.drains = new Drains(clock, desired.node.settings, (keys) => this.inspect(keys));
    this.workers = kernel.families.map(
      (family) => new IptablesWorker(family, kernel, observed.rules, clock, this.listener),
    );
  }

  inspect(keys: Iterable<VirtualKey>): void {
    for (const key of keys) {
      this.toInspect.add(key);
      this.backlog.bulk.addVirtual(key);
    }
    if (this.toInspect.size > 0) this.owner.wake();
  }

  /** Returns what the kernel acknowledged, including rules that landed since the last pass. */
  async pass(): Promise<Operation[]> {
    const { observed, backlog, blocked } = this;
    const scope = backlog.take();
    const endRetries = this.retries.beginPass();
    await this.reread(scope);
    const { operations, postponed } = limitPerVirtual(this.plan(scope), this.limit);
    const rulesApplied = this.rulesApplied.splice(0);
    const result = await execute(this.kernel, this.workers, operations, this.prerequisites);

    for (const refusal of result.refused) this.refused(refusal);
    const unfinished = this.fileBlocked(result.blocked);
    const state = this.prerequisites();
    for (const [key, service] of scope.virtuals) {
      this.noteDrains(key);
      if (unfinished.has(key) || observed.virtuals.get(key)?.doubtful) continue;
      if (postponed.has(key)) backlog.bulk.addVirtual(key, service);
      else this.finish(key, state);
    }
    const applied = rulesApplied.concat(result.applied);
    for (const operation of applied) this.flows.notice(operation, observed);
    this.flows.start();

    const wakesLater = backlog.isInBulk && blocked.conditions > MOST_CONDITIONS_IN_BULK;
    const woken = !wakesLater && blocked.wake(state, backlog.bulk);
    endRetries(backlog.holding());
    if (woken || !backlog.isEmpty) this.owner.wake();
    return applied;
  }

  readonly prerequisites = (): Prerequisites => new Prerequisites(this.desired, this.observed, this.drains.overdue);

  async stop(): Promise<void> {
    for (const part of [this.retries, this.drains, ...this.workers]) part.stop();
    await this.flows.stop();
  }

  /** What cannot be read is taken out of the scope: a failed read means unknown. */
  private async reread(scope: Scope): Promise<void> {
    const { observed } = this;
    const keys = [...scope.virtuals.keys()].filter(
      (key) => this.toInspect.delete(key) || observed.virtuals.get(key)?.doubtful,
    );
    if (keys.length === 0) return;
    const believed = keys
      .filter((key) => observed.ours.has(key))
      .map((key) => [key, observed.virtuals.get(key)] as const);
    try {
      await rereadVirtuals(
        this.kernel,
        observed,
        keys.flatMap((key) => parseVirtualKey(key) ?? []),
      );
    } catch (thrown) {
      const error = asKernelError(thrown, "read virtual servers");
      for (const key of keys) {
        this.retries.fail(
          { kind: "virtual", key },
          scope.virtuals.get(key) ?? this.desired.ownerOf(key),
          SYSTEMIC.has(error.code),
        );
        scope.virtuals.delete(key);
        this.toInspect.add(key);
      }
      this.observer.failed?.({ service: undefined, error, rulesOf: undefined });
      return;
    }
    const damaged = believed.filter(([key, before]) => {
      const after = observed.virtuals.get(key);
      return (
        !before?.doubtful &&
        (before && after ? !agrees(before, after.virtual, [...after.reals.values()]) : before !== after)
      );
    });
    if (damaged.length > 0) this.observer.driftFound?.("ipvs", damaged.length);
  }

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
    const operations = planScope(desired, observed, scope, this.drains.overdue);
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
    // Keep one copy of each in memory rather than two, and no connection counts to go stale.
    if (sameSettings(held.virtual, virtual)) held.virtual = virtual;
    else if (!sameSettings(held.virtual, settingsFor(frontEnd, held, desired.node)))
      backlog.bulk.addVirtual(key, service);
    if (!keepsLocal(frontEnd, desired, observed)) for (const real of reals) held.reals.set(real.key, real);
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

  private readonly listener: WorkerListener = {
    done: (family, applied) => {
      this.rulesApplied = this.rulesApplied.concat(applied);
      // A family's rules are planned whole. During bulk, doing that after every write would take most of the time.
      this.backlog[applied.length > 0 ? "bulk" : "fresh"].rules.add(family);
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

/** One virtual server can be over the limit by itself. */
function limitPerVirtual(planned: Operation[], limit: number): { operations: Operation[]; postponed: Set<VirtualKey> } {
  const postponed = new Set<VirtualKey>();
  let [last, count] = ["", 0];
  const operations = planned.filter((operation) => {
    if (operation.facility !== "ipvs") return true;
    count = operation.key === last ? count + 1 : 1;
    last = operation.key;
    if (count > limit) postponed.add(last);
    return count <= limit;
  });
  return { operations, postponed };
}
