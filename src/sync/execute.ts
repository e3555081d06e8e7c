// Carries out one plan, step by step, and leaves in the backlog whatever cannot be done now.
import { nodeBlockOf } from "../desired/front-end.js";
import { NODE_BLOCK_CHAIN } from "../desired/rules.js";
import type { Scope } from "../desired/scope.js";
import { KNOWN_SETS } from "../desired/sets.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import { bySteps, STEPS, type Operation, type RuleOperation, type Step } from "../plan/operation.js";
import { Preconditions, type Circumstances } from "./preconditions.js";
import { write, type Outcome } from "./write.js";

const RULE_STEPS: ReadonlySet<Step> = new Set(["rules", "detours", "prune"]);

/** `refused` is called at once, so that later steps see what is unsettled. Rules are only started here. */
export async function execute(
  kernel: Kernel,
  operations: readonly Operation[],
  scope: Scope,
  now: Circumstances,
  refused: (refusal: Outcome["refused"][number]) => void,
): Promise<Operation[]> {
  const steps = bySteps(operations);
  const applied: Operation[][] = [];
  const spokenFor = new Set<Family>();
  for (const step of STEPS) {
    if (step === "serve") holdUnguarded(scope, now);
    const batch = steps.get(step);
    if (batch === undefined) continue;
    if (RULE_STEPS.has(step)) {
      startRules(step, batch as RuleOperation[], spokenFor, now);
      continue;
    }

    const preconditions = new Preconditions(now);
    const skipped: Operation[] = [];
    const allowed = batch.filter((operation) => preconditions.allow(operation) || !skipped.push(operation));
    for (const operation of skipped) now.backlog.park(operation);
    const outcome = await write(kernel, allowed);
    for (const operation of outcome.applied) now.observed.record(operation);
    for (const refusal of outcome.refused) {
      now.observed.doubt(refusal.operation);
      refused(refusal);
    }
    applied.push(outcome.applied);
  }
  return ([] as Operation[]).concat(...applied);
}

function holdUnguarded(scope: Scope, { desired, guards, backlog }: Circumstances): void {
  for (const key of scope.virtuals.keys()) {
    const frontEnd = desired.frontEnd(key);
    if (frontEnd && !guards.protect(frontEnd)) backlog.parkVirtual(key, frontEnd.virtual, frontEnd.service);
  }
}

/** A lane takes only the first step that it has work in. When it has finished, the rest is planned afresh. */
function startRules(
  step: Step,
  operations: readonly RuleOperation[],
  spokenFor: Set<Family>,
  now: Circumstances,
): void {
  for (const [family, lane] of now.lanes) {
    const batch = operations.filter((operation) => operation.family === family && lane.knows([operation.table]));
    const [first] = batch;
    if (first === undefined || spokenFor.has(family)) continue;
    spokenFor.add(family);
    const allowed = hasSets(family, now)
      ? batch.filter((operation) => step !== "prune" || mayPrune(operation, now))
      : [];
    if (allowed.length < batch.length) now.backlog.park(first);
    if (allowed.length > 0) lane.write(allowed);
  }
}

/** A rule stays while it may still guard something. A front end's own rule waits for that front end alone. */
function mayPrune(operation: RuleOperation, { backlog }: Circumstances): boolean {
  if (!backlog.hasPendingRemovals) return true;
  if (operation.kind !== "set-chain" || operation.chain !== NODE_BLOCK_CHAIN) return false;
  const going = operation.from?.filter((rule) => !operation.rules.includes(rule)) ?? [];
  return ![...backlog.unsettled.values()].some((id) => going.includes(nodeBlockOf(id)));
}

function hasSets(family: Family, { desired, observed }: Circumstances): boolean {
  return [...KNOWN_SETS.values()]
    .filter((set) => set.family === family && (!set.own || desired.hasNeed(family, set.role)))
    .every(({ name }) => observed.sets.has(name));
}
