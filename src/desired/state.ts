// Everything that a node should hold, kept up to date one Service at a time.
import type { Address, Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { VirtualKey } from "../model/ipvs.js";
import type { ClusterView, ServiceKey } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import { Claims } from "./claims.js";
import type { FrontEnd, Need } from "./front-end.js";
import { nodeFacts, type HostFacts, type NodeFacts } from "./node.js";
import { Scope } from "./scope.js";
import { desiredService, type DesiredService } from "./service.js";
import { SETS, type KnownSet } from "./sets.js";
import type { ServiceWarning } from "./warnings.js";

/** What a node should hold, from scratch. It does no I/O, reads no clock and ignores the order of its input. */
export function desiredState(cluster: ClusterView, host: HostFacts, settings: ProxySettings): DesiredState {
  const state = new DesiredState(nodeFacts(cluster, host, settings));
  const scope = new Scope();
  for (const key of cluster.serviceKeys()) state.update(key, cluster, scope);
  return state;
}

export class DesiredState {
  /** The addresses wanted on kube-ipvs0, and those wanted in the capture table. */
  readonly bound = new Claims();
  readonly captured = new Claims();
  /** Goes up whenever the rules may have changed. */
  rulesRevision = 0;

  private readonly byService = new Map<ServiceKey, DesiredService>();
  /** Best claim first. Only that one is served. */
  private readonly claimants = new Map<VirtualKey, readonly FrontEnd[]>();
  private readonly withRules = new Map<VirtualKey, FrontEnd>();
  private readonly members = new Map<KnownSet, Claims>();
  private readonly needs = { IPv4: new Claims<Need>(), IPv6: new Claims<Need>() };

  constructor(private facts: NodeFacts) {}

  get node(): NodeFacts {
    return this.facts;
  }

  get nodePortAddresses(): readonly Address[] {
    return this.facts.nodePortAddresses;
  }

  get services(): ReadonlyMap<ServiceKey, DesiredService> {
    return this.byService;
  }

  virtualKeys(): Iterable<VirtualKey> {
    return this.claimants.keys();
  }

  frontEnd(key: VirtualKey): FrontEnd | undefined {
    return this.claimants.get(key)?.[0];
  }

  /** Those that have rules of their own, sorted. */
  frontEndsWithRules(family: Family): FrontEnd[] {
    return [...this.withRules.values()]
      .filter((each) => each.family === family)
      .sort((a, b) => (a.key < b.key ? -1 : 1));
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

  /** What needs nothing in particular is always needed. */
  hasNeed(family: Family, need: Need | undefined): boolean {
    if (need === undefined) return true;
    return this.needs[family].has(need) || (need !== "capture" && this.membersOf(SETS[family][need]).size > 0);
  }

  warningsOf(key: ServiceKey): ServiceWarning[] {
    const desired = this.byService.get(key);
    const warnings = [...(desired?.warnings ?? [])];
    for (const frontEnd of desired?.frontEnds ?? []) {
      const winner = this.frontEnd(frontEnd.key);
      if (winner === undefined || winner === frontEnd) continue;
      const why =
        winner.kind === "cluster-ip" && frontEnd.kind !== "cluster-ip" ? "owns that cluster IP" : "came first";
      const message = `it does not get ${frontEnd.key}: it goes to ${winner.service}, which ${why}`;
      warnings.push({ reason: "AddressConflict", message });
    }
    return warnings;
  }

  /** Per family and policy, the Services under a Local policy that have endpoints, but none here. */
  withoutLocalEndpoints(): Record<Family, Record<"internal" | "external", number>> {
    const counts = { IPv4: { internal: 0, external: 0 }, IPv6: { internal: 0, external: 0 } };
    for (const { service, frontEnds } of this.byService.values()) {
      if (service.internalPolicy !== "Local" && service.externalPolicy !== "Local") continue;
      const counted = new Set<string>();
      for (const { kind, family, candidates, reach, reals } of frontEnds) {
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

  /** True if the facts differ, in which case every Service must be updated. */
  setNode(facts: NodeFacts, changes: Scope): boolean {
    if (JSON.stringify(facts) === JSON.stringify(this.facts)) return false;
    this.facts = facts;
    for (const family of facts.families) this.rulesChanged(family, changes);
    return true;
  }

  /** Recomputes one Service and marks what that changed. Returns the other Services that share a front end with it. */
  update(key: ServiceKey, cluster: ClusterView, changes: Scope): ServiceKey[] {
    const service = cluster.service(key);
    const before = this.byService.get(key)?.frontEnds ?? [];
    const desired = service && desiredService(service, cluster.slices(key), this.facts);
    if (desired === undefined) this.byService.delete(key);
    else this.byService.set(key, desired);

    // New claims go in before old ones come out, so that what both want is never seen to change.
    const rivals: ServiceKey[] = [];
    for (const frontEnd of desired?.frontEnds ?? []) this.reclaim(frontEnd.key, key, frontEnd, changes, rivals);
    for (const frontEnd of before) {
      if (this.claimants.get(frontEnd.key)?.includes(frontEnd))
        this.reclaim(frontEnd.key, key, undefined, changes, rivals);
    }
    return rivals;
  }

  private reclaim(
    key: VirtualKey,
    service: ServiceKey,
    claim: FrontEnd | undefined,
    changes: Scope,
    rivals: ServiceKey[],
  ): void {
    const previous = this.frontEnd(key);
    const others = this.claimants.get(key)?.filter((other) => other.service !== service) ?? [];
    for (const other of others) rivals.push(other.service);
    const claimants = claim === undefined ? others : others.concat(claim).sort((a, b) => this.precedence(a, b));
    const [winner] = claimants;
    if (winner === undefined) this.claimants.delete(key);
    else this.claimants.set(key, claimants);
    if (winner === previous) return;

    changes.addVirtual(key, (winner ?? previous)?.service);
    if (winner) this.account(winner, "acquire", changes);
    if (previous) this.account(previous, "release", changes);
    if (winner && (winner.nodeBlock !== undefined || winner.detour)) this.withRules.set(key, winner);
    else this.withRules.delete(key);
    const family = (winner ?? previous)?.family;
    if (family && ownRules(winner) !== ownRules(previous)) this.rulesChanged(family, changes);
  }

  /** The same on every node: a cluster IP's owner, then the older Service, then the first by name. */
  private precedence(a: FrontEnd, b: FrontEnd): number {
    const age = ({ service }: FrontEnd): number => this.byService.get(service)?.service.createdAt ?? Number.MAX_VALUE;
    const ownsAddress = Number(b.kind === "cluster-ip") - Number(a.kind === "cluster-ip");
    return ownsAddress || age(a) - age(b) || (a.service < b.service ? -1 : 1);
  }

  private account(frontEnd: FrontEnd, action: "acquire" | "release", changes: Scope): void {
    const { key, service, family, delivery, virtual } = frontEnd;
    const sizeAtTurn = action === "acquire" ? 1 : 0;
    for (const { set, member } of frontEnd.members) {
      const claims = this.membersOf(set);
      if (!claims[action](member, key)) continue;
      changes.addMember(set, member, service);
      if (claims.size === sizeAtTurn) this.rulesChanged(family, changes);
    }
    for (const need of frontEnd.needs) if (this.needs[family][action](need, key)) this.rulesChanged(family, changes);
    if (delivery !== "host" && this[delivery][action](virtual.address, key))
      changes.addAddress(virtual.address, service);
  }

  private rulesChanged(family: Family, changes: Scope): void {
    this.rulesRevision++;
    changes.rules.add(family);
  }
}

function ownRules(frontEnd: FrontEnd | undefined): string {
  const detour = frontEnd?.detour;
  return (frontEnd?.nodeBlock ?? "") + (detour ? detour.dispatch + detour.rules.join() : "");
}
