import type { Family } from "../../model/address.js";

export interface NftablesReader {
  /** The families that have a table of this name. A kernel without nftables has none. */
  familiesWithTable(name: string): Promise<Family[]>;
}
