// How far one family's rules in the kernel match the desired ones. It is worked out again only when either changes.
import {
  DNAT_CHAIN,
  IN_CLUSTER_CHAIN,
  JUMPS,
  NODE_BLOCK_CHAIN,
  sharedChains,
  type RuleGroup,
} from "../desired/chains.js";
import { matchIdOf } from "../desired/front-end-rules.js";
import type { SetRole } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Family } from "../model/address.js";
import { splitRule, withoutComments, type TableName } from "../model/iptables.js";
import type { ObservedState } from "./observed.js";

export interface MissingRule {
  readonly table: TableName;
  readonly chain: string;
  readonly group: RuleGroup | undefined;
  readonly need: SetRole | undefined;
}

export interface Coverage {
  /** The shared rules that are wanted, and that are absent, not jumped to, or in a table that cannot be read. */
  readonly missing: readonly MissingRule[];
  /** The front ends' own rules that are there, by `id`. */
  readonly present: ReadonlySet<string>;
  /** The `matchId` and the target of each DNAT rule that may be there and is not wanted. */
  readonly surplusDnat: ReadonlySet<string>;
}

const measured = new WeakMap<ObservedState, Partial<Record<Family, Coverage & { revisions: readonly number[] }>>>();

export function coverageOf(desired: DesiredState, observed: ObservedState, family: Family): Coverage {
  const known = measured.get(observed)?.[family];
  if (known?.revisions[0] === desired.rulesRevision && known.revisions[1] === observed.rules.revision) return known;
  const revisions = [desired.rulesRevision, observed.rules.revision];
  const coverage = {
    revisions,
    missing: missingRules(desired, observed, family),
    ...frontEndRules(desired, observed, family),
  };
  measured.set(observed, { ...measured.get(observed), [family]: coverage });
  return coverage;
}

function missingRules(desired: DesiredState, observed: ObservedState, family: Family): MissingRule[] {
  return sharedChains(desired.node, family).flatMap(({ table, name: chain, need: chainNeed, rules = [] }) => {
    const held = observed.rules.table(family, table);
    const isReached = JUMPS.every(
      ({ to, from, text, ...jump }) => jump.table !== table || to !== chain || held?.get(from)?.includes(text),
    );
    const present = new Set(isReached && rules.length > 0 ? held?.get(chain)?.map(withoutComments) : []);
    return rules
      .filter(({ bare, prewritten }) => prewritten !== true && !present.has(bare))
      .map(({ group, need }) => ({ table, chain, group, need: need ?? chainNeed }))
      .filter(({ need }) => desired.hasNeed(family, need));
  });
}

function frontEndRules(desired: DesiredState, observed: ObservedState, family: Family): Omit<Coverage, "missing"> {
  const isDnat = (chain: string): boolean => chain === IN_CLUSTER_CHAIN || chain.startsWith(DNAT_CHAIN);
  const present = new Set<string>();
  for (const table of ["nat", "filter"] as const) {
    for (const [chain, rules] of observed.rules.table(family, table) ?? []) {
      if (isDnat(chain) || chain === NODE_BLOCK_CHAIN)
        for (const rule of rules) present.add(`${chain} ${withoutComments(rule)}`);
    }
  }
  const wanted = desired.frontEndRules(family);
  const surplusDnat = new Set<string>();
  for (const [chain, rules] of observed.rules.possible(family, "nat")) {
    for (const rule of isDnat(chain) ? rules : []) {
      if (!wanted.has(`${chain} ${withoutComments(rule)}`))
        surplusDnat.add(matchIdOf(chain, rule)).add(splitRule(rule)[1]);
    }
  }
  return { present, surplusDnat };
}
