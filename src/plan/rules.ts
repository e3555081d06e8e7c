// Plans one family's iptables rules. What is missing is added early; what is surplus goes only after its traffic has.
import { DETOUR_CHAIN_PREFIX } from "../desired/detour.js";
import type { FrontEnd, Need } from "../desired/front-end.js";
import {
  CAPTURE_CHAIN,
  DISPATCH_CHAIN,
  JUMPS,
  NODE_BLOCK_CHAIN,
  sharedChains,
  type SharedChain,
} from "../desired/rules.js";
import { OWN_PREFIX, SETS } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Family } from "../model/address.js";
import { withoutComments, type Rule, type Table, type TableName } from "../model/iptables.js";
import type { ServiceKey } from "../model/objects.js";
import { areDetoursCutOff, isCaptureDown } from "./ways-in.js";
import type { ObservedState } from "./observed.js";
import type { RuleOperation, Step } from "./operation.js";

export const USUAL_TABLES: readonly TableName[] = ["nat", "filter"];
/** In the usual order of writing: what all Services need lands even if what only some need is refused. */
export const ALL_TABLES: readonly TableName[] = [...USUAL_TABLES, "raw", "mangle"];

/**
 * A network plugin's raw and mangle tables can be huge, so they are read only when we may have chains there.
 * The sets are made before those chains, and they and the mark rule are removed after them: a safe sign.
 */
export function tablesInUse(
  desired: DesiredState | undefined,
  observed: ObservedState,
  family: Family,
): readonly TableName[] {
  const early =
    desired?.hasNeed(family, "capture") === true ||
    desired?.hasNeed(family, "checkedEarly") === true ||
    observed.markRules.some((rule) => rule.family === family) ||
    observed.sets.has(SETS[family].checkedEarly.name) ||
    observed.sets.has(SETS[family].refusing.name);
  return early ? ALL_TABLES : USUAL_TABLES;
}

/** A table that is unknown is left alone. */
export function planRules(desired: DesiredState, observed: ObservedState, family: Family): RuleOperation[] {
  const chains = sharedChains(desired.node, family);
  const frontEnds = desired.frontEndsWithRules(family);
  const stepOf = ({ table, name }: SharedChain): Step =>
    table === "raw" && name === CAPTURE_CHAIN && isCaptureDown(observed, family) ? "expose" : "rules";
  return writingOrder(desired, observed, family).flatMap((name) => {
    const table = observed.table(family, name);
    if (table === undefined) return [];
    const editor = new TableEditor(family, name, table);
    const isNeeded = (need: Need | undefined): boolean => desired.hasNeed(family, need);
    const wanted = chains.filter((chain) => chain.table === name && isNeeded(chain.need));

    for (const chain of wanted) {
      if (chain.name === NODE_BLOCK_CHAIN) planNodeBlocks(editor, frontEnds);
      else if (chain.name === DISPATCH_CHAIN) planDetours(editor, frontEnds);
      else planSharedChain(editor, chain, stepOf(chain), isNeeded);
    }
    const names = new Map(wanted.map((chain) => [chain.name, stepOf(chain)]));
    planJumps(editor, names);
    // While there are detours, their chains come and go with the rules that dispatch to them.
    const isSurplus = (chain: string): boolean =>
      chain.startsWith(OWN_PREFIX) &&
      !names.has(chain) &&
      !(names.has(DISPATCH_CHAIN) && chain.startsWith(DETOUR_CHAIN_PREFIX));
    editor.deleteChains("prune", [...table.keys()].filter(isSurplus));
    return editor.operations;
  });
}

/** Only the raw table checks a detour's source ranges, so it is mended before what would revive one. */
function writingOrder(desired: DesiredState, observed: ObservedState, family: Family): readonly TableName[] {
  return desired.hasNeed(family, "checkedEarly") && areDetoursCutOff(observed, family)
    ? ["raw", ...ALL_TABLES.filter((name) => name !== "raw")]
    : tablesInUse(desired, observed, family);
}

function planSharedChain(
  editor: TableEditor,
  chain: SharedChain,
  step: Step,
  isNeeded: (need: Need | undefined) => boolean,
): void {
  const held = editor.table.get(chain.name);
  const present = new Set(held?.map(withoutComments));
  const pick = (keep: (rule: SharedChain["rules"][number]) => boolean): Rule[] =>
    chain.rules.filter((each) => isNeeded(each.need) || keep(each)).map(({ rule }) => rule);
  const isPresent = ({ rule }: { rule: Rule }): boolean => present.has(withoutComments(rule));

  const sound = held !== undefined && sameRules(held, pick(isPresent));
  const interim = sound ? held : pick((each) => each.eager === true || isPresent(each));
  if (!sound) editor.setChain(step, chain.name, held, interim);
  const final = pick((each) => each.eager === true && (!sound || isPresent(each)));
  if (!sameRules(interim, final)) editor.setChain("prune", chain.name, interim, final);
}

/** kube-proxy writes these in a different order each time, so order must not count. */
function planNodeBlocks(editor: TableEditor, frontEnds: readonly FrontEnd[]): void {
  const held = editor.table.get(NODE_BLOCK_CHAIN);
  const present = new Set(held?.map(withoutComments));
  const final = frontEnds.flatMap(({ nodeBlock }) => nodeBlock ?? []);
  const missing = final.filter((rule) => !present.has(rule));
  const interim = [...missing, ...(held ?? [])];
  if (held === undefined || missing.length > 0) editor.setChain("rules", NODE_BLOCK_CHAIN, held, interim);
  if (interim.length !== final.length) editor.setChain("prune", NODE_BLOCK_CHAIN, interim, final);
}

/** These are a step of their own, so that a kernel without their matches does not hold up the shared rules. */
function planDetours(editor: TableEditor, frontEnds: readonly FrontEnd[]): void {
  const held = editor.table.get(DISPATCH_CHAIN);
  if (held === undefined) editor.setChain("rules", DISPATCH_CHAIN, held, []);
  const dispatch: Rule[] = [];
  const chains = new Set<string>();
  for (const { detour, service } of frontEnds) {
    if (detour === undefined) continue;
    dispatch.push(detour.dispatch);
    if (chains.has(detour.chain)) continue;
    chains.add(detour.chain);
    const from = editor.table.get(detour.chain);
    if (!from || !sameRules(from, detour.rules)) editor.setChain("detours", detour.chain, from, detour.rules, service);
  }
  if (!sameRules(held ?? [], dispatch)) editor.setChain("detours", DISPATCH_CHAIN, held ?? [], dispatch);
  const surplus = [...editor.table.keys()].filter((name) => name.startsWith(DETOUR_CHAIN_PREFIX) && !chains.has(name));
  editor.deleteChains("detours", surplus);
}

/** A jump that exists is never moved: other programs place theirs around it. */
function planJumps(editor: TableEditor, wantedChains: ReadonlyMap<string, Step>): void {
  for (const { table, from, to, rule } of JUMPS) {
    if (table !== editor.name) continue;
    const copies = editor.table.get(from)?.filter((each) => each === rule).length ?? 0;
    const step = wantedChains.get(to);
    const wanted = step ? 1 : 0;
    if (step && copies === 0) editor.editRule(step, "insert-rule", from, rule);
    for (let extra = wanted; extra < copies; extra++) editor.editRule("prune", "delete-rule", from, rule);
  }
}

function sameRules(a: readonly Rule[], b: readonly Rule[]): boolean {
  return (
    a.length === b.length &&
    a.every((rule, index) => rule === b[index] || withoutComments(rule) === withoutComments(b[index] ?? ""))
  );
}

/** Collects the operations on one table. */
export class TableEditor {
  readonly operations: RuleOperation[] = [];

  constructor(
    private readonly family: Family,
    readonly name: TableName,
    readonly table: Table,
  ) {}

  setChain(
    step: Step,
    chain: string,
    from: readonly Rule[] | undefined,
    rules: readonly Rule[],
    service?: ServiceKey,
  ): void {
    this.operations.push({ kind: "set-chain", ...this.place(step, chain), service, from, rules });
  }

  deleteChains(step: Step, chains: readonly string[]): void {
    for (const chain of chains) {
      this.operations.push({ kind: "delete-chain", ...this.place(step, chain), from: this.table.get(chain) });
    }
  }

  editRule(step: Step, kind: "insert-rule" | "delete-rule", chain: string, rule: Rule): void {
    this.operations.push({ kind, ...this.place(step, chain), rule });
  }

  private place(step: Step, chain: string): Pick<RuleOperation, "step" | "service" | "family" | "table" | "chain"> {
    return { step, service: undefined, family: this.family, table: this.name, chain };
  }
}
