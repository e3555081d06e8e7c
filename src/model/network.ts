import type { Address, Family } from "./address.js";

/** The dummy device that holds Service addresses. Calico looks for this very name. */
export const SERVICE_DEVICE = "kube-ipvs0";

/** The kernel's `local` table. An address that has a route there is local, as if it were bound. */
export const LOCAL_TABLE = 255;

/** Where version 0.1 had its routes for unbound addresses, which a packet mark led to. */
export const FWMARK_TABLE = 18790;

export interface NextHop {
  readonly address: Address;
  /** Of a default route in the main table. */
  readonly isGateway: boolean;
}

export function gatewaysOf(nextHops: readonly NextHop[]): Address[] {
  return nextHops.filter(({ isGateway }) => isGateway).map(({ address }) => address);
}

export interface Link {
  readonly name: string;
  readonly index: number;
}

export interface InterfaceAddress {
  readonly device: string;
  readonly address: Address;
  readonly prefixLength: number;
  /** Only in IPv6: the host sends from it only if it has no other, or sends to this very address. */
  readonly deprecated?: true;
}

/** `ip rule add priority PRIORITY fwmark MARK/MARK lookup TABLE` */
export interface MarkRule {
  readonly family: Family;
  readonly priority: number;
  readonly mark: number;
  readonly table: number;
}

/** What policy routing holds for one table, in both families. */
export interface RoutingTable {
  /** The mark rules that look this table up. */
  readonly rules: readonly MarkRule[];
  /** Its `local ADDRESS dev lo` host routes. Of the local table, only those that `add-local-route` made. */
  readonly localAddresses: readonly Address[];
}
