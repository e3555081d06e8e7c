// The text that iptables-save prints and iptables-restore reads.
import { tableWith, type Rule, type Table, type TableName } from "../../model/iptables.js";
import type { RuleWrite } from "../../model/writes.js";
import { InputError } from "../../support/errors.js";
import { KernelError } from "../errors.js";
import { forEachLine, joinLines } from "../text.js";
import { BUILT_IN_CHAINS, emptyTable, replacesChain, type Transactions } from "./transaction.js";

/** A table is `incompatible` when it holds nftables rules that `iptables-save` cannot print. */
export type SavedTables = ReadonlyMap<string, Table | "incompatible">;

export class IncompatibleTableError extends KernelError {
  constructor(operation: string) {
    const advice = "`ipvs-proxy snapshot` can save such a table";
    super("failed", operation, `the table is incompatible: iptables-save cannot print its nftables rules; ${advice}`);
  }
}

/** Whether a tool has failed on a rule that was written straight to nftables. */
export function isIncompatible(error: unknown): boolean {
  return error instanceof KernelError && /is incompatible|Parsing nftables rule failed/.test(error.message);
}

const INCOMPATIBLE = /^# Table [`'](\w+)' is incompatible/;
const CHAIN = /^:(\S+) (\S+)(?: \[\d+:\d+\])?$/;
const RULE = /^(?:\[\d+:\d+\] )?-A (\S+) ?/;

/** Throws an `InputError` on any line that it does not know, and on a table that was cut short. */
export function parseIptablesSave(text: string, source: string): SavedTables {
  const tables = new Map<string, Table | "incompatible">();
  let open: { readonly name: string; readonly chains: Map<string, Rule[]>; readonly dropping: string[] } | undefined;
  forEachLine(text, source, (line, expected) => {
    if (line.startsWith("#")) {
      const name = INCOMPATIBLE.exec(line)?.[1];
      if (name !== undefined) tables.set(name, "incompatible");
    } else if (open === undefined) {
      open = {
        name: /^\*(\w+)$/.exec(line)?.[1] ?? expected("a table, such as *nat"),
        chains: new Map(),
        dropping: [],
      };
    } else if (line === "COMMIT") {
      if (tables.get(open.name) !== "incompatible") tables.set(open.name, tableWith(open.chains, open.dropping));
      open = undefined;
    } else if (line.startsWith(":")) {
      const [, chain = "", policy] = CHAIN.exec(line) ?? expected("a chain, such as :INPUT ACCEPT [0:0]");
      open.chains.set(chain, []);
      if (policy === "DROP") open.dropping.push(chain);
    } else {
      const [head, chain = ""] = RULE.exec(line) ?? expected("a chain, a rule (-A CHAIN ...) or COMMIT");
      const rules = open.chains.get(chain) ?? expected("a rule of a chain that is declared above");
      rules.push(line.slice(head.length));
    }
  });
  if (open !== undefined) throw new InputError(`${source}: the table *${open.name} is cut short: expected COMMIT`);
  return tables;
}

/** The chains that `-S` has printed. */
export function parseListing(text: string): Table {
  const chains = new Map<string, Rule[]>();
  for (const line of text.split("\n")) {
    const [head = "", verb, chain = ""] = /^-([NPA]) (\S+) ?/.exec(line) ?? [];
    if (verb === "A") chains.get(chain)?.push(line.slice(head.length));
    else if (verb !== undefined) chains.set(chain, []);
  }
  return chains;
}

/** A table that was not printed has never been used. One that could not be printed is unknown, so this throws. */
export function tableOf(saved: SavedTables, table: TableName, operation: string): Table {
  const chains = saved.get(table);
  if (chains === "incompatible") throw new IncompatibleTableError(operation);
  return tableWith(new Map([...emptyTable(table), ...(chains ?? [])]), chains?.dropping);
}

/** A policy other than DROP prints as `-`. */
export function formatIptablesSave(tables: SavedTables): string {
  return joinLines(
    [...tables].flatMap(([name, chains]) => {
      if (chains === "incompatible") return [`# Table '${name}' is incompatible`];
      const rules = [...chains].flatMap(([chain, list]) => appends(chain, list));
      const declare = (chain: string): string => declaration(chain, chains.dropping?.includes(chain) ? "DROP" : "-");
      return [`*${name}`, ...Array.from(chains.keys(), declare), ...rules, "COMMIT"];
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

function declaration(chain: string, policy = "-"): string {
  return `:${chain} ${policy} [0:0]`;
}

function appends(chain: string, rules: readonly Rule[]): string[] {
  return rules.map((rule) => `-A ${chain} ${rule}`.trimEnd());
}
