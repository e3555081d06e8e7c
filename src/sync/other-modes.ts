// What kube-proxy's iptables mode leaves behind: its reject rules would refuse Services that have endpoints by now.
import type { KernelReader } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import { ObservedState } from "../plan/observed.js";
import { readTables } from "./read.js";

const IPTABLES_MODE_CHAIN = /^KUBE-(?:(?:SVC|SEP|SVL|EXT|FW|XLB)-[A-Z2-7]{16}|NODEPORTS|EXTERNAL-SERVICES)$/;

export interface IptablesModeLeftovers {
  readonly family: Family;
  readonly chains: readonly string[];
}

/** One entry for each family that has any, going by the tables already read. */
export function iptablesModeLeftovers(observed: ObservedState): IptablesModeLeftovers[] {
  const found = observed.families.map((family) => {
    const tables = [observed.table(family, "nat"), observed.table(family, "filter")];
    const chains = tables.flatMap((table) => [...(table?.keys() ?? [])]);
    return { family, chains: chains.filter((chain) => IPTABLES_MODE_CHAIN.test(chain)) };
  });
  return found.filter(({ chains }) => chains.length > 0);
}

/** Reads the tables first. The daemon asks its syncer instead, which has them already. */
export async function findIptablesModeLeftovers(reader: KernelReader): Promise<IptablesModeLeftovers[]> {
  const observed = new ObservedState(reader.families);
  await Promise.all(reader.families.map((family) => readTables(reader, observed, family, ["nat", "filter"])));
  return iptablesModeLeftovers(observed);
}
