// Every change that can be made to a kernel, as plain data.
import type { Address, Family } from "./address.js";
import type { Member, SetSpec } from "./ipset.js";
import type { Rule, TableName } from "./iptables.js";
import type { RealId, RealServer, ServerId, ServerSettings, VirtualId } from "./ipvs.js";
import type { MarkRule } from "./network.js";

/** `IpvsWrite<FwmarkId>` is for a firewall-mark server, and `IpvsWrite<ServerId>` for either kind. */
export type IpvsWrite<Id extends ServerId = VirtualId> =
  | { readonly kind: "add-virtual"; readonly virtual: Id & ServerSettings }
  | { readonly kind: "update-virtual"; readonly virtual: Id & ServerSettings }
  | { readonly kind: "delete-virtual"; readonly virtual: Id }
  | { readonly kind: "add-real"; readonly virtual: Id; readonly real: RealServer }
  | { readonly kind: "update-real"; readonly virtual: Id; readonly real: RealServer }
  | { readonly kind: "delete-real"; readonly virtual: Id; readonly real: RealId };

/** Creating an identical set and adding a present member succeed, as with `ipset -exist`. */
export type IpsetWrite =
  | { readonly kind: "create-set"; readonly spec: SetSpec }
  | { readonly kind: "destroy-set"; readonly set: string }
  | { readonly kind: "swap-sets"; readonly set: string; readonly other: string }
  | { readonly kind: "add-member"; readonly set: string; readonly member: Member }
  | { readonly kind: "delete-member"; readonly set: string; readonly member: Member };

export type MemberWrite = Extract<IpsetWrite, { readonly member: Member }>;

/** Addresses are bound as /32 or /128. Creating a present device and binding a bound address succeed. */
export type LinkWrite =
  | { readonly kind: "create-device"; readonly device: string }
  | { readonly kind: "delete-device"; readonly device: string }
  | {
      readonly kind: "bind-address";
      readonly device: string;
      readonly address: Address;
      /**
       * Keeps the host from choosing it as its source towards others. An IPv6 address is deprecated, even if it is
       * already bound. An IPv4 one gets host scope, which the kernel cannot change afterwards.
       */
      readonly neverSource?: boolean;
    }
  | {
      readonly kind: "unbind-address";
      readonly device: string;
      readonly address: Address;
      readonly prefixLength: number;
    }
  | TunnelWrite;

/** For `tunl0` or `ip6tnl0`. Opening loads its module, binds our address, loosens `rp_filter` and sets it up. */
export type TunnelWrite =
  | { readonly kind: "open-tunnel"; readonly family: Family }
  /** With `staysUp`, only our address goes. */
  | { readonly kind: "close-tunnel"; readonly family: Family; readonly staysUp?: boolean };

export function isTunnelWrite(write: { readonly kind: string }): write is TunnelWrite {
  return write.kind === "open-tunnel" || write.kind === "close-tunnel";
}

/** Adding a present rule or route succeeds and makes no second copy. */
export type RoutingWrite =
  | { readonly kind: "add-mark-rule"; readonly rule: MarkRule }
  | { readonly kind: "delete-mark-rule"; readonly rule: MarkRule }
  | { readonly kind: "add-local-route"; readonly table: number; readonly address: Address }
  | { readonly kind: "delete-local-route"; readonly table: number; readonly address: Address };

export interface InChain {
  readonly family: Family;
  readonly table: TableName;
  readonly chain: string;
}

export type RuleWrite =
  /** Creates the chain if need be, and replaces its rules. */
  | (InChain & { readonly kind: "set-chain"; readonly rules: readonly Rule[] })
  /** Empties and deletes the chain. */
  | (InChain & { readonly kind: "delete-chain" })
  /** Puts a rule first in a chain that others share. */
  | (InChain & { readonly kind: "insert-rule"; readonly rule: Rule })
  /** Deletes the first copy of a rule. The transaction fails if there is none. */
  | (InChain & { readonly kind: "delete-rule"; readonly rule: Rule });

/** The rules that a write names. */
export function rulesOf(write: RuleWrite): readonly Rule[] {
  if (write.kind === "delete-chain") return [];
  return write.kind === "set-chain" ? write.rules : [write.rule];
}

export type Write = IpvsWrite | IpsetWrite | LinkWrite | RoutingWrite | RuleWrite;

/** With those of firewall-mark servers, which no plan has. */
export type AnyWrite = Write | IpvsWrite<ServerId>;
