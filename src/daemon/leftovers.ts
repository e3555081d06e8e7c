// The rules of kube-proxy's other modes see packets before IPVS does, so stale ones send traffic to pods long gone.
import type { KernelReader } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { ObservedState } from "../plan/observed.js";
import type { Log } from "../support/log.js";

export interface Leftover {
  readonly mode: "iptables" | "nftables";
  readonly found: string;
  readonly fix: string;
}

const NFTABLES_MODE_TABLE = "kube-proxy";
const IPTABLES_MODE_CHAIN = /^KUBE-(?:(?:SVC|SEP|SVL|EXT|FW|XLB)-[A-Z2-7]{16}|NODEPORTS|EXTERNAL-SERVICES)$/;

export async function nftablesModeFamilies({ nftables }: KernelReader, log: Log): Promise<Family[]> {
  try {
    return (await nftables?.familiesWithTable(NFTABLES_MODE_TABLE)) ?? [];
  } catch (error) {
    log.warn({ error }, "Cannot tell whether kube-proxy's nftables mode left rules behind");
    return [];
  }
}

/** It goes by the tables that have been read already, and so starts no process. */
export function describeLeftovers({ families, rules }: ObservedState, nftables: readonly Family[]): Leftover[] {
  const leftovers: Leftover[] = [];
  const read = families.flatMap((family) => [rules.table(family, "nat"), rules.table(family, "filter")]);
  const chains = read.flatMap((table) => [...(table?.keys() ?? [])]).filter((chain) => IPTABLES_MODE_CHAIN.test(chain));
  if (chains[0] !== undefined) {
    leftovers.push({
      mode: "iptables",
      found: `${chains.length} chains, such as ${chains[0]}`,
      fix: "stop ipvs-proxy, run 'kube-proxy --cleanup' twice (the first run reports errors) and start it again; or reboot the node",
    });
  }
  const tables = nftables.map((family) => `table ${family === "IPv4" ? "ip" : "ip6"} ${NFTABLES_MODE_TABLE}`);
  if (tables.length > 0) {
    const commands = tables.map((table) => `'nft delete ${table}'`);
    leftovers.push({ mode: "nftables", found: tables.join(", "), fix: `run ${commands.join(" and ")}` });
  }
  return leftovers;
}
