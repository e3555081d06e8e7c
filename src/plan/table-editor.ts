import { JUMPS } from "../desired/chains.js";
import type { Family } from "../model/address.js";
import type { Rule, Table, TableName } from "../model/iptables.js";
import type { OperationOf, Step } from "./operation.js";

type RuleOperation = OperationOf<"iptables">;
type Details = Partial<Pick<RuleOperation, "service" | "frontEnd" | "usedBy">>;

/** How every version's jumps to chains of our own begin. */
const OWN_JUMP = '-m comment --comment "ipvs-proxy ';

/** Collects the operations on one table. */
export class TableEditor {
  readonly operations: RuleOperation[] = [];
  private readonly place;

  constructor(
    readonly family: Family,
    readonly name: TableName,
    readonly table: Table,
  ) {
    this.place = { facility: "iptables", service: undefined, family, table: name } as const;
  }

  /** Our rules in the built-in chains. */
  ourJumps(): [chain: string, rule: Rule][] {
    const isOurs = (chain: string, rule: Rule): boolean =>
      rule.startsWith(OWN_JUMP) ||
      JUMPS.some((jump) => jump.table === this.name && jump.from === chain && jump.text === rule);
    return ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"].flatMap((chain) =>
      (this.table.get(chain) ?? []).flatMap((rule): [string, Rule][] => (isOurs(chain, rule) ? [[chain, rule]] : [])),
    );
  }

  setChain(step: Step, chain: string, from: readonly Rule[] | undefined, rules: readonly Rule[]): void {
    this.operations.push({ kind: "set-chain", ...this.place, step, chain, from, rules });
  }

  deleteChain(chain: string): void {
    this.operations.push({
      kind: "delete-chain",
      ...this.place,
      step: "delete-rules",
      chain,
      from: this.table.get(chain),
    });
  }

  editRule(step: Step, kind: "insert-rule" | "delete-rule", chain: string, rule: Rule, details: Details = {}): void {
    this.operations.push({ kind, ...this.place, step, chain, rule, ...details });
  }
}
