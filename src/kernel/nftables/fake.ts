import { FAMILIES, type Family } from "../../model/address.js";
import type { FakeRequests } from "../fake-requests.js";
import type { Nftables, NftChain, NftElement, NftRule, NftTable } from "./interface.js";

/** Its tables are empty, and reading them never fails. */
export class FakeNftables implements Nftables {
  /** Other programs' tables. Add and remove at will. */
  readonly tables: NftTable[] = [];

  constructor(private readonly requests: FakeRequests) {}

  familiesWithTable(name: string): Promise<Family[]> {
    return Promise.resolve(FAMILIES.filter((family) => this.indexOf({ family, name }) >= 0));
  }

  listDormantTables(): Promise<NftTable[]> {
    return Promise.resolve([]);
  }

  listChains(): Promise<NftChain[]> {
    return Promise.resolve([]);
  }

  listRules(): Promise<NftRule[]> {
    return Promise.resolve([]);
  }

  listElements(): Promise<NftElement[]> {
    return Promise.resolve([]);
  }

  /** Counted as a write of iptables, since programs rely on the list of facilities in `requests.counts`. */
  deleteTable(table: NftTable): Promise<void> {
    return this.requests.write("iptables", "delete-table", () => {
      const index = this.indexOf(table);
      if (index >= 0) this.tables.splice(index, 1);
    });
  }

  private indexOf({ family, name }: NftTable): number {
    return this.tables.findIndex((table) => table.family === family && table.name === name);
  }
}
