// Desired against observed gives ordered operations. The daemon executes them and `diff` prints them.
import { captureRule } from "../desired/rules.js";
import { Scope } from "../desired/scope.js";
import { KNOWN_SETS } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Address } from "../model/address.js";
import { CAPTURE_TABLE, SERVICE_DEVICE } from "../model/network.js";
import type { ClusterView, ServiceKey } from "../model/objects.js";
import { attribute } from "./attribution.js";
import { isCaptureDown } from "./ways-in.js";
import { sameMarkRule, type ObservedState } from "./observed.js";
import { inOrder, type Operation } from "./operation.js";
import { ownership } from "./ownership.js";
import { planRules } from "./rules.js";
import { planFrontEnd, planWithdrawal, type Overdue } from "./servers.js";
import { planSets } from "./sets.js";

const NEVER: Overdue = () => false;

/** All that must be written, in order, for a node that holds `observed` to hold `desired`. */
export function plan(desired: DesiredState, observed: ObservedState, cluster?: ClusterView): Operation[] {
  const scope = new Scope();
  markEverything(desired, observed, scope);
  return attribute(inOrder(planScope(desired, observed, scope)), desired, cluster);
}

/** The operations for what is in scope, in order within each step. The cost follows the scope, not the cluster. */
export function planScope(desired: DesiredState, observed: ObservedState, scope: Scope, overdue = NEVER): Operation[] {
  const operations = planSets(desired, observed, scope);
  if (!observed.hasDevice) {
    operations.push({ kind: "create-device", step: "prepare", service: undefined, device: SERVICE_DEVICE });
  }
  planMarkRules(desired, observed, operations);
  for (const family of scope.rules) for (const each of planRules(desired, observed, family)) operations.push(each);

  let isOurs: ReturnType<typeof ownership> | undefined;
  for (const [key, cause] of scope.virtuals) {
    const frontEnd = desired.frontEnd(key);
    const held = observed.virtuals.get(key);
    if (frontEnd) planFrontEnd(frontEnd, held, overdue, operations);
    else if (held && (observed.ours.has(key) || (isOurs ??= ownership(observed, desired.node, desired.bound))(held))) {
      operations.push(planWithdrawal(key, held, cause));
    }
  }
  for (const [address, cause] of scope.addresses) planAddress(address, cause, desired, observed, operations);
  return operations;
}

/** Marks all that either side has, which turns an incremental plan into a full one. */
export function markEverything(desired: DesiredState, observed: ObservedState, scope: Scope): void {
  for (const key of desired.virtualKeys()) scope.addVirtual(key);
  for (const key of observed.virtuals.keys()) scope.addVirtual(key);
  const addresses = [
    desired.bound.things(),
    desired.captured.things(),
    observed.bound.entries(),
    observed.captured.entries(),
  ];
  for (const list of addresses) for (const address of list) scope.addAddress(address);
  for (const set of KNOWN_SETS.values()) {
    for (const member of desired.membersOf(set).things()) scope.addMember(set, member);
    for (const member of observed.sets.get(set.name)?.members.entries() ?? []) scope.addMember(set, member);
  }
  for (const family of observed.families) scope.rules.add(family);
}

function planAddress(
  address: Address,
  cause: ServiceKey | undefined,
  desired: DesiredState,
  observed: ObservedState,
  operations: Operation[],
): void {
  const [device, table] = [SERVICE_DEVICE, CAPTURE_TABLE];
  if (desired.bound.has(address)) {
    if (!observed.bound.has(address)) {
      const service = cause ?? desired.firstOwner(desired.bound, address);
      operations.push({ kind: "bind-address", step: "expose", service, device, address });
    }
  } else if (observed.bound.mayHave(address)) {
    const prefixLength = observed.prefixLengthOf(address);
    operations.push({ kind: "unbind-address", step: "conceal", service: cause, device, address, prefixLength });
  }

  if (desired.captured.has(address)) {
    if (!observed.captured.has(address)) {
      const service = cause ?? desired.firstOwner(desired.captured, address);
      operations.push({ kind: "add-local-route", step: "expose", service, table, address });
    }
  } else if (observed.captured.mayHave(address)) {
    operations.push({ kind: "delete-local-route", step: "conceal", service: cause, table, address });
  }
}

function planMarkRules(desired: DesiredState, observed: ObservedState, operations: Operation[]): void {
  const families = observed.families.filter((family) => desired.hasNeed(family, "capture"));
  const wanted = families.map((family) => captureRule(desired.node, family));
  for (const rule of wanted) {
    if (observed.markRules.some((held) => sameMarkRule(held, rule))) continue;
    const step = isCaptureDown(observed, rule.family) ? "expose" : "prepare";
    operations.push({ kind: "add-mark-rule", step, service: undefined, rule });
  }
  for (const rule of observed.markRules) {
    if (!observed.families.includes(rule.family) || wanted.some((each) => sameMarkRule(each, rule))) continue;
    operations.push({ kind: "delete-mark-rule", step: "dismantle", service: undefined, rule });
  }
}
