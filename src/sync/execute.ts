// Carries out one plan, step by step, and leaves in the backlog whatever cannot be done now.
import type { FrontEnd } from "../desired/front-end.js";
import type { Scope } from "../desired/scope.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import { CAPTURE_TABLE } from "../model/network.js";
import { isCaptureDown } from "../plan/ways-in.js";
import { bySteps, isRuleOperation, STEPS, type Operation, type RuleOperation } from "../plan/operation.js";
import type { Circumstances } from "./circumstances.js";
import { Exposure } from "./exposure.js";
import { Preconditions } from "./preconditions.js";
import { write, type Refusal } from "./write.js";

/** `refused` is called at once, so that later steps see what is unsettled. Rules are only started here. */
export async function execute(
  kernel: Kernel,
  operations: readonly Operation[],
  scope: Scope,
  now: Circumstances,
  refused: (refusal: Refusal) => void,
): Promise<Operation[]> {
  const steps = bySteps(operations);
  const applied: Operation[][] = [];
  const spokenFor = new Set<Family>();
  const send = async (batch: readonly Operation[]): Promise<Operation[]> => {
    const outcome = await write(kernel, batch);
    for (const operation of outcome.applied) now.observed.record(operation);
    for (const refusal of outcome.refused) {
      now.observed.doubt(refusal.operation);
      refused(refusal);
    }
    applied.push(outcome.applied);
    return outcome.applied;
  };

  let shut: FrontEnd[] = [];
  for (const step of STEPS) {
    if (step === "serve") shut = holdUnguarded(scope, now);
    if (step === "detours") for (const each of shut) if (!now.guards.protect(each)) hold(each, now);
    const batch = steps.get(step);
    if (batch === undefined) continue;
    const seals = step === "expose" ? sealUnsafeRoutes(batch, spokenFor, now) : [];
    if (seals.length > 0) for (const operation of await send(seals)) now.backlog.park(operation);

    const preconditions = new Preconditions(now);
    startRules(batch.filter(isRuleOperation), spokenFor, preconditions, now);
    const allowed: Operation[] = [];
    const skipped: Operation[] = [];
    for (const each of batch) if (!isRuleOperation(each)) (preconditions.allow(each) ? allowed : skipped).push(each);
    for (const operation of skipped) now.backlog.park(operation);
    const written = await send(allowed);
    // Addresses and front ends may have been waiting for their way in.
    if (step === "expose" && written.some((each) => !("address" in each))) now.backlog.release();
  }
  return ([] as Operation[]).concat(...applied);
}

/**
 * Before a family's capture is mended, takes away the routes of addresses that are not safe to reach, so that they hold
 * up no other. They are down already, and come back like new ones.
 */
function sealUnsafeRoutes(
  batch: readonly Operation[],
  spokenFor: ReadonlySet<Family>,
  now: Circumstances,
): Operation[] {
  const mends =
    (family: Family) =>
    (operation: Operation): boolean =>
      operation.kind === "add-mark-rule"
        ? operation.rule.family === family
        : isRuleOperation(operation) && operation.family === family && !spokenFor.has(family);
  const { desired, observed, guards } = now;
  // Without the base rules no address is safe, so none would gain.
  return observed.families
    .filter((family) => batch.some(mends(family)) && guards.hasBaseRules(family) && isCaptureDown(observed, family))
    .flatMap((family) => new Exposure(now).unsafeRoutes(family))
    .map((address) => {
      const service = desired.firstOwner(desired.captured, address);
      return { kind: "delete-local-route", step: "prepare", service, table: CAPTURE_TABLE, address };
    });
}

/** Returns those that go ahead although their way in is broken: it is mended only once their servers are right. */
function holdUnguarded(scope: Scope, now: Circumstances): FrontEnd[] {
  const { desired, observed, guards } = now;
  const shut: FrontEnd[] = [];
  for (const key of scope.virtuals.keys()) {
    const frontEnd = desired.frontEnd(key);
    if (!frontEnd || guards.protect(frontEnd)) continue;
    if (observed.virtuals.has(key) && guards.protectOnceOpen(frontEnd)) shut.push(frontEnd);
    else hold(frontEnd, now);
  }
  return shut;
}

function hold({ key, virtual, service }: FrontEnd, { backlog }: Circumstances): void {
  backlog.parkVirtual(key, virtual, service);
}

/** A lane takes only the first step in which it may write. When it has finished, the rest is planned afresh. */
function startRules(
  operations: readonly RuleOperation[],
  spokenFor: Set<Family>,
  preconditions: Preconditions,
  { lanes, backlog }: Circumstances,
): void {
  for (const [family, lane] of lanes) {
    const batch = operations.filter((operation) => operation.family === family && lane.knows([operation.table]));
    const [first] = batch;
    if (first === undefined || spokenFor.has(family)) continue;
    const allowed = batch.filter((operation) => preconditions.allow(operation));
    if (allowed.length < batch.length) backlog.park(first);
    if (allowed.length === 0) continue;
    spokenFor.add(family);
    lane.write(allowed);
  }
}
