// What we believe the kernel holds: read at the start, and advanced only when it acknowledges a write.
import {
  familyOf,
  hostPrefixLength,
  isIpv6LinkLocal,
  isLoopback,
  type Address,
  type Family,
} from "../model/address.js";
import type { Member, SetHeader } from "../model/ipset.js";
import { virtualKey, type RealStatus, type VirtualId, type VirtualKey, type VirtualServer } from "../model/ipvs.js";
import { gatewaysOf, LOCAL_TABLE, SERVICE_DEVICE } from "../model/network.js";
import type { InterfaceAddress, MarkRule, NextHop } from "../model/network.js";
import { isSharedTunnel, type TunnelState } from "../model/tunnel.js";
import { Claims } from "../desired/claims.js";
import type { HostFacts } from "../desired/node.js";
import { KNOWN_SETS, parsePortMember, portMember, SETS, type KnownSet, type SetRole } from "../desired/sets.js";
import { ObservedReals } from "./observed-reals.js";
import { ObservedRules } from "./observed-rules.js";
import type { Operation, OperationOf } from "./operation.js";
import { Presence } from "./presence.js";
import { Unclaimed } from "./unclaimed.js";

export interface ObservedVirtual {
  readonly key: VirtualKey;
  virtual: VirtualServer;
  reals: ObservedReals;
  /** A write to it failed and may have landed, so it must be read again. It may not even exist. */
  doubtful: boolean;
}

export interface ObservedSet {
  header: SetHeader;
  readonly members: Presence;
}

export class ObservedState {
  /** Remembered, so that a flushed set cannot make a virtual server look foreign. */
  readonly ours = new Set<VirtualKey>();
  readonly unclaimed: Unclaimed = new Unclaimed(this);
  /** Only sets with one of our names. */
  readonly sets = new Map<string, ObservedSet>();
  readonly rules = new ObservedRules();
  bound = new Presence();
  /** The bound IPv6 addresses that are not deprecated, and which the host may therefore send from. */
  preferred = new Presence();
  routed = new Presence();
  /** What version 0.1 left of its fwmark steering: the routes of its table, and the routing rules that lead there. */
  fwmarkRoutes = new Presence();
  markRules: readonly MarkRule[] = [];
  hasDevice = false;
  hostAddresses: readonly InterfaceAddress[] = [];
  nextHops: readonly NextHop[] = [];
  /** Read only under direct return, or where it has left our address on one. */
  tunnels: Readonly<Partial<Record<Family, TunnelState>>> = {};
  /** Goes up whenever we write to the device, a set as a whole, or a routing rule. */
  sharedRevision = 0;

  private readonly byKey = new Map<VirtualKey, ObservedVirtual>();
  private readonly byAddress = new Claims();
  /** For addresses that someone else put on our device as a network. */
  private readonly oddPrefixes = new Map<Address, number>();

  constructor(readonly families: readonly Family[]) {}

  /** Ours and foreign. */
  get virtuals(): ReadonlyMap<VirtualKey, ObservedVirtual> {
    return this.byKey;
  }

  get host(): HostFacts {
    const { families, hostAddresses: addresses, nextHops } = this;
    const inSet = (role: SetRole): Member[] =>
      families.flatMap((family) => [...(this.membersOf(SETS[family][role])?.entries() ?? [])]);
    const routes = { gateways: gatewaysOf(nextHops), nextHops: nextHops.map(({ address }) => address) };
    const sharedTunnels = families.filter((family) => this.tunnels[family] && isSharedTunnel(this.tunnels[family]));
    return {
      families,
      addresses,
      ...routes,
      formerlyProtected: inSet("protected"),
      heard: inSet("heard"),
      sharedTunnels,
    };
  }

  /** Nothing if the set is missing, or is of another type and so must be replaced. */
  membersOf({ name, spec }: KnownSet): Presence | undefined {
    const held = this.sets.get(name);
    return held?.header.type === spec.type && held.header.family === spec.family ? held.members : undefined;
  }

  has(set: KnownSet, member: Member): boolean {
    return this.membersOf(set)?.has(member) === true;
  }

  mayHave(set: KnownSet, member: Member): boolean {
    return this.membersOf(set)?.mayHave(member) === true;
  }

  mayBeLocal(address: Address): boolean {
    return this.bound.mayHave(address) || this.routed.mayHave(address);
  }

  isSparePort(id: VirtualId): boolean {
    return this.mayHave(SETS[familyOf(id.address)].sparePort, portMember(id));
  }

  virtualsAt(address: Address): ObservedVirtual[] {
    return [...this.byAddress.ownersOf(address)].flatMap((key) => this.byKey.get(key) ?? []);
  }

  setVirtual(virtual: VirtualServer, reals: readonly RealStatus[] = [], key = virtualKey(virtual)): void {
    if (!this.byKey.has(key)) this.byAddress.acquire(virtual.address, key);
    this.byKey.set(key, { key, virtual, reals: ObservedReals.of(reals), doubtful: false });
  }

  deleteVirtual(key: VirtualKey): void {
    const held = this.byKey.get(key);
    if (held) this.byAddress.release(held.virtual.address, key);
    this.byKey.delete(key);
  }

  /** Picks out the addresses on our device that are ours to manage. */
  sortAddresses(addresses: readonly InterfaceAddress[]): { bound: Address[]; preferred: Address[] } {
    this.oddPrefixes.clear();
    const [bound, preferred]: [Address[], Address[]] = [[], []];
    for (const { device, address, prefixLength, deprecated } of addresses) {
      const family = familyOf(address);
      if (device !== SERVICE_DEVICE || isLoopback(address) || isIpv6LinkLocal(address)) continue;
      if (prefixLength !== hostPrefixLength(family)) this.oddPrefixes.set(address, prefixLength);
      if (!this.families.includes(family)) continue;
      bound.push(address);
      if (family === "IPv6" && !deprecated) preferred.push(address);
    }
    return { bound, preferred };
  }

  prefixLengthOf(address: Address): number {
    return this.oddPrefixes.get(address) ?? hostPrefixLength(familyOf(address));
  }

  /** Notes a netlink write: one that the kernel acknowledged, or one that failed and may have landed all the same. */
  record(operation: Operation, acknowledged: boolean): void {
    const presence = (isAdded: boolean): boolean | "perhaps" => (acknowledged ? isAdded : "perhaps");
    if (operation.facility === "ipvs") this.recordServer(operation, acknowledged);
    else if (operation.kind === "add-member" || operation.kind === "delete-member") {
      this.sets.get(operation.set)?.members.set(operation.member, presence(operation.kind === "add-member"));
      if (KNOWN_SETS.get(operation.set)?.role === "dnat") this.forgetConnections(operation.member);
    } else if (operation.kind === "bind-address" || operation.kind === "unbind-address") {
      this.bound.set(operation.address, presence(operation.kind === "bind-address"));
      if (acknowledged && familyOf(operation.address) === "IPv6")
        this.preferred.set(operation.address, operation.kind === "bind-address" && !operation.neverSource);
    } else if (operation.kind === "add-local-route" || operation.kind === "delete-local-route") {
      const routes = operation.table === LOCAL_TABLE ? this.routed : this.fwmarkRoutes;
      routes.set(operation.address, presence(operation.kind === "add-local-route"));
    } else if (operation.kind === "open-tunnel" || operation.kind === "close-tunnel") {
      // After a failure it counts as ours and half open, so that either write is planned again.
      const isOpen = acknowledged && operation.kind === "open-tunnel";
      const hasOtherAddress = this.tunnels[operation.family]?.hasOtherAddress ?? false;
      const state = { isUp: isOpen, isLoose: isOpen, hasOurAddress: isOpen || !acknowledged, hasOtherAddress };
      this.tunnels = { ...this.tunnels, [operation.family]: state };
    } else if (acknowledged && operation.facility !== "iptables" && operation.facility !== "nftables") {
      // After a failure, the drift scan that follows settles these.
      this.sharedRevision++;
      if (operation.facility === "links") this.hasDevice = operation.kind === "create-device";
      else if (operation.facility === "routing")
        this.markRules = this.markRules.filter((rule) => rule !== operation.rule);
      else if (operation.kind === "destroy-set") this.sets.delete(operation.set);
      else
        this.sets.set(operation.spec.name, {
          header: operation.spec,
          members: this.sets.get(operation.spec.name)?.members ?? new Presence(),
        });
    }
  }

  /** Until DNAT starts, a virtual server takes new connections, so an earlier count of zero does not mean it is idle. */
  private forgetConnections(member: Member): void {
    const id = parsePortMember(member);
    const reals = id && this.byKey.get(virtualKey(id))?.reals;
    for (const real of reals?.all ?? []) reals?.set(real.key, { ...real, activeConnections: undefined });
  }

  private recordServer(operation: OperationOf<"ipvs">, acknowledged: boolean): void {
    if (operation.kind === "add-virtual") this.setVirtual(operation.virtual, [], operation.key);
    const held = this.byKey.get(operation.key);
    if (held === undefined) return;
    if (!acknowledged) held.doubtful = true;
    else if (operation.kind === "update-virtual") held.virtual = operation.virtual;
    else if (operation.kind === "delete-virtual") this.deleteVirtual(operation.key);
    else if (operation.kind === "delete-real") held.reals.set(operation.real.key, undefined);
    else if (operation.kind !== "add-virtual") held.reals.set(operation.real.key, operation.real);
  }
}
