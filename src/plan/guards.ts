// Whether a front end's firewall and masquerade entries are in the kernel. Until they are, it must gain no traffic.
import type { FrontEnd, Need } from "../desired/front-end.js";
import { captureRule, DISPATCH_CHAIN, NODE_BLOCK_CHAIN, sharedChains } from "../desired/rules.js";
import { nodePortMember, portMember, SETS, type KnownSet } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { withoutComments, type Rule, type TableName } from "../model/iptables.js";
import { sameMarkRule, type ObservedState } from "./observed.js";
import { lacksJump, wouldReopen } from "./ways-in.js";

interface RuleCoverage {
  readonly revisions: readonly [desired: number, observed: number];
  /** What has a rule missing. `undefined` stands for the rules that every front end needs. */
  readonly unmet: ReadonlySet<Need | undefined>;
  /** The same, for rules that are known to be missing from the nat table. */
  readonly unmetInNat: ReadonlySet<Need | undefined>;
  /** The front ends' own rules that are present. */
  readonly ownRules: ReadonlySet<Rule>;
}

export class Guards {
  private readonly coverage = new Map<Family, RuleCoverage>();

  constructor(
    private readonly desired: DesiredState,
    private readonly observed: ObservedState,
  ) {}

  /** Whether all the shared rules that are wanted are in. */
  hasAllRules(family: Family): boolean {
    return this.coverageOf(family).unmet.size === 0;
  }

  /** The same, but for the rules that only our own features need. */
  hasUsualRules(family: Family): boolean {
    return [...this.coverageOf(family).unmet].every((need) => need === "capture" || (need && SETS[family][need].own));
  }

  /** Without these it protects no front end at all. */
  hasBaseRules(family: Family): boolean {
    return !this.coverageOf(family).unmet.has(undefined);
  }

  lacksBalancerMasquerade(family: Family): boolean {
    const { unmetInNat } = this.coverageOf(family);
    return unmetInNat.has(undefined) || unmetInNat.has("loadBalancer");
  }

  protect(frontEnd: FrontEnd): boolean {
    return this.covers(frontEnd, false);
  }

  /** The same, but for what lets its packets in at all: the capture rules, and members that it is shut without. */
  protectOnceOpen(frontEnd: FrontEnd): boolean {
    return this.covers(frontEnd, true);
  }

  /** Whether its in-cluster clients go where they should. */
  hasDetour({ detour, family, virtual }: FrontEnd): boolean {
    if (detour === undefined) return true;
    return (
      this.observed.sets.get(SETS[family].detoured.name)?.members.has(portMember(virtual)) === true &&
      this.coverageOf(family).ownRules.has(withoutComments(detour.dispatch)) &&
      this.observed.table(family, "nat")?.get(detour.chain)?.join() === detour.rules.join()
    );
  }

  /** Whether the kernel may hold a member that nobody wants. */
  isSurplus(set: KnownSet, member: Member): boolean {
    return (
      this.observed.sets.get(set.name)?.members.mayHave(member) === true && !this.desired.membersOf(set).has(member)
    );
  }

  private covers(frontEnd: FrontEnd, onceOpen: boolean): boolean {
    const { unmet, ownRules } = this.coverageOf(frontEnd.family);
    if (unmet.size > 0) {
      const needs = [undefined, ...frontEnd.needs, ...frontEnd.members.map(({ set }) => set.role)];
      if (needs.some((need) => unmet.has(need) && !(onceOpen && need === "capture"))) return false;
    }
    if (frontEnd.nodeBlock !== undefined && !ownRules.has(frontEnd.nodeBlock)) return false;
    for (const { set, member } of frontEnd.members) {
      if (set.exempts || this.observed.sets.get(set.name)?.members.has(member) === true) continue;
      if (!onceOpen || !wouldReopen(set, frontEnd, this.observed)) return false;
    }
    return !this.isWronglyExempt(frontEnd);
  }

  private isWronglyExempt({ kind, family, virtual }: FrontEnd): boolean {
    if (kind === "load-balancer") return this.isSurplus(SETS[family].loadBalancerLocal, portMember(virtual));
    return (
      kind === "node-port" && this.isSurplus(SETS[family][`nodePortLocal${virtual.protocol}`], nodePortMember(virtual))
    );
  }

  private coverageOf(family: Family): RuleCoverage {
    const known = this.coverage.get(family);
    if (known?.revisions[0] === this.desired.rulesRevision && known.revisions[1] === this.observed.rulesRevision)
      return known;
    const coverage = measure(this.desired, this.observed, family);
    this.coverage.set(family, coverage);
    return coverage;
  }
}

function measure(desired: DesiredState, observed: ObservedState, family: Family): RuleCoverage {
  const unmet = new Set<Need | undefined>();
  const unmetInNat = new Set<Need | undefined>();
  const lacks = (need: Need | undefined, table?: TableName): void => {
    if (!desired.hasNeed(family, need)) return;
    unmet.add(need);
    if (table === "nat" && observed.table(family, table)) unmetInNat.add(need);
  };
  for (const chain of sharedChains(desired.node, family)) {
    const table = observed.table(family, chain.table);
    const present = new Set(table?.get(chain.name)?.map(withoutComments));
    if (lacksJump(table, chain.table, chain.name)) lacks(chain.need, chain.table);
    // After a takeover the hairpin rule can be missing. A moment without it beats endpoints that wait for iptables.
    const missing = chain.rules.filter(({ rule, eager }) => eager !== true && !present.has(withoutComments(rule)));
    for (const { need } of missing) lacks(need ?? chain.need, chain.table);
  }
  if (!observed.markRules.some((rule) => sameMarkRule(rule, captureRule(desired.node, family)))) lacks("capture");

  const ownRules = [
    ...(observed.table(family, "filter")?.get(NODE_BLOCK_CHAIN) ?? []),
    ...(observed.table(family, "nat")?.get(DISPATCH_CHAIN) ?? []),
  ];
  return {
    revisions: [desired.rulesRevision, observed.rulesRevision],
    unmet,
    unmetInNat,
    ownRules: new Set(ownRules.map(withoutComments)),
  };
}
