// What kube-proxy's iptables mode leaves behind would translate packets before IPVS sees them.
import type { KernelReader } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { Table } from "../model/iptables.js";

const IPTABLES_MODE_CHAIN = /^KUBE-(?:(?:SVC|SEP|SVL|EXT|FW|XLB)-[A-Z2-7]{16}|NODEPORTS|EXTERNAL-SERVICES)$/;

export interface IptablesModeLeftovers {
  readonly family: Family;
  readonly chains: readonly string[];
}

export function iptablesModeChains(table: Table): string[] {
  return [...table.keys()].filter((chain) => IPTABLES_MODE_CHAIN.test(chain));
}

/** One entry for each family that has any. */
export async function findIptablesModeLeftovers(reader: KernelReader): Promise<IptablesModeLeftovers[]> {
  const found = await Promise.all(
    reader.families.map(async (family) => {
      const tables = await Promise.all([
        reader.iptables.readTable(family, "nat"),
        reader.iptables.readTable(family, "filter"),
      ]);
      return { family, chains: tables.flatMap(iptablesModeChains) };
    }),
  );
  return found.filter(({ chains }) => chains.length > 0);
}
