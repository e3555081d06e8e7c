/** External addresses beside a network plugin that treats packets as Calico does. */
import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { NETWORKS } from "../../hack/lab/topology.js";
import { DNAT_CASES } from "./cases/dnat.js";
import { EXTERNAL_CASES } from "./cases/external.js";
import { FOREIGN_ADDRESS_CASES } from "./cases/foreign-addresses.js";
import { SOURCE_RANGE_CASES, STRICT_SOURCE_RANGE_CASES } from "./cases/source-ranges.js";
import { TRAFFIC_POLICY_CASES } from "./cases/traffic-policies.js";
import { lines } from "./support/kernel.js";
import { EXTERNAL_LOCAL, play, stageFor } from "./support/stage.js";

const MARK = "-j MARK --set-xmark";
const PLUGIN = [
  ["raw", "PREROUTING", `${MARK} 0x40000/0xffff0000`],
  ["raw", "OUTPUT", `${MARK} 0x20000/0xffff0000`],
  ["mangle", "PREROUTING", "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"],
  ["mangle", "POSTROUTING", `${MARK} 0x10000/0xffff0000`],
  ["nat", "PREROUTING", `${MARK} 0x80000/0x80000`],
  ["filter", "INPUT", `${MARK} 0xff100000/0xfff00000`],
  ["filter", "OUTPUT", `${MARK} 0x100000/0xfff00000`],
  ["filter", "FORWARD", "-m conntrack --ctstate INVALID -j DROP"],
];

const lab = await enterLab();
const proxy = await lab.startProxy();

// The plugin's rules go above ours, so first make Services that need every chain of ours.
for (const net of NETWORKS) {
  const { loadBalancer, newAddress } = stageFor(lab, proxy, net);
  await loadBalancer([net.local1, net.remote1], { ...EXTERNAL_LOCAL, loadBalancerSourceRanges: [net.podRange] });
  await loadBalancer([net.remote1], { ...EXTERNAL_LOCAL, externalIPs: [newAddress()] });
}
const restoreInput = PLUGIN.map(([table, chain, rule]) => `*${table}\n-I ${chain} ${rule}\nCOMMIT\n`).join("");
for (const tool of ["iptables", "ip6tables"]) await lab.node.sh(`${tool}-restore --wait --noflush`, restoreInput);

await play(t, lab, proxy, "strict", {
  ...EXTERNAL_CASES,
  ...FOREIGN_ADDRESS_CASES,
  ...Object.fromEntries(
    Object.entries(DNAT_CASES).filter(([name]) => /host-network|spare port of|exchange/.test(name)),
  ),
  ...SOURCE_RANGE_CASES,
  ...STRICT_SOURCE_RANGE_CASES,
  ...TRAFFIC_POLICY_CASES,
});

t.test("the plugin's rules came first throughout", async (t) => {
  for (const tool of ["iptables", "ip6tables"]) {
    const firsts = await lab.node.sh(PLUGIN.map(([table, chain]) => `${tool} -w -t ${table} -S ${chain} 1`).join("\n"));
    t.strictSame(
      lines(firsts),
      PLUGIN.map(([, chain, rule]) => `-A ${chain} ${rule}`),
      tool,
    );
  }
});
