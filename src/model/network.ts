import type { Address, Family } from "./address.js";

/** The dummy device that holds Service addresses. Calico looks for this very name. */
export const SERVICE_DEVICE = "kube-ipvs0";

/** The routing table that delivers unbound Service addresses to IPVS. */
export const CAPTURE_TABLE = 18790;

export interface Link {
  readonly name: string;
  readonly index: number;
}

export interface InterfaceAddress {
  readonly device: string;
  readonly address: Address;
  readonly prefixLength: number;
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
  /** Its `local ADDRESS dev lo` host routes. */
  readonly localAddresses: readonly Address[];
}
