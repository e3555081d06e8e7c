// Everything that a node should hold, kept up to date one Service at a time.
import { familyOf, type Address, type Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { VirtualKey } from "../model/ipvs.js";
import { asksForDirectReturn, type ClusterView, type ServiceKey } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import { Claims } from "./claims.js";
import { byPrecedence, conflictWarning, isFrontEnd, type Claim } from "./conflicts.js";
import type { FrontEndRule } from "./front-end-rules.js";
import type { FrontEnd } from "./front-end.js";
import { nodeFacts, type HostFacts, type NodeFacts } from "./node.js";
import { NO_OVERRIDES } from "./overrides.js";
import { Scope } from "./scope.js";
import { desiredService, type DesiredService } from "./service.js";
import { SETS, type KnownSet, type SetRole } from "./sets.js";
import { abridged, type ServiceWarning } from "./warnings.js";

/** What a node should hold, from scratch. It does no I/O, reads no clock and ignores the order of its input. */
export function desiredState(
  cluster: ClusterView,
  host: HostFacts,
  settings: ProxySettings,
  overrides = NO_OVERRIDES,
): DesiredState {
  const state = new DesiredState(nodeFacts(cluster, host, settings), overrides);
  const scope = new Scope();
  state.setNode(state.node, scope);
  for (const key of cluster.serviceKeys()) state.update(key, cluster, scope);
  return state;
}

export interface KeyedRule {
  readonly key: VirtualKey;
  readonly rule: FrontEndRule;
}

export class DesiredState {
  /** The addresses of front ends, by their `Delivery`. */
  readonly bound = new Claims();
  readonly routed = new Claims();
  readonly dnat = new Claims();
  /** The virtual servers that DNAT rules lead to, each claimed by the front ends that have such a rule. */
  readonly dnatTargets = new Claims();
  /** Goes up whenever the rules may have changed. */
  rulesRevision = 0;

  private readonly byService = new Map<ServiceKey, DesiredService>();
  /** The best claim on each address and port, which alone is served; and any others, best first. */
  private readonly winners = new Map<VirtualKey, Claim>();
  private readonly losers = new Map<VirtualKey, readonly Claim[]>();
  private readonly precedence = byPrecedence((key) => this.byService.get(key)?.service.createdAt);
  private readonly withRules = new Set<VirtualKey>();
  private readonly rulesById: Partial<Record<Family, ReadonlyMap<string, KeyedRule> | undefined>> = {};
  private readonly members = new Map<KnownSet, Claims>();
  private readonly needs = { IPv4: new Claims<SetRole>(), IPv6: new Claims<SetRole>() };

  /** Whoever changes `overrides` must update the Services that the change bears on. */
  constructor(
    private facts: NodeFacts,
    readonly overrides = NO_OVERRIDES,
  ) {}

  get node(): NodeFacts {
    return this.facts;
  }

  get nodePortAddresses(): readonly Address[] {
    return this.facts.nodePortAddresses;
  }

  get services(): ReadonlyMap<ServiceKey, DesiredService> {
    return this.byService;
  }

  *virtualKeys(): Iterable<VirtualKey> {
    for (const [key, claim] of this.winners) if (isFrontEnd(claim)) yield key;
  }

  frontEnd(key: VirtualKey): FrontEnd | undefined {
    const best = this.winners.get(key);
    return best && isFrontEnd(best) ? best : undefined;
  }

  /** By `id`, sorted by front end. A rule that several share comes with the first of them. */
  frontEndRules(family: Family): ReadonlyMap<string, KeyedRule> {
    const known = this.rulesById[family];
    if (known) return known;
    const byId = new Map<string, KeyedRule>();
    for (const key of [...this.withRules].sort()) {
      const frontEnd = this.frontEnd(key);
      for (const rule of frontEnd?.family === family ? frontEnd.rules : [])
        if (!byId.has(rule.id)) byId.set(rule.id, { key, rule });
    }
    return (this.rulesById[family] = byId);
  }

  /** The front ends that are served and hold a claim on this thing. */
  frontEndsOf(claims: Claims, thing: string): FrontEnd[] {
    const frontEnds: FrontEnd[] = [];
    for (const key of claims.ownersOf(thing)) {
      const frontEnd = this.frontEnd(key);
      if (frontEnd) frontEnds.push(frontEnd);
    }
    return frontEnds;
  }

  /** Those on an address that is not the host's. */
  frontEndsAt(address: Address): FrontEnd[] {
    const bound = this.frontEndsOf(this.bound, address);
    if (!this.routed.has(address) && !this.dnat.has(address)) return bound;
    return bound.concat(this.frontEndsOf(this.routed, address), this.frontEndsOf(this.dnat, address));
  }

  makesLocal(address: Address): boolean {
    return this.bound.has(address) || this.routed.has(address);
  }

  ownerOf(key: VirtualKey): ServiceKey | undefined {
    return this.frontEnd(key)?.service;
  }

  /** The first by name of the Services that want a shared thing. */
  firstOwner(claims: Claims, thing: Member): ServiceKey | undefined {
    let first: ServiceKey | undefined;
    for (const key of claims.ownersOf(thing)) {
      const service = this.ownerOf(key);
      if (first === undefined || (service !== undefined && service < first)) first = service;
    }
    return first;
  }

  membersOf(set: KnownSet): Claims {
    let claims = this.members.get(set);
    if (claims === undefined) this.members.set(set, (claims = new Claims()));
    return claims;
  }

  /** Whether the rules for a set are wanted. Those for no set always are. */
  hasNeed(family: Family, need: SetRole | undefined): boolean {
    if (need === "nodes") return this.facts.tunnels.includes(family);
    return need === undefined || this.needs[family].has(need) || this.membersOf(SETS[family][need]).size > 0;
  }

  warningsOf(key: ServiceKey): readonly ServiceWarning[] {
    const desired = this.byService.get(key);
    if (this.losers.size === 0) return desired?.warnings ?? [];
    const contested = claimsOf(desired).filter((each) => this.losers.has(each.key));
    const conflicts = contested.flatMap((each) => conflictWarning(each, this.claimsOn(each.key)) ?? []);
    return (desired?.warnings ?? []).concat(abridged(conflicts));
  }

  /** Per family and policy, the Services under a Local policy that have endpoints, but none here. */
  withoutLocalEndpoints(): Record<Family, Record<"internal" | "external", number>> {
    const counts = { IPv4: { internal: 0, external: 0 }, IPv6: { internal: 0, external: 0 } };
    for (const { service, frontEnds } of this.byService.values()) {
      if (service.internalPolicy !== "Local" && service.externalPolicy !== "Local") continue;
      const counted = new Set<string>();
      for (const { kind, family, candidates, reach, reals } of frontEnds) {
        if (kind === "spare-port") continue;
        const side = kind === "cluster-ip" ? "internal" : "external";
        const policy = side === "internal" ? service.internalPolicy : service.externalPolicy;
        const servedHere = reach === "local" && reals.length > 0;
        if (policy !== "Local" || servedHere || candidates.length === 0 || counted.has(family + side)) continue;
        counted.add(family + side);
        counts[family][side]++;
      }
    }
    return counts;
  }

  /** Returns the Services that must be updated for the new facts. */
  setNode(facts: NodeFacts, changes: Scope): "all" | ServiceKey[] {
    const before = this.facts;
    const hops = [...before.nextHops, ...facts.nextHops].filter(
      (hop) => before.nextHops.has(hop) !== facts.nextHops.has(hop),
    );
    const isSame = JSON.stringify(facts) === JSON.stringify(before);
    const hasSameNodes = [...facts.labelledNodes].join() === [...before.labelledNodes].join();
    if (!isSame || !hasSameNodes || hops.length > 0) this.facts = facts;
    this.claimNodes(changes);
    // Next hops come and go with every node of the cluster, and hardly ever are a Service's address.
    if (isSame && !this.namesAny(new Set(hops)))
      return hasSameNodes
        ? []
        : [...this.byService].flatMap(([key, { service }]) => (asksForDirectReturn(service) ? key : []));
    for (const family of facts.families) this.rulesChanged(family, changes);
    return "all";
  }

  /** Recomputes one Service and marks what that changed. Returns the other Services that share a front end with it. */
  update(key: ServiceKey, cluster: ClusterView, changes: Scope): ServiceKey[] {
    const service = cluster.service(key);
    const before = claimsOf(this.byService.get(key));
    const desired = service && desiredService(service, cluster.slices(key), this.facts, this.overrides, key);
    if (desired === undefined) this.byService.delete(key);
    else this.byService.set(key, desired);

    // New claims go in before old ones come out, so that what both want is never seen to change.
    const conflicting: ServiceKey[] = [];
    for (const claim of claimsOf(desired)) this.reclaim(claim.key, key, claim, changes, conflicting);
    for (const claim of before) {
      if (this.claimsOn(claim.key).includes(claim)) this.reclaim(claim.key, key, undefined, changes, conflicting);
    }
    return conflicting;
  }

  private claimsOn(key: VirtualKey): Claim[] {
    const winner = this.winners.get(key);
    return winner ? [winner, ...(this.losers.get(key) ?? [])] : [];
  }

  /** No front end has a claim on these members, so both their coming and their going are marked here. */
  private claimNodes(changes: Scope): void {
    const { families, tunnels, labelledNodes } = this.facts;
    const addresses = [...labelledNodes.values()].flat();
    for (const family of families) {
      const set = SETS[family].nodes;
      const claims = this.membersOf(set);
      const wanted = new Set(tunnels.includes(family) ? addresses.filter((each) => familyOf(each) === family) : []);
      for (const address of new Set([...claims.things(), ...wanted])) {
        if (claims.has(address) === wanted.has(address)) continue;
        claims[wanted.has(address) ? "acquire" : "release"](address, "");
        changes.addMember(set, address);
      }
    }
  }

  private namesAny(addresses: ReadonlySet<Address>): boolean {
    if (addresses.size === 0) return false;
    const isOne = (address: Address): boolean => addresses.has(address);
    for (const { service } of this.byService.values()) {
      const { clusterIps, externalIps, ingress } = service;
      if (clusterIps.some(isOne) || externalIps.some(isOne) || ingress.some(({ address }) => isOne(address)))
        return true;
    }
    return false;
  }

  private reclaim(
    key: VirtualKey,
    service: ServiceKey,
    claim: Claim | undefined,
    changes: Scope,
    conflicting: ServiceKey[],
  ): void {
    const previous = this.frontEnd(key);
    const claims = this.claimsOn(key).filter((other) => other.service !== service);
    for (const other of claims) conflicting.push(other.service);
    if (claim && claims.push(claim) > 1) claims.sort(this.precedence);
    const best = claims.shift();
    if (best) this.winners.set(key, best);
    else this.winners.delete(key);
    if (claims.length > 0) this.losers.set(key, claims);
    else this.losers.delete(key);
    const winner = this.frontEnd(key);
    if (winner === previous) return;

    changes.addVirtual(key, (winner ?? previous)?.service);
    if (winner) this.account(winner, "acquire", changes);
    if (previous) this.account(previous, "release", changes);
    if (winner && winner.rules.length > 0) this.withRules.add(key);
    else this.withRules.delete(key);
    const family = (winner ?? previous)?.family;
    if (family && ownRules(winner) !== ownRules(previous)) this.rulesChanged(family, changes);
  }

  /** Only what is released is marked. The planner finds the rest from the front end that wants it. */
  private account(frontEnd: FrontEnd, action: "acquire" | "release", changes: Scope): void {
    const { key, service, family, delivery, virtual } = frontEnd;
    const firstOrLast = action === "acquire" ? 1 : 0;
    for (const { set, member } of frontEnd.members) {
      const claims = this.membersOf(set);
      if (!claims[action](member, key)) continue;
      if (action === "release") changes.addMember(set, member, service);
      if (claims.size === firstOrLast) this.rulesChanged(family, changes);
    }
    for (const need of frontEnd.needs) if (this.needs[family][action](need, key)) this.rulesChanged(family, changes);
    for (const { dnat } of frontEnd.rules) if (dnat) this.dnatTargets[action](dnat.target, key);
    if (delivery !== "host" && this[delivery][action](virtual.address, key) && action === "release")
      changes.addAddress(virtual.address, service);
  }

  private rulesChanged(family: Family, changes: Scope): void {
    this.rulesRevision++;
    this.rulesById[family] = undefined;
    changes.rules.add(family);
  }
}

function claimsOf(desired: DesiredService | undefined): readonly Claim[] {
  if (desired === undefined) return [];
  return desired.reservations.length === 0 ? desired.frontEnds : [...desired.frontEnds, ...desired.reservations];
}

function ownRules(frontEnd: FrontEnd | undefined): string {
  return frontEnd?.rules.map(({ id }) => id).join() ?? "";
}
