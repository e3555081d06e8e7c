// One family's iptables processes. They run beside the passes, so a held lock delays only what needs a new rule.
import type { KernelError } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { TableName } from "../model/iptables.js";
import type { ObservedState } from "../plan/observed.js";
import type { RuleOperation } from "../plan/operation.js";
import type { Cancel, Clock } from "../support/clock.js";
import { retryDelay } from "./backlog.js";
import { readTables } from "./read.js";
import { asKernelError } from "./write.js";

export interface LaneListener {
  /** The rules should be planned again: a read or a write has ended, or a backoff has. */
  moved(family: Family, applied: readonly RuleOperation[]): void;
  failed(family: Family, error: KernelError, refused: readonly RuleOperation[]): void;
}

export class RuleLane {
  /** Since when the rules that all Services share have been in flight or failing. */
  waitingSince: number | undefined;
  private job: Promise<void> | undefined;
  /** A write that failed may have landed, and one that is repeated blindly doubles a jump. */
  private mustRead = true;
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

  get isIdle(): boolean {
    return this.job === undefined;
  }

  get isFailing(): boolean {
    return this.attempts > 0;
  }

  /** Whether what we believe of these tables is fit to plan from. */
  knows(tables: readonly TableName[]): boolean {
    return this.isIdle && !this.mustRead && tables.every((name) => this.observed.table(this.family, name));
  }

  /** Never rejects. If the lane is busy, the read comes before the next write instead. */
  read(tables: readonly TableName[]): Promise<void> {
    this.mustRead = true;
    if (!this.isIdle) return Promise.resolve();
    return this.run([], async () => {
      await readTables(this.kernel, this.observed, this.family, tables);
      this.mustRead = false;
    });
  }

  /** The lane must be idle. */
  write(operations: readonly RuleOperation[]): void {
    const record = (): void => operations.forEach((operation) => this.observed.record(operation));
    // Nothing may come to rely on a rule that is on its way out.
    const removes = operations[0]?.step === "prune";
    if (removes) record();
    void this.run(operations, async () => {
      await this.kernel.iptables.apply(operations);
      if (!removes) record();
    });
  }

  /** The shared rules are all there. `wholly` if nothing else is left to write either. */
  settle(wholly: boolean): void {
    this.waitingSince = undefined;
    if (wholly) this.attempts = 0;
  }

  stop(): void {
    this.stopped = true;
    this.cancelRetry?.();
  }

  private run(operations: readonly RuleOperation[], action: () => Promise<void>): Promise<void> {
    this.cancelRetry?.();
    this.waitingSince ??= this.clock.now();
    this.job = action().then(
      () => {
        this.job = undefined;
        this.listener.moved(this.family, operations);
      },
      (error: unknown) => {
        this.job = undefined;
        this.mustRead = true;
        if (this.stopped) return;
        this.cancelRetry = this.clock.after(retryDelay(++this.attempts), () => this.listener.moved(this.family, []));
        this.listener.failed(this.family, asKernelError(error, "iptables"), operations);
      },
    );
    return this.job;
  }
}
