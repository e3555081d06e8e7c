import type { Family } from "../model/address.js";
import type { TableName } from "../model/iptables.js";
import { JUMPS, sharedChains } from "./chains.js";
import type { RuleSpec } from "./rule.js";
import type { DesiredState } from "./state.js";

type Tables = Record<TableName, Map<string, RuleSpec[]>>;

/** By the result of `frontEndRules`, which is replaced whenever any rule of its family changes. */
const known = new WeakMap<object, Tables>();

/** One family's rules as they would stand on a node with no other program's. `explain` asks once for each front end. */
export function desiredTables(desired: DesiredState, family: Family): Tables {
  const frontEndRules = desired.frontEndRules(family);
  const tables = known.get(frontEndRules) ?? tablesOf(desired, family);
  known.set(frontEndRules, tables);
  return tables;
}

function tablesOf(desired: DesiredState, family: Family): Tables {
  const tables: Tables = { raw: new Map(), mangle: new Map(), nat: new Map(), filter: new Map() };
  for (const { table, name, need, rules } of sharedChains(desired.node, family)) {
    if (!desired.hasNeed(family, need)) continue;
    const wanted = rules?.filter((each) => each.prewritten === true || desired.hasNeed(family, each.need)) ?? [];
    tables[table].set(
      name,
      wanted.map(({ spec }) => spec),
    );
  }
  for (const { table, from, to, spec } of JUMPS) {
    if (tables[table].has(to)) tables[table].set(from, [spec, ...(tables[table].get(from) ?? [])]);
  }
  for (const { rule } of desired.frontEndRules(family).values()) {
    const rules = tables[rule.table].get(rule.chain) ?? [];
    tables[rule.table].set(rule.chain, rules);
    rules.push(rule.spec);
  }
  return tables;
}
