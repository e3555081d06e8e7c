/** Changes to the node such as other programs make. Each is undone when its test ends. */
import type { Test } from "tap";
import type { LabNode } from "../../../hack/lab/node.js";
import { IPV4, NETWORKS, type Network } from "../../../hack/lab/topology.js";

/** As `iptables-save` prints it, such as `["raw", "PREROUTING", "-p tcp -j ACCEPT"]`. */
export type ForeignRule = readonly [table: string, chain: string, rule: string];

export const iptablesOf = (net: Network): string => (net === IPV4 ? "iptables" : "ip6tables");
export const ipOf = (net: Network): string => (net === IPV4 ? "ip -4" : "ip -6");

/** One script that does the same for each family. */
export const inEachFamily = (script: (net: Network) => string): string => NETWORKS.map(script).join("\n");

export function hostChanges(t: Test, node: LabNode) {
  async function change(script: string, undo: string): Promise<void> {
    await node.sh(script);
    t.teardown(() => node.sh(undo));
  }

  /** Each goes on top of its chain, and so above ours. */
  function insertRules(rules: readonly ForeignRule[], networks = NETWORKS): Promise<void> {
    const script = (verb: string): string => {
      const input = rules.map(([table, chain, rule]) => `*${table}\n${verb} ${chain} ${rule}\nCOMMIT\n`).join("");
      return networks.map((net) => `${iptablesOf(net)}-restore --wait --noflush <<END\n${input}END`).join("\n");
    };
    return change(script("-I"), script("-D"));
  }

  const turnOn = (sysctl: string): Promise<void> => change(`sysctl -w ${sysctl}=1`, `sysctl -w ${sysctl}=0`);

  return { change, insertRules, turnOn };
}

export type HostChanges = ReturnType<typeof hostChanges>;
