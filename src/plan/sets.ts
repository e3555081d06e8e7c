// Plans the sets and their members.
import type { Scope } from "../desired/scope.js";
import {
  isRanges,
  KNOWN_SETS,
  parsePortMember,
  SCRATCH_SET,
  SETS,
  STANDARD_MAX_ELEMENTS,
  subjectOfRange,
  type KnownSet,
} from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { virtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import { Guards } from "./guards.js";
import type { ObservedSet, ObservedState } from "./observed.js";
import type { Operation, Step } from "./operation.js";
import { wouldReopen } from "./ways-in.js";

export function planSets(desired: DesiredState, observed: ObservedState, scope: Scope): Operation[] {
  const operations: Operation[] = [];
  const removals: Operation[][] = [];
  const guards = new Guards(desired, observed);
  const shared = { step: "prepare", service: undefined } as const;
  if (observed.sets.has(SCRATCH_SET)) operations.push({ kind: "destroy-set", ...shared, set: SCRATCH_SET });

  for (const set of KNOWN_SETS.values()) {
    if (!observed.families.includes(set.family)) continue;
    const found = observed.sets.get(set.name);
    const held = found && isUsable(found, set) ? found : undefined;
    const { added, removed } = planMembers(set, held, desired, observed, guards, scope);
    removals.unshift(removed);

    if (set.own && !desired.hasNeed(set.family, set.role)) {
      if (found) operations.push({ kind: "destroy-set", step: "dismantle", service: undefined, set: set.name });
      continue;
    }
    // Members are added before others are deleted, so there must be room for both.
    const room = sizeFor((held?.members.size ?? 0) + added.length);
    const spec = set.spec.maxElements === undefined ? set.spec : { ...set.spec, maxElements: room };
    const from = held?.header.maxElements;
    if (found && !held) operations.push({ kind: "destroy-set", ...shared, set: set.name });
    if (!held) operations.push({ kind: "create-set", ...shared, spec });
    else if (from !== undefined && held.members.size + added.length > from) {
      operations.push({ kind: "resize-set", ...shared, spec, from });
    }
    for (const operation of added) operations.push(operation);
  }
  return operations.concat(removals.flat());
}

export function isUsable({ header }: ObservedSet, { spec }: KnownSet): boolean {
  return header.type === spec.type && header.family === spec.family;
}

function sizeFor(members: number): number {
  let size = STANDARD_MAX_ELEMENTS;
  while (size < members) size *= 2;
  return size;
}

function planMembers(
  set: KnownSet,
  held: ObservedSet | undefined,
  desired: DesiredState,
  observed: ObservedState,
  guards: Guards,
  scope: Scope,
): { added: Operation[]; removed: Operation[] } {
  const wanted = desired.membersOf(set);
  const added: Operation[] = [];
  const removed: Operation[] = [];
  const consider = (cause: ServiceKey | undefined, member: Member): void => {
    if (wanted.has(member)) {
      if (held?.members.has(member)) return;
      const service = cause ?? desired.firstOwner(wanted, member);
      added.push({
        kind: "add-member",
        step: additionStep(set, member, desired, observed, guards),
        service,
        set: set.name,
        member,
      });
    } else if (held?.members.mayHave(member)) {
      removed.push({
        kind: "delete-member",
        step: removalStep(set, member, desired),
        service: cause,
        set: set.name,
        member,
      });
    }
  };
  const marked = scope.members.get(set);
  marked?.forEach(consider);
  if (!held) for (const member of wanted.things()) if (!marked?.has(member)) consider(undefined, member);
  // A range whose deletion failed may be waiting out another Service's backoff, and would admit clients to this one.
  if (
    held &&
    isRanges(set) &&
    desired.hasNeed(set.family, "firewalled") &&
    touchesFirewall(scope, desired, set.family)
  ) {
    for (const member of held.members.entries()) {
      if (wanted.has(member) || marked?.has(member) || !revokesRange(set, member, desired)) continue;
      const id = parsePortMember(member);
      if (id && scope.virtuals.has(virtualKey(id))) consider(desired.ownerOf(virtualKey(id)), member);
    }
  }
  return { added, removed };
}

function additionStep(
  set: KnownSet,
  member: Member,
  desired: DesiredState,
  observed: ObservedState,
  guards: Guards,
): Step {
  // A detour carries traffic by itself. A new virtual server is better exempt from its first packet.
  if (set.role === "detoured") return "exempt";
  for (const key of desired.membersOf(set).ownersOf(member)) {
    if (!observed.virtuals.has(key)) continue;
    if (set.exempts) return "exempt";
    const frontEnd = desired.frontEnd(key);
    if (!frontEnd || !wouldReopen(set, frontEnd, observed)) continue;
    // A range that waited for more would leave its clients shut out when the one that it replaces goes.
    if (!isRanges(set) || guards.lacksBalancerMasquerade(set.family)) return "expose";
  }
  return "members";
}

function removalStep(set: KnownSet, member: Member, desired: DesiredState): Step {
  // With no balancer left there it exempts nobody, but keeps the balancer's own member from masquerading the next owner's clients.
  if (set.role === "loadBalancerLocal" && !desired.membersOf(SETS[set.family].loadBalancer).has(member))
    return "dismantle";
  return set.exempts || revokesRange(set, member, desired) ? "members" : "forget";
}

function touchesFirewall(scope: Scope, desired: DesiredState, family: Family): boolean {
  const { firewalled } = SETS[family];
  for (const key of scope.virtuals.keys()) {
    if (desired.frontEnd(key)?.members.some(({ set }) => set === firewalled)) return true;
  }
  return false;
}

/** A client that has lost its place in the source ranges is shut out before anything new becomes reachable. */
function revokesRange(set: KnownSet, member: Member, desired: DesiredState): boolean {
  if (!isRanges(set)) return false;
  return desired.membersOf(SETS[set.family].firewalled).has(subjectOfRange(member));
}
