// The text that iptables-save prints and iptables-restore reads.
import type { Rule, Table, TableName } from "../../model/iptables.js";
import type { RuleWrite } from "../../model/writes.js";
import { InputError } from "../../support/errors.js";
import { KernelError } from "../errors.js";
import { forEachLine, joinLines } from "../text.js";
import { BUILT_IN_CHAINS, emptyTable, replacesChain, type Transactions } from "./transaction.js";

/** A table is `incompatible` when it holds nftables rules that `iptables-save` cannot print. */
export type SavedTables = ReadonlyMap<string, Table | "incompatible">;

export class IncompatibleTableError extends KernelError {
  constructor(operation: string) {
    const advice = "use the host's version of iptables";
    super("failed", operation, `the table is incompatible: iptables-save cannot print its nftables rules; ${advice}`);
  }
}

const INCOMPATIBLE = /^# Table [`'](\w+)' is incompatible/;
const CHAIN = /^:(\S+) \S+(?: \[\d+:\d+\])?$/;
const RULE = /^(?:\[\d+:\d+\] )?-A (\S+) ?/;

/** Throws an `InputError` on any line that it does not know, and on a table that was cut short. */
export function parseIptablesSave(text: string, source: string): SavedTables {
  const tables = new Map<string, Table | "incompatible">();
  let open: { readonly name: string; readonly chains: Map<string, Rule[]> } | undefined;
  forEachLine(text, source, (line, expected) => {
    if (line.startsWith("#")) {
      const name = INCOMPATIBLE.exec(line)?.[1];
      if (name !== undefined) tables.set(name, "incompatible");
    } else if (open === undefined) {
      open = { name: /^\*(\w+)$/.exec(line)?.[1] ?? expected("a table, such as *nat"), chains: new Map() };
    } else if (line === "COMMIT") {
      if (tables.get(open.name) !== "incompatible") tables.set(open.name, open.chains);
      open = undefined;
    } else if (line.startsWith(":")) {
      open.chains.set(CHAIN.exec(line)?.[1] ?? expected("a chain, such as :INPUT ACCEPT [0:0]"), []);
    } else {
      const [head, chain = ""] = RULE.exec(line) ?? expected("a chain, a rule (-A CHAIN ...) or COMMIT");
      const rules = open.chains.get(chain) ?? expected("a rule of a chain that is declared above");
      rules.push(line.slice(head.length));
    }
  });
  if (open !== undefined) throw new InputError(`${source}: the table *${open.name} is cut short: expected COMMIT`);
  return tables;
}

/** A table that was not printed has never been used. One that could not be printed is unknown, so this throws. */
export function tableOf(saved: SavedTables, table: TableName, operation: string): Table {
  const chains = saved.get(table) ?? [];
  if (chains === "incompatible") throw new IncompatibleTableError(operation);
  return new Map([...emptyTable(table), ...chains]);
}

/** Policies are not part of a `Table`, so they print as `-`, which leaves them as they are on restoring. */
export function formatIptablesSave(tables: SavedTables): string {
  return joinLines(
    [...tables].flatMap(([name, chains]) => {
      if (chains === "incompatible") return [`# Table '${name}' is incompatible`];
      const rules = [...chains].flatMap(([chain, list]) => appends(chain, list));
      return [`*${name}`, ...Array.from(chains.keys(), declaration), ...rules, "COMMIT"];
    }),
  );
}

/**
 * Input for `iptables-restore --noflush`. Declaring a chain creates or empties it, so declarations come first, and
 * deleting an absent chain succeeds. Deletions come last, when no rule jumps to the chain any longer.
 */
export function formatRestore(transactions: Transactions): string {
  return joinLines(
    [...transactions].flatMap(([table, writes]) => [
      `*${table}`,
      ...writes
        .filter(replacesChain)
        .map(({ chain }) => (BUILT_IN_CHAINS[table].includes(chain) ? `-F ${chain}` : declaration(chain))),
      ...writes.flatMap(edits),
      ...writes.filter((write) => write.kind === "delete-chain").map(({ chain }) => `-X ${chain}`),
      "COMMIT",
    ]),
  );
}

function edits(write: RuleWrite): string[] {
  switch (write.kind) {
    case "set-chain":
      return appends(write.chain, write.rules);
    case "insert-rule":
      return [`-I ${write.chain} ${write.rule}`];
    case "delete-rule":
      return [`-D ${write.chain} ${write.rule}`];
    case "delete-chain":
      return [];
  }
}

function declaration(chain: string): string {
  return `:${chain} - [0:0]`;
}

function appends(chain: string, rules: readonly Rule[]): string[] {
  return rules.map((rule) => `-A ${chain} ${rule}`.trimEnd());
}
