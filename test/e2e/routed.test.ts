/** `--route-cluster-ips`: every packet case, the switch in both directions, and the way back to kube-proxy. */
import t from "tap";
import { enterLab, KUBE_PROXY } from "../../hack/lab/lab.js";
import { IPV6, NETWORKS } from "../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../hack/lab/wait.js";
import { STRICT_CASES } from "./cases/all.js";
import { hasNoChanges, succeeds } from "./support/commands.js";
import { hostChanges } from "./support/host-changes.js";
import { kernelChecks } from "./support/kernel.js";
import { eventuallySame } from "./support/packets.js";
import { play, stageFor } from "./support/stage.js";
import { bystanders, underTraffic } from "./support/traffic.js";

const lab = await enterLab({ tools: ["kube-proxy"] });
const { boundAddresses, everything } = kernelChecks(lab);
const ROUTED = `--route-cluster-ips ${NETWORKS.map((net) => net.serviceRange).join()}`;

let proxy = await lab.startProxy();
const targets = await bystanders(t, lab, NETWORKS);
for (const net of NETWORKS) {
  for (const endpoint of [net.local1, net.remote1]) {
    const service = await lab.service([endpoint]);
    targets.push(service.clusterIp("node"), service.clusterIp("client"));
  }
}
await lab.settle(proxy);

async function restartWith(flags: string): Promise<void> {
  await proxy.stop();
  proxy = await lab.startProxy(flags);
  await lab.settle(proxy);
}

for (const [direction, flags] of [
  ["to routes", ROUTED],
  ["back to addresses", ""],
  ["to routes again", ROUTED],
] as const) {
  await t.test(`the switch ${direction} breaks nothing`, async (t) => {
    await underTraffic(t, lab, targets, () => restartWith(flags));
    t.equal((await boundAddresses()).length === 0, flags === ROUTED, "addresses are bound only without the flag");
    await hasNoChanges(t, lab, flags, PATIENCE_MS);
  });
}

await t.test("handback binds them again, and kube-proxy takes over", async (t) => {
  await underTraffic(t, lab, targets, async () => {
    await proxy.stop();
    await succeeds(t, lab, "handback");
    const ours = (await everything()).filter((line) => /IPVS-PROXY|18790/.test(line));
    t.strictSame(ours, [], "nothing of ours is left");
    proxy = await lab.launchProxy("", KUBE_PROXY);
    for (const net of NETWORKS) await lab.settle(proxy, net);
  });
});

await t.test("with no pod range, the node is masqueraded to a routed cluster IP and pods are not", async (t) => {
  await restartWith(`${ROUTED} --cluster-cidr=`);
  for (const net of NETWORKS) {
    const { made, reaches } = stageFor(lab, proxy, net);
    const service = await made([net.remote1]);
    await reaches(t, service.clusterIp("node"), [net.remote1], net.masqueraded);
    await reaches(t, service.clusterIp("client"), [net.remote1], net.client);
  }
});

await restartWith(ROUTED);
await t.test("IPv6 routes work once the node has lost its IP, beside an address that stays tentative", async (t) => {
  const { loadBalancer, reaches } = stageFor(lab, proxy, IPV6);
  const earlier = await loadBalancer([IPV6.remote1]);
  const nodeIp = `${IPV6.node}/${IPV6.linkBits} dev uplink`;
  await hostChanges(t, lab.node).change(
    `ip link add idle0 type veth peer name idle1
    sysctl -w net.ipv6.conf.idle0.accept_dad=1
    ip link set idle0 up
    ip address add 2001:db8:0:1::1/64 dev idle0
    ip address delete ${nodeIp}`,
    `ip link delete idle0; ip address add ${nodeIp}`,
  );
  t.match(await lab.node.sh("ip address show dev idle0"), "tentative");
  for (const service of [earlier, await loadBalancer([IPV6.remote1])]) {
    for (const from of ["client", "node"] as const) {
      await reaches(t, service.clusterIp(from), [IPV6.remote1]);
      await reaches(t, service.loadBalancer(from), [IPV6.remote1]);
    }
  }
});
await play(t, lab, proxy, "strict", STRICT_CASES);

t.test("kube-ipvs0 stays, with no address", async (t) => {
  await eventuallySame(t, boundAddresses, [], "nothing is bound");
  t.match(await lab.node.sh("ip link show kube-ipvs0"), "kube-ipvs0");
  await hasNoChanges(t, lab, ROUTED, PATIENCE_MS);
});
