// Plans one family's iptables rules. What is missing is added early; what is surplus goes only after its traffic has.
import { JUMPS, sharedChains, type SharedChain, type SharedRule } from "../desired/chains.js";
import { RULES_OF_MEMBER } from "../desired/front-end-rules.js";
import { KNOWN_SETS, OWN_PREFIX, parsePortMember, SETS, type KnownSet, type SetRole } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { splitRule, targetOf, withoutComments, type Rule, type TableName } from "../model/iptables.js";
import type { ObservedState } from "./observed.js";
import type { OperationOf, RuleUsers } from "./operation.js";
import { TableEditor } from "./table-editor.js";

export const USUAL_TABLES: readonly TableName[] = ["nat", "filter"];
/** In the order of writing: what all Services need lands even if what only some need is refused. */
export const ALL_TABLES: readonly TableName[] = [...USUAL_TABLES, "raw", "mangle"];

/**
 * A network plugin's raw and mangle tables can be huge, so they are read only when we may have chains there.
 * Sets and routing rules are made before those chains and removed after them, which makes them a safe sign.
 */
export function tablesInUse(desired: DesiredState, observed: ObservedState, family: Family): readonly TableName[] {
  const isUsed = (need: SetRole): boolean =>
    desired.hasNeed(family, need) || observed.sets.has(SETS[family][need].name);
  const hasFwmarkSteering =
    observed.markRules.length > 0 || [...observed.sets.keys()].some((set) => !KNOWN_SETS.has(set));
  if (hasFwmarkSteering || isUsed("checkedEarly") || isUsed("sparePort")) return ALL_TABLES;
  return isUsed("senders") ? [...USUAL_TABLES, "raw"] : USUAL_TABLES;
}

/** A table that is unknown is left alone. */
export function planRules(desired: DesiredState, observed: ObservedState, family: Family): OperationOf<"iptables">[] {
  const frontEndRules = desired.frontEndRules(family);
  const isNeeded = (need: SetRole | undefined): boolean => desired.hasNeed(family, need);
  return tablesInUse(desired, observed, family).flatMap((name) => {
    const table = observed.rules.table(family, name);
    if (table === undefined) return [];
    const editor = new TableEditor(family, name, table);
    const known = sharedChains(desired.node, family).filter((chain) => chain.table === name);
    const shared = known.filter(({ need }) => isNeeded(need));
    const own = frontEndRules.filter(({ rule }) => rule.table === name);
    const unordered = new Set([
      ...shared.flatMap((chain) => (chain.rules ? [] : chain.name)),
      ...own.map(({ rule }) => rule.chain),
    ]);

    for (const chain of unordered) if (!table.has(chain)) editor.setChain("add-rules", chain, undefined, []);
    for (const chain of shared) if (chain.rules) planSharedChain(editor, chain.name, chain.rules, isNeeded);
    planFrontEndRules(editor, unordered, own, () => membersByRule(desired, observed, family));
    const wanted = new Set([...shared.map((chain) => chain.name), ...unordered]);
    planJumps(editor, wanted, known);
    const surplus = [...table.keys()].filter((chain) => chain.startsWith(OWN_PREFIX) && !wanted.has(chain));
    for (const chain of surplus) editor.deleteChain(chain);
    return editor.operations;
  });
}

/** A chain that is out of order, or lacks a rule, is written whole. It keeps the surplus rules until their sets are empty. */
function planSharedChain(
  editor: TableEditor,
  chain: string,
  rules: readonly SharedRule[],
  isNeeded: (need: SetRole | undefined) => boolean,
): void {
  const held = editor.table.get(chain);
  const present = new Map(held?.map((rule) => [withoutComments(rule), rule]));
  const isKept = ({ need, bare }: SharedRule): boolean => present.has(bare) || isNeeded(need);
  const kept = rules.filter(isKept);
  const isSound = held?.length === kept.length && [...present.keys()].join() === kept.map(({ bare }) => bare).join();
  if (!isSound) {
    const texts = rules.filter((rule) => rule.eager === true || isKept(rule)).map(({ text }) => text);
    editor.setChain("add-rules", chain, held, texts);
  }
  for (const { need, text, bare, eager } of kept) {
    if (need === undefined || isNeeded(need) || eager) continue;
    const rule = (isSound ? present.get(bare) : undefined) ?? text;
    editor.editRule("delete-rules", "delete-rule", chain, rule, { usedBy: { set: SETS[editor.family][need] } });
  }
}

/** Each is added and deleted by itself, so that it waits for no other front end. */
function planFrontEndRules(
  editor: TableEditor,
  chains: ReadonlySet<string>,
  wanted: ReturnType<DesiredState["frontEndRules"]>,
  findUsers: () => ReadonlyMap<string, RuleUsers>,
): void {
  const byMatches = new Map(wanted.map((each) => [matchKey(each.rule.chain, each.rule.text), each]));
  const missing = new Set(byMatches.values());
  let users: ReadonlyMap<string, RuleUsers> | undefined;
  for (const chain of chains) {
    for (const held of editor.table.get(chain) ?? []) {
      const match = byMatches.get(matchKey(chain, held));
      if (match === undefined) {
        const usedBy = (users ??= findUsers()).get(matchKey(chain, held));
        editor.editRule("delete-rules", "delete-rule", chain, held, { usedBy });
      } else if (match.rule.text !== withoutComments(held)) {
        const { key, service } = match.frontEnd;
        editor.editRule("add-dnat-rules", "delete-rule", chain, held, { service, frontEnd: key });
      } else if (!missing.delete(match)) editor.editRule("delete-rules", "delete-rule", chain, held);
    }
  }
  // Each goes on top of its chain.
  for (const { frontEnd, rule } of [...missing].reverse()) {
    const step = rule.dnat ? "add-dnat-rules" : "add-rules";
    editor.editRule(step, "insert-rule", rule.chain, rule.text, { service: frontEnd.service, frontEnd: frontEnd.key });
  }
}

/** Two rules with the same key take the same packets. */
export function matchKey(chain: string, rule: Rule): string {
  return `${chain} ${splitRule(rule)[0]}`;
}

/** The surplus members that the kernel still holds, by the `matchKey` of each rule that they rely on. */
function membersByRule(desired: DesiredState, observed: ObservedState, family: Family): Map<string, RuleUsers> {
  const users = new Map<string, { set: KnownSet; members: Member[] }>();
  for (const [role, rulesOf] of RULES_OF_MEMBER) {
    const set = SETS[family][role];
    for (const member of observed.membersOf(set)?.entries() ?? []) {
      const id = desired.membersOf(set).has(member) ? undefined : parsePortMember(member);
      for (const { chain, text } of id ? rulesOf(id) : []) {
        const found = users.get(matchKey(chain, text)) ?? { set, members: [] };
        users.set(matchKey(chain, text), found);
        found.members.push(member);
      }
    }
  }
  return users;
}

/** A jump that exists is never moved: other programs place theirs around it. */
function planJumps(editor: TableEditor, wanted: ReadonlySet<string>, known: readonly SharedChain[]): void {
  for (const { table, from, to, text } of JUMPS) {
    if (table !== editor.name || !wanted.has(to)) continue;
    const copies = editor.table.get(from)?.filter((rule) => rule === text).length ?? 0;
    if (copies === 0) editor.editRule("add-rules", "insert-rule", from, text);
    for (let extra = 1; extra < copies; extra++) editor.editRule("delete-rules", "delete-rule", from, text);
  }
  for (const [from, rule] of editor.ourJumps()) {
    const to = targetOf(rule) ?? "";
    if (wanted.has(to)) continue;
    // A chain that this version does not know belongs to fwmark steering.
    const need = known.find(({ name }) => name === to)?.need;
    const usedBy = need === undefined ? "fwmark-routes" : { set: SETS[editor.family][need] };
    editor.editRule("delete-rules", "delete-rule", from, rule, { usedBy });
  }
}
