// The rules of kube-proxy's other modes see packets before IPVS does, so stale ones send traffic to pods long gone.
import type { KernelReader } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { Log } from "../support/log.js";
import type { IptablesModeLeftovers } from "../sync/other-modes.js";

export interface Leftover {
  readonly mode: "iptables" | "nftables";
  readonly found: string;
  readonly fix: string;
}

const NFTABLES_MODE_TABLE = "kube-proxy";

export async function nftablesModeFamilies({ nftables }: KernelReader, log: Log): Promise<Family[]> {
  try {
    return (await nftables?.familiesWithTable(NFTABLES_MODE_TABLE)) ?? [];
  } catch (error) {
    log.warn({ error }, "Cannot tell whether kube-proxy's nftables mode left rules behind");
    return [];
  }
}

export function describeLeftovers(iptables: readonly IptablesModeLeftovers[], nftables: readonly Family[]): Leftover[] {
  const leftovers: Leftover[] = [];
  const chains = iptables.flatMap((each) => each.chains);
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
