// How a list of rule writes becomes transactions. The real back end and the fake both go by this.
import type { Family } from "../../model/address.js";
import type { Rule, TableName } from "../../model/iptables.js";
import { rulesOf, type RuleWrite } from "../../model/writes.js";
import { describeWrite } from "../describe.js";
import { KernelError } from "../errors.js";

export const BUILT_IN_CHAINS: Readonly<Record<TableName, readonly string[]>> = {
  raw: ["PREROUTING", "OUTPUT"],
  mangle: ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"],
  nat: ["PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"],
  filter: ["INPUT", "FORWARD", "OUTPUT"],
};

/** One family's writes by table, in order of first mention. */
export type Transactions = ReadonlyMap<TableName, readonly RuleWrite[]>;

const CHAIN_NAME = /^\w[\w.:-]{0,27}$/;

export function isChainName(name: string): boolean {
  return CHAIN_NAME.test(name);
}

export function emptyTable(table: TableName): Map<string, readonly Rule[]> {
  return new Map(BUILT_IN_CHAINS[table].map((chain) => [chain, []]));
}

export function replacesChain(write: RuleWrite): boolean {
  return write.kind === "set-chain" || write.kind === "delete-chain";
}

/** Leaves out writes to a chain that a later one replaces. Throws if a write could not stay on its own line. */
export function groupTransactions(writes: readonly RuleWrite[]): Map<Family, Transactions> {
  const families = new Map<Family, Map<TableName, RuleWrite[]>>();
  for (const write of writes) {
    checkWrite(write);
    const tables = families.get(write.family) ?? new Map<TableName, RuleWrite[]>();
    families.set(write.family, tables);
    const group = tables.get(write.table) ?? [];
    tables.set(write.table, group);
    group.push(write);
  }
  for (const tables of families.values()) {
    for (const [table, group] of tables) tables.set(table, withoutSuperseded(group));
  }
  return families;
}

function withoutSuperseded(writes: readonly RuleWrite[]): RuleWrite[] {
  const replacedAt = new Map(writes.flatMap((write, index) => (replacesChain(write) ? [[write.chain, index]] : [])));
  return writes.filter((write, index) => index >= (replacedAt.get(write.chain) ?? 0));
}

function checkWrite(write: RuleWrite): void {
  const refuse = (detail: string): never => {
    throw new KernelError("invalid", describeWrite(write), detail);
  };
  if (!isChainName(write.chain)) refuse("a chain's name is one word of at most 28 characters");
  if (rulesOf(write).some((rule) => /[\n\r\0]/.test(rule))) refuse("a rule may not hold a line break");
  if (write.kind === "delete-chain" && BUILT_IN_CHAINS[write.table].includes(write.chain)) {
    refuse("a built-in chain cannot be deleted");
  }
}
