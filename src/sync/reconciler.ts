// One pass: read again what is in doubt, plan what is in scope, write it, and note what is left to do.
import { Scope } from "../desired/scope.js";
import type { DesiredState } from "../desired/state.js";
import type { KernelError, KernelErrorCode } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import { parseVirtualKey, virtualKey, type VirtualId, type VirtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import { attribute } from "../plan/attribution.js";
import { Guards } from "../plan/guards.js";
import { ObservedState } from "../plan/observed.js";
import { inOrder, isRuleOperation, type Operation, type RuleOperation } from "../plan/operation.js";
import { markEverything, planScope } from "../plan/planner.js";
import { ALL_TABLES, tablesInUse, USUAL_TABLES } from "../plan/rules.js";
import { departingReals } from "../plan/servers.js";
import type { Clock } from "../support/clock.js";
import { Backlog } from "./backlog.js";
import type { Circumstances } from "./circumstances.js";
import { Drains } from "./drains.js";
import { execute } from "./execute.js";
import { FlowCleaner } from "./flows.js";
import type { SyncObserver } from "./observer.js";
import { READ_BATCH, rereadVirtuals } from "./read.js";
import { RuleLane } from "./rule-lane.js";
import { agrees } from "./survey.js";
import { asKernelError, type Refusal } from "./write.js";

/** Refusals that mean the kernel is not as we believed, so that more may be amiss than this one entry. */
const SURPRISES: ReadonlySet<KernelErrorCode> = new Set(["not-found", "exists", "full", "in-use"]);

/** What a pass needs from whoever schedules it. */
export interface Scheduler {
  /** There is work for another pass. */
  wake(): void;
  checkSoon(): void;
  /** True if the Services that asked for it can do without. */
  schedulerMissing(name: string): boolean;
}

export class Reconciler implements Circumstances {
  readonly observed: ObservedState;
  readonly guards: Guards;
  readonly backlog: Backlog;
  readonly lanes: ReadonlyMap<Family, RuleLane>;
  readonly drains: Drains;
  /** What the next pass will look at. */
  scope = new Scope();
  /** Front ends that serve, but whose in-cluster clients do not yet go where they should. */
  readonly awaitingDetour = new Map<VirtualKey, ServiceKey>();

  private readonly flows: FlowCleaner;
  /** A write to these failed. They are read again before anything is planned for them. */
  private readonly doubted = new Set<VirtualKey>();
  /** To be read again and planned, a batch each pass, so that they delay no change for long. */
  private readonly toInspect = new Set<VirtualKey>();
  private rulesApplied: RuleOperation[] = [];

  constructor(
    private readonly kernel: Kernel,
    readonly desired: DesiredState,
    clock: Clock,
    private readonly observer: SyncObserver,
    private readonly scheduler: Scheduler,
  ) {
    this.observed = new ObservedState(kernel.families);
    this.guards = new Guards(desired, this.observed);
    this.flows = new FlowCleaner(kernel.conntrack, desired, clock, observer);
    this.drains = new Drains(clock, desired.node.settings.drainTimeoutMs, (keys) => this.inspect(keys));
    this.backlog = new Backlog(clock, (scope) => {
      this.scope.absorb(scope);
      scheduler.wake();
    });
    const listener = { moved: this.rulesMoved, failed: this.rulesFailed };
    this.lanes = new Map(
      kernel.families.map((family) => [family, new RuleLane(family, kernel, this.observed, clock, listener)]),
    );
  }

  inspect(keys: Iterable<VirtualKey>): void {
    for (const key of keys) this.toInspect.add(key);
    if (this.toInspect.size > 0) this.scheduler.wake();
  }

  /** Under strict semantics the first external address will need every table, and should not wait to have them read. */
  async readRules(): Promise<void> {
    const tables = this.desired.node.settings.semantics === "strict" ? ALL_TABLES : USUAL_TABLES;
    await Promise.all([...this.lanes.values()].map((lane) => lane.read(tables)));
  }

  /** Returns what the kernel acknowledged, including rules that landed since the last pass. */
  async pass(isFirst: boolean): Promise<Operation[]> {
    const { scope, desired, observed, backlog } = this;
    if (isFirst) markEverything(desired, observed, scope);
    this.scope = new Scope();
    const inspected = this.takeInspections(scope);
    backlog.beginPass(scope);
    await this.reread(scope, inspected);
    this.keepPlannableRules(scope);
    this.putOffNewServers(scope);

    const planned = planScope(desired, observed, scope, this.drains.overdue);
    // Later removals are known by the change that caused them.
    const operations = isFirst ? attribute(inOrder(planned), desired) : planned;
    for (const family of scope.rules) {
      this.lanes.get(family)?.review(operations.filter(isRuleOperation).filter((each) => each.family === family));
    }
    for (const key of scope.virtuals.keys()) if (desired.frontEnd(key)) observed.ours.add(key);
    for (const each of operations) if (each.kind === "delete-virtual") observed.ours.add(each.key);

    const rulesApplied = this.rulesApplied.splice(0);
    const written = await execute(this.kernel, operations, scope, this, this.refused);
    const applied = rulesApplied.length === 0 ? written : [...rulesApplied, ...written];
    for (const key of scope.virtuals.keys()) this.afterWriting(key);
    for (const operation of applied) this.flows.notice(operation);
    this.flows.start();
    backlog.endPass();
    if (this.toInspect.size > 0) this.scheduler.wake();
    return applied;
  }

  async stop(): Promise<void> {
    this.backlog.stop();
    this.drains.stop();
    for (const lane of this.lanes.values()) lane.stop();
    await this.flows.stop();
  }

  private takeInspections(scope: Scope): Set<VirtualKey> {
    const taken = new Set<VirtualKey>();
    for (const key of this.toInspect) {
      if (taken.size === READ_BATCH) break;
      this.toInspect.delete(key);
      taken.add(key);
      scope.addVirtual(key, this.desired.ownerOf(key));
    }
    return taken;
  }

  /** What cannot be read is taken out of the scope: a failed read means unknown. */
  private async reread(scope: Scope, keys: Set<VirtualKey>): Promise<void> {
    const { observed, doubted } = this;
    for (const key of doubted) if (scope.virtuals.has(key)) keys.add(key);
    if (keys.size === 0) return;
    const ids = [...keys].flatMap((key): VirtualId | [] => parseVirtualKey(key) ?? []);
    const believed = [...keys]
      .filter((key) => observed.ours.has(key) && !doubted.has(key))
      .map((key) => [key, observed.virtuals.get(key)] as const);
    try {
      await rereadVirtuals(this.kernel, observed, ids);
    } catch (thrown) {
      const error = asKernelError(thrown, "read virtual servers");
      for (const id of ids) {
        const key = virtualKey(id);
        this.backlog.failToRead(key, id, scope.virtuals.get(key), error);
        scope.virtuals.delete(key);
        doubted.add(key);
      }
      this.observer.failed?.({ service: undefined, error, rulesOf: undefined });
      return;
    }
    for (const key of keys) doubted.delete(key);
    const damaged = believed.filter(([key, before]) => {
      const after = observed.virtuals.get(key);
      return before && after ? !agrees(before, after.virtual, [...after.reals.values()]) : before !== after;
    });
    if (damaged.length > 0) this.observer.driftFound?.("ipvs", damaged.length);
  }

  /** A lane that is busy, or is set reading here, asks for another pass when it has finished. */
  private keepPlannableRules(scope: Scope): void {
    for (const family of scope.rules) {
      if (this.lanes.get(family)?.prepare(tablesInUse(this.desired, this.observed, family)) !== true)
        scope.rules.delete(family);
    }
  }

  /** None could be added before the shared rules are there, so a cold start would plan every Service twice. */
  private putOffNewServers(scope: Scope): void {
    const { desired, observed, guards, backlog } = this;
    const waiting = observed.families.filter((family) => !guards.hasBaseRules(family));
    if (waiting.length === 0) return;
    for (const key of scope.virtuals.keys()) {
      const frontEnd = desired.frontEnd(key);
      if (!frontEnd || !waiting.includes(frontEnd.family) || observed.virtuals.has(key)) continue;
      backlog.parkVirtual(key, frontEnd.virtual, frontEnd.service);
      scope.virtuals.delete(key);
    }
  }

  private afterWriting(key: VirtualKey): void {
    const { observed, backlog } = this;
    const frontEnd = this.desired.frontEnd(key);
    const held = observed.virtuals.get(key);
    this.awaitingDetour.delete(key);
    this.drains.update(key, frontEnd && held ? departingReals(frontEnd, held) : []);
    if (frontEnd === undefined) {
      this.flows.forget(key);
      if (!held && !this.doubted.has(key)) observed.ours.delete(key);
    } else if (!this.guards.hasDetour(frontEnd)) {
      this.awaitingDetour.set(key, frontEnd.service);
    } else if (held && !backlog.unsettled.has(key)) {
      // Keep one copy of each in memory rather than two, and no connection counts to go stale.
      held.virtual = frontEnd.virtual;
      for (const real of frontEnd.reals) held.reals.set(real.key, real);
      this.flows.review(frontEnd);
    }
  }

  private readonly refused = ({ operation, error }: Refusal): void => {
    if ("key" in operation) this.doubted.add(operation.key);
    const first = this.backlog.fail(operation, error);
    const lacksScheduler =
      error.code === "unknown-scheduler" && "virtual" in operation && "scheduler" in operation.virtual;
    if (lacksScheduler && this.scheduler.schedulerMissing(operation.virtual.scheduler)) return;
    if (!first) return;
    if (SURPRISES.has(error.code) || operation.step === "prepare" || operation.step === "dismantle")
      this.scheduler.checkSoon();
    this.observer.failed?.({ service: operation.service, error, rulesOf: undefined });
  };

  private readonly rulesMoved = (family: Family, applied: readonly RuleOperation[]): void => {
    this.rulesApplied = this.rulesApplied.concat(applied);
    this.scope.rules.add(family);
    for (const [key, service] of this.awaitingDetour) this.scope.addVirtual(key, service);
    this.backlog.release();
    this.scheduler.wake();
  };

  private readonly rulesFailed = (family: Family, error: KernelError, refused: readonly RuleOperation[]): void => {
    // A set that a rule names may have been destroyed.
    if (refused.length > 0 && error.code !== "busy" && error.code !== "timeout") this.scheduler.checkSoon();
    const service = refused.find((operation) => operation.service !== undefined)?.service;
    this.observer.failed?.({ service, error, rulesOf: refused.length > 0 ? family : undefined });
  };
}
