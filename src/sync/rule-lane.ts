// One family's iptables processes. They run beside the passes, so a held lock delays only what needs a new rule.
import { leadsOnlyTo } from "../desired/detour.js";
import type { KernelError } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { TableName } from "../model/iptables.js";
import type { ObservedState } from "../plan/observed.js";
import type { RuleOperation } from "../plan/operation.js";
import { USUAL_TABLES } from "../plan/rules.js";
import type { Cancel, Clock } from "../support/clock.js";
import { retryDelay } from "./backlog.js";
import { asKernelError } from "./write.js";

export interface LaneListener {
  /** The rules should be planned again: a read or a write has ended, or a backoff has. */
  moved(family: Family, applied: readonly RuleOperation[]): void;
  failed(family: Family, error: KernelError, refused: readonly RuleOperation[]): void;
}

interface Result {
  /** Absent if planning again at once would only repeat the failure. */
  readonly applied?: readonly RuleOperation[] | undefined;
  readonly failure?: { readonly error: KernelError; readonly refused: readonly RuleOperation[] } | undefined;
}

export class RuleLane {
  /** Since when the rules that all Services share have been in flight or failing. */
  waitingSince: number | undefined;
  private busy = false;
  /** Read since the last failed write, which may have landed: repeating it blindly would double a jump. */
  private readonly fresh = new Set<TableName>();
  /** Left out of plans until the next retry, so that one table does not hold up the others. */
  private readonly unreadable = new Set<TableName>();
  private attempts = 0;
  private cancelRetry: Cancel | undefined;
  private stopped = false;

  constructor(
    readonly family: Family,
    private readonly kernel: Kernel,
    private readonly observed: ObservedState,
    private readonly clock: Clock,
    private readonly listener: LaneListener,
  ) {}

  get isFailing(): boolean {
    return this.attempts > 0;
  }

  /** Whether what we believe of these tables is fit to write from, now. */
  knows(tables: readonly TableName[]): boolean {
    return !this.busy && tables.every((name) => this.fresh.has(name));
  }

  /** True if these tables can be planned now. If not, the listener hears when they can. */
  prepare(tables: readonly TableName[]): boolean {
    const unread = tables.filter((name) => !this.fresh.has(name) && !this.unreadable.has(name));
    if (unread.length > 0) void this.read(unread);
    return !this.busy;
  }

  /** Never rejects. If the lane is busy, the read comes before the next write instead. */
  async read(tables: readonly TableName[]): Promise<void> {
    for (const name of tables) this.fresh.delete(name);
    if (this.busy) return;
    await this.run(async () => {
      const errors = await Promise.all(tables.map((name) => this.readTable(name)));
      const error = errors.find(Boolean);
      return { applied: [], failure: error && { error, refused: [] } };
    });
  }

  /** Takes the operations of one step. The lane must know their tables. */
  write(operations: readonly RuleOperation[]): void {
    const step = operations[0]?.step;
    const record = (): void => operations.forEach((operation) => this.observed.record(operation));
    // Nothing may come to rely on a rule that is on its way out.
    if (step === "prune") record();
    void this.run(async () => {
      const error = await this.attempt(operations);
      if (error === undefined) {
        if (step !== "prune") record();
        return { applied: operations };
      }
      this.fresh.clear();
      const mayBeOneServices = step === "detours" && error.code !== "busy" && error.code !== "timeout";
      return mayBeOneServices ? this.salvage(operations, error) : { failure: { error, refused: operations } };
    });
  }

  /** Learns from a plan how much is left to do. */
  review(planned: readonly RuleOperation[]): void {
    const sharedRulesAreIn =
      this.knows(USUAL_TABLES) && !planned.some(({ step, table }) => step === "rules" && USUAL_TABLES.includes(table));
    if (sharedRulesAreIn) this.waitingSince = undefined;
    if (planned.length === 0 && this.unreadable.size === 0) this.attempts = 0;
  }

  stop(): void {
    this.stopped = true;
    this.cancelRetry?.();
  }

  private async run(job: () => Promise<Result>): Promise<void> {
    this.busy = true;
    this.waitingSince ??= this.clock.now();
    const { applied, failure } = await job();
    this.busy = false;
    if (this.stopped) return;
    if (failure) {
      this.cancelRetry?.();
      this.cancelRetry = this.clock.after(retryDelay(++this.attempts), () => {
        this.unreadable.clear();
        this.listener.moved(this.family, []);
      });
      this.listener.failed(this.family, failure.error, failure.refused);
    }
    if (applied) this.listener.moved(this.family, applied);
  }

  private async readTable(name: TableName): Promise<KernelError | undefined> {
    try {
      this.observed.setTable(this.family, name, await this.kernel.iptables.readTable(this.family, name));
      this.fresh.add(name);
      this.unreadable.delete(name);
      return undefined;
    } catch (error) {
      this.unreadable.add(name);
      return asKernelError(error, "iptables");
    }
  }

  private attempt(operations: readonly RuleOperation[]): Promise<KernelError | undefined> {
    return this.kernel.iptables.apply(operations).then(
      () => undefined,
      (error: unknown) => asKernelError(error, "iptables"),
    );
  }

  /**
   * Writes detours one Service at a time. One that is refused is emptied if it leads to an endpoint that has gone,
   * which leaves its clients with the virtual server.
   */
  private async salvage(operations: readonly RuleOperation[], error: KernelError): Promise<Result> {
    const applied: RuleOperation[] = [];
    const refused: RuleOperation[] = [];
    const rest = operations.filter(({ service }) => service === undefined);
    for (const operation of operations) {
      if (operation.service === undefined || operation.kind !== "set-chain" || this.stopped) continue;
      if (operations.length > 1 && (await this.attempt([operation])) === undefined) {
        applied.push(operation);
        continue;
      }
      refused.push(operation);
      if (!operation.from || !leadsOnlyTo(operation.from, operation.rules)) rest.push({ ...operation, rules: [] });
    }
    if (rest.length > 0 && !this.stopped && (await this.attempt(rest)) === undefined) applied.push(...rest);
    return { applied: applied.length > 0 ? applied : undefined, failure: { error, refused } };
  }
}
