// Carries out one plan, step by step. Each write passes the gate, or is reported as blocked.
import type { Kernel } from "../kernel/kernel.js";
import { firstUnmet } from "../plan/conditions.js";
import { bySteps, type Operation, type OperationOf } from "../plan/operation.js";
import type { Condition, Prerequisites } from "../plan/prerequisites.js";
import type { IptablesWorker } from "./iptables-worker.js";
import { write, type Outcome } from "./write.js";

export interface Execution extends Outcome {
  readonly blocked: { readonly operation: Operation; readonly condition: Condition }[];
}

/** `prerequisites` gives the state as it stands now. Rules are only started here. */
export async function execute(
  kernel: Kernel,
  workers: readonly IptablesWorker[],
  operations: readonly Operation[],
  prerequisites: () => Prerequisites,
): Promise<Execution> {
  const result: Execution = { applied: [], refused: [], blocked: [] };
  for (const batch of bySteps(operations)) {
    const state = prerequisites();
    const rules: OperationOf<"iptables">[] = [];
    const writes: Operation[] = [];
    for (const operation of batch) {
      const condition = firstUnmet(operation, state);
      if (condition) result.blocked.push({ operation, condition });
      else if (operation.facility === "iptables") rules.push(operation);
      else writes.push(operation);
    }
    for (const worker of workers) worker.offer(rules);

    const { applied, refused } = await write(kernel, writes);
    for (const operation of applied) {
      state.observed.record(operation, true);
      result.applied.push(operation);
    }
    for (const refusal of refused) {
      state.observed.record(refusal.operation, false);
      result.refused.push(refusal);
    }
  }
  return result;
}
