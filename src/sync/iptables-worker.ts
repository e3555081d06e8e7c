// One family's iptables processes. They run beside the passes, so a held lock delays only what needs a new rule.
import type { KernelError } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { TableName } from "../model/iptables.js";
import type { ObservedRules } from "../plan/observed-rules.js";
import type { Operation, OperationOf } from "../plan/operation.js";
import { USUAL_TABLES } from "../plan/rules.js";
import type { Cancel, Clock } from "../support/clock.js";
import { retryDelay } from "./retries.js";
import { asKernelError } from "./write.js";

export interface WorkerListener {
  /** The rules should be planned again: a read or a write has ended, or a backoff has. */
  done(family: Family, applied: readonly Operation[]): void;
  failed(family: Family, error: KernelError, refused: readonly Operation[]): void;
}

export class IptablesWorker {
  /** Since when the rules that all Services share have been in flight or failing. */
  waitingSince: number | undefined;
  /** The last plan had nothing for it. */
  isDone = false;
  /** It is `planned` from when a plan is made until the tables may have changed. */
  private state: "idle" | "planned" | "busy" | "stopped" = "idle";
  /** Read since the last failed write, which may have landed: repeating it blindly would double a jump. */
  private readonly fresh = new Set<TableName>();
  /** Left out of plans until the next retry, so that one table does not hold up the others. */
  private readonly unreadable = new Set<TableName>();
  private attempts = 0;
  private cancelRetry: Cancel | undefined;

  constructor(
    readonly family: Family,
    private readonly kernel: Kernel,
    private readonly rules: ObservedRules,
    private readonly clock: Clock,
    private readonly listener: WorkerListener,
  ) {}

  get isFailing(): boolean {
    return this.attempts > 0;
  }

  /** True if these tables can be planned now. If not, the listener hears when they can. */
  prepare(tables: readonly TableName[]): boolean {
    const unread = tables.filter((name) => !this.fresh.has(name) && !this.unreadable.has(name));
    if (unread.length > 0) void this.read(unread);
    if (this.state === "idle") this.state = "planned";
    return this.state === "planned";
  }

  /** Learns from a plan how much is left to do. */
  review(planned: readonly Operation[]): void {
    const ours = planned.filter((each) => each.facility === "iptables").filter(({ family }) => family === this.family);
    const isMissing = (name: TableName): boolean =>
      !this.fresh.has(name) || ours.some(({ step, table }) => step === "add-rules" && table === name);
    if (!USUAL_TABLES.some(isMissing)) this.waitingSince = undefined;
    this.isDone = ours.length === 0 && this.unreadable.size === 0;
    if (this.isDone) this.attempts = 0;
  }

  /** Never rejects. If the worker is busy, the read comes before the next write instead. */
  async read(tables: readonly TableName[]): Promise<void> {
    for (const name of tables) this.fresh.delete(name);
    if (this.state !== "idle" && this.state !== "planned") return;
    await this.run([], async () => (await Promise.all(tables.map((name) => this.readTable(name)))).find(Boolean));
  }

  /** Takes its family's part of the first step of a plan that has any. The rest is planned afresh when that has ended. */
  offer(operations: readonly OperationOf<"iptables">[]): void {
    const batch = operations.filter(({ family, table }) => family === this.family && this.fresh.has(table));
    if (this.state !== "planned" || batch.length === 0) return;
    this.rules.begin(batch);
    void this.run(batch, async () => {
      try {
        await this.kernel.iptables.apply(batch);
        this.rules.acknowledge(batch);
        if (!USUAL_TABLES.some((name) => this.unreadable.has(name))) this.waitingSince = undefined;
        return undefined;
      } catch (error) {
        this.fresh.clear();
        return asKernelError(error, "iptables");
      }
    });
  }

  stop(): void {
    this.state = "stopped";
    this.cancelRetry?.();
  }

  private async run(writes: readonly Operation[], job: () => Promise<KernelError | undefined>): Promise<void> {
    this.state = "busy";
    this.waitingSince ??= this.clock.now();
    const error = await job();
    if (!this.finish()) return;
    if (error) {
      this.cancelRetry?.();
      this.cancelRetry = this.clock.after(retryDelay(++this.attempts), () => {
        this.unreadable.clear();
        this.listener.done(this.family, []);
      });
      this.listener.failed(this.family, error, writes);
    }
    // After a failed read the other tables can be planned. After a failed write that would only repeat it.
    if (!error || writes.length === 0) this.listener.done(this.family, writes);
  }

  private finish(): boolean {
    if (this.state === "busy") this.state = "idle";
    return this.state === "idle";
  }

  private async readTable(name: TableName): Promise<KernelError | undefined> {
    try {
      this.rules.replace(this.family, name, await this.kernel.iptables.readTable(this.family, name));
      this.fresh.add(name);
      this.unreadable.delete(name);
      return undefined;
    } catch (error) {
      this.unreadable.add(name);
      return asKernelError(error, "iptables");
    }
  }
}
