// Whether outside damage has left clients with no way in to virtual servers that still exist.
import type { FrontEnd } from "../desired/front-end.js";
import { setMark } from "../desired/marks.js";
import { ACCESS_CHAIN, CAPTURE_CHAIN, CAPTURED_SETS, DISPATCH_CHAIN, JUMPS, SERVICES_CHAIN } from "../desired/rules.js";
import { ENTRANCES, isRanges, portMember, SETS, type KnownSet, type SetRole } from "../desired/sets.js";
import { familyOf, type Address, type Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { targetOf, type Rule, type Table, type TableName } from "../model/iptables.js";
import type { ObservedState } from "./observed.js";

export function capturedAddresses(observed: ObservedState, family: Family): Address[] {
  return [...observed.captured.entries()].filter((address) => familyOf(address) === family);
}

/** Whether addresses have their routes, but packets are not marked and sent there. Mending that opens them all at once. */
export function isCaptureDown(observed: ObservedState, family: Family): boolean {
  return !isCapturing(observed, family) && capturedAddresses(observed, family).length > 0;
}

/** Whether its server and address are in place, so that its missing member of this set is what keeps clients out. */
export function wouldReopen(set: KnownSet, { key, family, virtual }: FrontEnd, observed: ObservedState): boolean {
  if (!(isRanges(set) || ENTRANCES.includes(set.role)) || !observed.virtuals.has(key)) return false;
  const mayHave = (role: SetRole, member: Member): boolean =>
    observed.sets.get(SETS[family][role].name)?.members.mayHave(member) === true;
  if (isRanges(set)) return mayHave("firewalled", portMember(virtual));
  if (ENTRANCES.some((role) => role !== set.role && mayHave(role, portMember(virtual)))) return false;
  if (!observed.bound.mayHave(virtual.address)) return observed.captured.mayHave(virtual.address);
  const rules = rulesInForce(observed, family, "filter", ACCESS_CHAIN);
  return mayHave("bound", virtual.address) && (rules?.some((rule) => targetOf(rule) === "REJECT") ?? true);
}

/** Whether detours are in place that some clients cannot get to. Mending the nat table opens them all at once. */
export function areDetoursCutOff(observed: ObservedState, family: Family): boolean {
  const table = observed.table(family, "nat");
  if (!table?.get(DISPATCH_CHAIN)?.length) return false;
  return (
    lacksJump(table, "nat", SERVICES_CHAIN) ||
    !table.get(SERVICES_CHAIN)?.some((rule) => targetOf(rule) === DISPATCH_CHAIN)
  );
}

/** Whether any of our jumps to the chain is missing, or the table is unknown. */
export function lacksJump(table: Table | undefined, name: TableName, chain: string): boolean {
  return JUMPS.some((jump) => jump.table === name && jump.to === chain && !table?.get(jump.from)?.includes(jump.rule));
}

function isCapturing(observed: ObservedState, family: Family): boolean {
  const rules = rulesInForce(observed, family, "raw", CAPTURE_CHAIN);
  const marks = (role: SetRole, mark: number): boolean =>
    rules?.some((rule) => rule.includes(` ${SETS[family][role].name} `) && rule.endsWith(setMark(Math.log2(mark)))) ??
    true;
  return observed.markRules.some(
    (rule) => rule.family === family && CAPTURED_SETS.every((role) => marks(role, rule.mark)),
  );
}

/** None if our jump to the chain is missing, and `undefined` if the table is unknown. */
function rulesInForce(
  observed: ObservedState,
  family: Family,
  name: TableName,
  chain: string,
): readonly Rule[] | undefined {
  const table = observed.table(family, name);
  if (table === undefined) return undefined;
  const isReached = JUMPS.some(
    (jump) => jump.table === name && jump.to === chain && table.get(jump.from)?.includes(jump.rule),
  );
  return (isReached ? table.get(chain) : undefined) ?? [];
}
