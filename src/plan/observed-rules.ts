// What we believe iptables holds. Writes run beside the passes, so a rule that is being written may or may not be there.
import type { Family } from "../model/address.js";
import { tableWith, type Rule, type Table, type TableName } from "../model/iptables.js";
import { rulesOf, type RuleWrite } from "../model/writes.js";

interface ObservedTable {
  readonly chains: Map<string, Rule[]>;
  doubtful: [chain: string, rules: readonly Rule[]][];
}

export class ObservedRules {
  /** Goes up with every change. */
  revision = 0;
  /** The families that have the table of kube-proxy's nftables mode. */
  nftablesMode: readonly Family[] = [];
  private readonly tables = new Map<`${Family} ${TableName}`, ObservedTable>();

  /** The rules that are certainly there. A table that has never been read is unknown. */
  table(family: Family, name: TableName): Table | undefined {
    return this.tables.get(`${family} ${name}`)?.chains;
  }

  /** The chains and rules that may be there. A chain can come more than once. */
  possible(family: Family, name: TableName): (readonly [chain: string, rules: readonly Rule[]])[] {
    const table = this.tables.get(`${family} ${name}`);
    return table ? [...table.chains, ...table.doubtful] : [];
  }

  replace(family: Family, name: TableName, table: Table): void {
    const chains = new Map(Array.from(table, ([chain, rules]) => [chain, [...rules]]));
    this.tables.set(`${family} ${name}`, { chains: tableWith(chains, table.dropping), doubtful: [] });
    this.revision++;
  }

  /** Call before the writes are sent. The doubt lasts until they are acknowledged, or the table is read again. */
  begin(writes: readonly RuleWrite[]): void {
    this.edit(writes, ({ chains, doubtful }, write) => {
      const held = chains.get(write.chain) ?? [];
      doubtful.push([write.chain, write.kind === "delete-chain" ? held : rulesOf(write)]);
      if (write.kind === "delete-chain") chains.delete(write.chain);
      if (write.kind === "delete-rule" && held.includes(write.rule)) held.splice(held.indexOf(write.rule), 1);
    });
  }

  acknowledge(writes: readonly RuleWrite[]): void {
    this.edit(writes, (table, write) => {
      table.doubtful = [];
      if (write.kind === "set-chain") table.chains.set(write.chain, [...write.rules]);
      if (write.kind === "insert-rule") table.chains.get(write.chain)?.unshift(write.rule);
    });
  }

  private edit(writes: readonly RuleWrite[], change: (table: ObservedTable, write: RuleWrite) => void): void {
    for (const write of writes) {
      const table = this.tables.get(`${write.family} ${write.table}`);
      if (table) change(table, write);
    }
    this.revision++;
  }
}
