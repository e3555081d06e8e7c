// What we believe the kernel holds: read at the start, and advanced only when it acknowledges a write.
import {
  familyOf,
  hostPrefixLength,
  isIpv6LinkLocal,
  isLoopback,
  type Address,
  type Family,
} from "../model/address.js";
import type { SetHeader } from "../model/ipset.js";
import type { Rule, Table, TableName } from "../model/iptables.js";
import {
  realKey,
  virtualKey,
  type RealKey,
  type RealServer,
  type RealStatus,
  type VirtualKey,
  type VirtualServer,
} from "../model/ipvs.js";
import { SERVICE_DEVICE, type InterfaceAddress, type MarkRule } from "../model/network.js";
import type { RuleWrite } from "../model/writes.js";
import type { HostFacts } from "../desired/node.js";
import { SETS } from "../desired/sets.js";
import type { Operation } from "./operation.js";
import { Presence } from "./presence.js";

/** One that we wrote ourselves has no counts, and forwards by NAT. */
export type ObservedReal = RealServer & Partial<RealStatus>;

export interface ObservedVirtual {
  virtual: VirtualServer;
  readonly reals: Map<RealKey, ObservedReal>;
}

export interface ObservedSet {
  header: SetHeader;
  readonly members: Presence;
}

export class ObservedState {
  /** Ours and foreign. */
  readonly virtuals = new Map<VirtualKey, ObservedVirtual>();
  /** Remembered, so that a flushed set cannot make a virtual server look foreign. */
  readonly ours = new Set<VirtualKey>();
  /** Only sets with one of our names. */
  readonly sets = new Map<string, ObservedSet>();
  readonly bound = new Presence();
  readonly captured = new Presence();
  hasDevice = false;
  markRules: readonly MarkRule[] = [];
  hostAddresses: readonly InterfaceAddress[] = [];
  gateways: readonly Address[] = [];
  /** Goes up whenever a table or a mark rule changes. */
  rulesRevision = 0;
  /** Goes up whenever we write to the device, a set as a whole, or a mark rule. */
  fixturesRevision = 0;

  /** A table that is not here is unknown. */
  private readonly tables = new Map<`${Family} ${TableName}`, Map<string, readonly Rule[]>>();
  /** For addresses that someone else put on our device as a network. */
  private readonly oddPrefixes = new Map<Address, number>();

  constructor(readonly families: readonly Family[]) {}

  get host(): HostFacts {
    const { families, hostAddresses, gateways } = this;
    const formerlyVital = families.flatMap((family) => [
      ...(this.sets.get(SETS[family].vital.name)?.members.entries() ?? []),
    ]);
    return { families, addresses: hostAddresses, gateways, formerlyVital };
  }

  table(family: Family, name: TableName): Table | undefined {
    return this.tables.get(`${family} ${name}`);
  }

  setTable(family: Family, name: TableName, table: Table): void {
    this.tables.set(`${family} ${name}`, new Map(table));
    this.rulesRevision++;
  }

  setMarkRules(rules: readonly MarkRule[]): void {
    this.markRules = rules;
    this.rulesRevision++;
  }

  setVirtual(virtual: VirtualServer, reals: readonly RealStatus[]): void {
    this.virtuals.set(virtualKey(virtual), { virtual, reals: new Map(reals.map((real) => [realKey(real), real])) });
  }

  /** Keeps the other interfaces' addresses, and returns those on our device that are ours to manage. */
  sortAddresses(addresses: readonly InterfaceAddress[]): Address[] {
    this.hostAddresses = addresses.filter(({ device }) => device !== SERVICE_DEVICE);
    this.oddPrefixes.clear();
    const managed: Address[] = [];
    for (const { device, address, prefixLength } of addresses) {
      const family = familyOf(address);
      if (device !== SERVICE_DEVICE || isLoopback(address) || isIpv6LinkLocal(address)) continue;
      if (prefixLength !== hostPrefixLength(family)) this.oddPrefixes.set(address, prefixLength);
      if (this.families.includes(family)) managed.push(address);
    }
    return managed;
  }

  prefixLengthOf(address: Address): number {
    return this.oddPrefixes.get(address) ?? hostPrefixLength(familyOf(address));
  }

  /** The kernel acknowledged this. */
  record(operation: Operation): void {
    switch (operation.kind) {
      case "add-virtual":
        this.virtuals.set(operation.key, { virtual: operation.virtual, reals: new Map() });
        return;
      case "update-virtual": {
        const entry = this.virtuals.get(operation.key);
        if (entry) entry.virtual = operation.virtual;
        return;
      }
      case "delete-virtual":
        this.virtuals.delete(operation.key);
        this.ours.delete(operation.key);
        return;
      case "add-real":
      case "update-real":
        this.virtuals.get(operation.key)?.reals.set(operation.real.key, operation.real);
        return;
      case "delete-real":
        this.virtuals.get(operation.key)?.reals.delete(operation.real.key);
        return;
      case "add-member":
      case "delete-member":
      case "bind-address":
      case "unbind-address":
      case "add-local-route":
      case "delete-local-route":
        this.setPresence(operation, operation.kind.startsWith("add-") || operation.kind === "bind-address");
        return;
      case "set-chain":
      case "delete-chain":
      case "insert-rule":
      case "delete-rule":
        this.recordRule(operation);
        return;
      default:
        this.recordFixture(operation);
    }
  }

  /** This failed, and may have landed all the same. Whatever is not settled here must be read again. */
  doubt(operation: Operation): void {
    this.setPresence(operation, "perhaps");
  }

  private setPresence(operation: Operation, present: boolean | "perhaps"): void {
    if ("member" in operation) this.sets.get(operation.set)?.members.set(operation.member, present);
    else if ("address" in operation)
      ("device" in operation ? this.bound : this.captured).set(operation.address, present);
  }

  private recordFixture(operation: Operation): void {
    this.fixturesRevision++;
    if (operation.kind === "create-device" || operation.kind === "delete-device") {
      this.hasDevice = operation.kind === "create-device";
    } else if (operation.kind === "create-set" || operation.kind === "resize-set") {
      const members = this.sets.get(operation.spec.name)?.members ?? new Presence();
      this.sets.set(operation.spec.name, { header: operation.spec, members });
    } else if (operation.kind === "destroy-set") {
      this.sets.delete(operation.set);
    } else if (operation.kind === "add-mark-rule" || operation.kind === "delete-mark-rule") {
      const others = this.markRules.filter((rule) => !sameMarkRule(rule, operation.rule));
      this.setMarkRules(operation.kind === "add-mark-rule" ? [...others, operation.rule] : others);
    }
  }

  private recordRule(write: RuleWrite): void {
    const table = this.tables.get(`${write.family} ${write.table}`);
    const rules = table?.get(write.chain) ?? [];
    if (write.kind === "set-chain") table?.set(write.chain, write.rules);
    else if (write.kind === "delete-chain") table?.delete(write.chain);
    else if (write.kind === "insert-rule") table?.set(write.chain, [write.rule, ...rules]);
    else if (rules.includes(write.rule)) table?.set(write.chain, rules.toSpliced(rules.indexOf(write.rule), 1));
    this.rulesRevision++;
  }
}

export function sameMarkRule(a: MarkRule, b: MarkRule): boolean {
  return a.family === b.family && a.mark === b.mark && a.table === b.table && a.priority === b.priority;
}
