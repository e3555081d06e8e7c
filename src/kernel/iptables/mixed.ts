// A table of the nft back end in which another program, such as Tailscale, has written nftables rules of its own.
// iptables-save refuses all of such a table. The tools still print its other chains one by one, and netlink has the rest.
import type { Family } from "../../model/address.js";
import { tableWith, type Rule, type Table, type TableName } from "../../model/iptables.js";
import type { RuleWrite } from "../../model/writes.js";
import { describeWrite } from "../describe.js";
import { KernelError } from "../errors.js";
import type { Expression, NftRule } from "../nftables/interface.js";
import type { NetlinkNftables } from "../nftables/netlink.js";
import { isIncompatible, parseListing } from "./text.js";
import { BUILT_IN_CHAINS, emptyTable, isChainName } from "./transaction.js";

type Deletion = Extract<RuleWrite, { kind: "delete-rule" }>;

/** The time that iptables-nft takes grows with the square of the chains that it is asked about. */
const CHAINS_PER_PROCESS = 1000;

export class MixedTables {
  /** The chains that the tools could not print at the last read of each table. */
  private readonly unprintable = new Map<`${Family} ${TableName}`, ReadonlySet<string>>();

  constructor(
    private readonly nftables: Pick<NetlinkNftables, "listChains" | "listRules" | "deleteRule">,
    /** Runs `iptables-restore --noflush`, and returns what it printed. */
    private readonly restore: (family: Family, input: string) => Promise<string>,
  ) {}

  async read(family: Family, name: TableName): Promise<Table> {
    const builtIn = BUILT_IN_CHAINS[name];
    // As in iptables-save, a base chain under another name is no part of the table.
    const chains = (await this.nftables.listChains())
      .filter(({ table }) => table.family === family && table.name === name)
      .filter((chain) => chain.base === undefined || builtIn.includes(chain.name));
    const held = new Map(chains.map((chain): [string, NftRule[]] => [chain.name, []]));
    for (const rule of await this.nftables.listRules({ family, name })) held.get(rule.chain)?.push(rule);

    const promising = [...held].filter(([chain, rules]) => isChainName(chain) && rules.every(looksLikeIptables));
    const printed = await this.print(
      family,
      name,
      promising.map(([chain]) => chain),
    );
    this.unprintable.set(`${family} ${name}`, new Set([...held.keys()].filter((chain) => !printed.has(chain))));
    const table = emptyTable(name);
    for (const [chain, rules] of held) table.set(chain, printed.get(chain) ?? rules.map(outline));
    return tableWith(
      table,
      chains.flatMap((chain) => (chain.base?.policy === "drop" ? chain.name : [])),
    );
  }

  /** iptables-save has printed the table whole. */
  forget(family: Family, name: TableName): void {
    this.unprintable.delete(`${family} ${name}`);
  }

  /** To find a rule, the tools parse those above it. Deleting by position could hit another program's. */
  needsHandle(write: RuleWrite): write is Deletion {
    const chains = this.unprintable.get(`${write.family} ${write.table}`);
    return write.kind === "delete-rule" && chains?.has(write.chain) === true;
  }

  async deleteByHandle(write: Deletion): Promise<void> {
    const table = { family: write.family, name: write.table };
    const rules = await this.nftables.listRules(table);
    const found = rules.find((rule) => rule.chain === write.chain && outline(rule) === write.rule);
    if (found === undefined) throw new KernelError("not-found", describeWrite(write), "there is no such rule");
    await this.nftables.deleteRule(table, found);
  }

  /** What one process cannot print is tried in halves, and a chain that fails alone is left out. */
  private async print(family: Family, name: TableName, chains: readonly string[]): Promise<Table> {
    if (chains.length === 0) return new Map();
    if (chains.length <= CHAINS_PER_PROCESS) {
      const input = [`*${name}`, ...chains.map((chain) => `-S ${chain}`), "COMMIT\n"].join("\n");
      try {
        return parseListing(await this.restore(family, input));
      } catch (error) {
        if (!isIncompatible(error)) throw error;
        if (chains.length === 1) return new Map();
      }
    }
    const middle = chains.length >> 1;
    const first = await this.print(family, name, chains.slice(0, middle));
    return new Map([...first, ...(await this.print(family, name, chains.slice(middle)))]);
  }
}

/** iptables writes its matches, a counter, and then at most a target. */
function looksLikeIptables({ expressions }: NftRule): boolean {
  const last = expressions.at(-1);
  const counter = last?.kind === "target" || last?.kind === "verdict" ? expressions.at(-2) : last;
  return counter?.kind === "other" && counter.name === "counter";
}

/** A plain jump, as ours in the built-in chains are, is spelt as by iptables. Whatever more a rule has becomes its handle. */
function outline({ handle, comment, expressions }: NftRule): Rule {
  const steps = expressions.filter((each) => each.kind !== "other" || each.name !== "counter");
  const target = targetIn(steps.at(-1));
  const quoted = comment !== undefined && /^[\w-]+$/.test(comment) ? comment : JSON.stringify(comment);
  return [
    steps.length > (target === undefined ? 0 : 1) && `-m nftables --handle ${handle}`,
    comment !== undefined && `-m comment --comment ${quoted}`,
    target,
  ]
    .filter(Boolean)
    .join(" ");
}

function targetIn(last: Expression | undefined): string | undefined {
  if (last?.kind === "target") return `-j ${last.name}`;
  if (last?.kind !== "verdict" || last.verdict.code === "continue") return undefined;
  const { verdict } = last;
  return "chain" in verdict
    ? `-${verdict.code === "jump" ? "j" : "g"} ${verdict.chain}`
    : `-j ${verdict.code.toUpperCase()}`;
}
