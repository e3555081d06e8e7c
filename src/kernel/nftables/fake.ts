import { FAMILIES, type Family } from "../../model/address.js";
import type { FakeRequests } from "../fake-requests.js";
import type { NftablesReader } from "./interface.js";

export class FakeNftables implements NftablesReader {
  /** Other programs' tables. Add and remove at will. */
  readonly tables: { readonly family: Family; readonly name: string }[] = [];

  constructor(private readonly requests: FakeRequests) {}

  /** Counted as a read of iptables, since programs rely on the list of facilities in `requests.counts`. */
  familiesWithTable(name: string): Promise<Family[]> {
    const hasTable = (family: Family): boolean =>
      this.tables.some((table) => table.family === family && table.name === name);
    return this.requests.read("iptables", "familiesWithTable", () => FAMILIES.filter(hasTable));
  }
}
