import type { Family } from "../model/address.js";
import type { Rule, Table, TableName } from "../model/iptables.js";
import { DISPATCH_CHAIN, JUMPS, NODE_BLOCK_CHAIN, sharedChains } from "./rules.js";
import type { DesiredState } from "./state.js";

/** One family's rules as they would stand on a node with no other program's. */
export function desiredTables(desired: DesiredState, family: Family): Record<TableName, Table> {
  const tables: Record<TableName, Map<string, Rule[]>> = {
    raw: new Map(),
    mangle: new Map(),
    nat: new Map(),
    filter: new Map(),
  };
  for (const { table, name, need, rules } of sharedChains(desired.node, family)) {
    if (!desired.hasNeed(family, need)) continue;
    const wanted = rules.filter((each) => each.eager === true || desired.hasNeed(family, each.need));
    tables[table].set(
      name,
      wanted.map(({ rule }) => rule),
    );
  }
  for (const { table, from, to, rule } of JUMPS) {
    if (tables[table].has(to)) tables[table].set(from, [rule, ...(tables[table].get(from) ?? [])]);
  }
  for (const { nodeBlock, detour } of desired.frontEndsWithRules(family)) {
    if (nodeBlock !== undefined) tables.filter.get(NODE_BLOCK_CHAIN)?.push(nodeBlock);
    if (detour === undefined) continue;
    tables.nat.get(DISPATCH_CHAIN)?.push(detour.dispatch);
    tables.nat.set(detour.chain, [...detour.rules]);
  }
  return tables;
}
