/** What the defaults do that takes a node to itself, and what kube-proxy's settings change about it. */
import t, { type Test } from "tap";
import type { Target } from "../../hack/lab/agent/clients.js";
import { enterLab } from "../../hack/lab/lab.js";
import { terminating } from "../../hack/lab/service.js";
import { IPV4, IPV6, NETWORKS, otherNetwork } from "../../hack/lab/topology.js";
import { PATIENCE_MS, until } from "../../hack/lab/wait.js";
import { hasNoChanges, succeeds } from "./support/commands.js";
import { kernelChecks, lines } from "./support/kernel.js";
import { describe, packetChecks, RESET } from "./support/packets.js";
import { EXTERNAL_LOCAL, stageFor, type Stage } from "./support/stage.js";

const KERNEL_TCP_TIMEOUT_S = 900;
const FIRST_KEEPALIVE_S = 7200;

const lab = await enterLab();
const { node, api } = lab;
const { connectionsTo, isLocal, leavesAlone } = kernelChecks(lab);
const { reaches, staysOn } = packetChecks(lab);

for (const program of ["iptables-legacy-restore", "ip6tables-legacy-restore"]) {
  await node.writeFile(
    `/run/bin/${program}`,
    `#!/bin/sh\necho $0 >>/run/restores\nexec /usr/sbin/${program} "$@"`,
    0o755,
  );
}
const restores = async (): Promise<number> => lines(await node.readFile("/run/restores")).length;

const tcpTimeout = async (): Promise<number> => Number(/: (\d+)/.exec(await node.sh("ipvsadm -L --timeout"))?.[1]);
const setTcpTimeout = (seconds: number): Promise<string> => node.sh(`ipvsadm --set ${seconds} 0 0`);

let proxy = await lab.startProxy();

async function restart(flags = ""): Promise<void> {
  await proxy.stop();
  proxy = await lab.startProxy(flags);
}

const inBothFamilies = (body: (stage: Stage) => Promise<void>): Promise<unknown> =>
  Promise.all(NETWORKS.map((net) => body(stageFor(lab, proxy, net))));

t.test("only a Service's first or last endpoint on this node runs iptables", async (t) => {
  for (const net of NETWORKS) {
    const { newAddress, loadBalancer, settle } = stageFor(lab, proxy, net);
    const externalIp = newAddress();
    const atFirst = await restores();
    const local = await loadBalancer([net.local1], { ...EXTERNAL_LOCAL, externalIPs: [externalIp] });
    const spread = await loadBalancer([net.local1], { externalIPs: [newAddress()] });
    await hasNoChanges(t, lab, "", PATIENCE_MS);
    const before = await restores();
    t.ok(before > atFirst, "the runs are being counted");

    for (const endpoints of [
      [net.local1, net.remote1],
      [net.local2, net.remote1, net.remote2],
      [net.local1, net.local2],
    ]) {
      await local.setEndpoints(...endpoints);
      await reaches(t, local.loadBalancer("client"), endpoints);
      await reaches(t, local.at(externalIp, "node"), endpoints);
    }
    await local.setEndpoints(terminating(net.local1), net.remote1);
    await reaches(t, local.loadBalancer("client"), [net.remote1]);
    for (const endpoints of [[net.remote1], [], [net.local2]]) {
      await spread.setEndpoints(...endpoints);
      await settle();
    }
    await reaches(t, spread.loadBalancer("outside"), [net.local2]);
    t.equal(await restores(), before, `no ${net.family} endpoint change ran iptables-restore`);
  }
});

t.test("an idle connection is remembered beyond the first keepalive", (t) =>
  inBothFamilies(async ({ net, made, hold }) => {
    const target = (await made([net.local1])).clusterIp("client");
    await hold(t, target, net.local1);
    const expiries = await connectionsTo(target);
    t.ok(Math.max(...expiries) > FIRST_KEEPALIVE_S, describe(target), { expiries });
  }),
);

t.test("a client that sends on a connection which IPVS has forgotten is reset", async (t) => {
  const usual = await tcpTimeout();
  t.teardown(() => setTcpTimeout(usual));
  await setTcpTimeout(1);
  await inBothFamilies(async ({ net, loadBalancer, hold, isReset }) => {
    const service = await loadBalancer([net.remote1]);
    const targets = [service.loadBalancer("outside"), service.loadBalancer("client"), service.clusterIp("client")];
    const checks = targets.map(async (each, index) => {
      await reaches(t, each, [net.remote1]);
      const target = { ...each, senderPort: 20_000 + index };
      const flow = await hold(t, target, net.remote1);
      await until("IPVS has forgotten it", async () => (await connectionsTo(target)).length === 0);
      await isReset(t, flow, describe(target));
    });
    await Promise.all(checks);
  });
});

t.test("handback puts the kernel's timeout back, and one that the host or the operator chose stands", async (t) => {
  await proxy.stop();
  await succeeds(t, lab, "handback");
  t.equal(await tcpTimeout(), KERNEL_TCP_TIMEOUT_S, "after handback");
  await restart(`--ipvs-tcp-timeout ${KERNEL_TCP_TIMEOUT_S}s`);
  t.equal(await tcpTimeout(), KERNEL_TCP_TIMEOUT_S, "the operator's, though it is the kernel's too");
  await setTcpTimeout(600);
  await restart();
  t.equal(await tcpTimeout(), 600, "the host's");
  await proxy.stop();
  await succeeds(t, lab, "cleanup");
  t.equal(await tcpTimeout(), 600, "the host's, after cleanup");
});

t.test("cleanup puts the kernel's timeout back", async (t) => {
  await setTcpTimeout(KERNEL_TCP_TIMEOUT_S);
  await restart();
  t.ok((await tcpTimeout()) > FIRST_KEEPALIVE_S, "it is raised");
  await proxy.stop();
  await succeeds(t, lab, "cleanup");
  t.equal(await tcpTimeout(), KERNEL_TCP_TIMEOUT_S);
});

t.test("an external IP that was bound stays local until its connections end, or the drain times out", async (t) => {
  await restart("--semantics compatible");
  const ports = NETWORKS.flatMap((net) => [net, net]).map(async (net) => {
    const { made, newAddress } = stageFor(lab, proxy, net);
    const address = newAddress();
    const service = await made([net.remote1], { spec: { externalIPs: [address] } });
    const target = { ...service.at(address, "outside"), abortive: true };
    await reaches(t, target, [net.remote1]);
    const flow = await node.hold(target);
    await staysOn(t, flow, net.remote1);
    return { target, flow, backend: net.remote1 };
  });
  const all = await Promise.all(ports);
  const [ending, lasting] = [all.filter((_, index) => index % 2 === 0), all.filter((_, index) => index % 2 === 1)];

  await restart();
  for (const { flow, backend } of all) await staysOn(t, flow, backend);
  for (const { flow } of ending) await flow.close();
  for (const { target } of ending) await leavesAlone(t, target.address);
  for (const { target, flow, backend } of lasting) {
    t.ok(await isLocal(target.address), `${target.address} is still local`);
    await staysOn(t, flow, backend);
  }

  await restart("--drain-timeout 1s");
  const checks = lasting.map(async ({ target, flow, backend }) => {
    await leavesAlone(t, target.address);
    const { outcome } = await flow.ask();
    t.ok([backend, RESET].includes(outcome), "a connection that is still open lasts or is reset", { outcome });
  });
  await Promise.all(checks);
  for (const { target, backend } of all) await reaches(t, target, [backend]);
});

t.test("with strict ARP, the node answers no ARP or neighbour discovery for any Service address", async (t) => {
  await restart("--ipvs-strict-arp");
  const hardwareAddress = (await node.readFile("/sys/class/net/outside/address")).trim();
  await inBothFamilies(async ({ net, made, newAddress, getsNoAnswer, isRefused }) => {
    const [connected, distant, externalIp] = [net.outsideLink.replace(/1$/, "240"), newAddress(), newAddress()];
    const service = await made([net.local1], { ingress: connected, spec: { externalIPs: [externalIp] } });
    await service.setIngress([connected, distant]);
    const checks = [connected, distant, externalIp, service.spec.clusterIP].map(async (address) => {
      await reaches(t, service.at(address, "client"), [net.local1]);
      await node.sh(`ip -n outside route add ${address} dev eth0`);
      await getsNoAnswer(t, service.at(address, "outside"));
      t.match(await node.sh(`ip -n outside neighbour show ${address}`), /INCOMPLETE|FAILED/, address);
      // What a layer-2 speaker's answer would do.
      await node.sh(`ip -n outside neighbour replace ${address} lladdr ${hardwareAddress} dev eth0`);
      await reaches(t, service.at(address, "outside"), [net.local1]);
    });
    await Promise.all(checks);
    await isRefused(t, { ...service.loadBalancer("outside"), port: 81 });
  });
});

t.test("nodePortAddresses of one family close the other, and the log says so", async (t) => {
  const clientConnection = { kubeconfig: api.proxyKubeconfig };
  const kind = { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration" };
  // The key is misspelt, in letter case only.
  const config = { ...kind, clientConnection, conntrack: { maxPerCore: 0 }, nodeportAddresses: [`${IPV6.node}/128`] };
  await node.writeFile("/run/config.json", JSON.stringify(config));

  for (const [net, flags] of [
    [IPV4, `--nodeport-addresses ${IPV4.node}/32`],
    [IPV6, "--config /run/config.json"],
  ] as const) {
    await restart(flags);
    const { made, getsNoAnswer, warnsOf } = stageFor(lab, proxy, net);
    const other = otherNetwork(net);
    const unnamed = await made([other.local1], { net: other, spec: { type: "NodePort" } });
    const named = await made([net.local1], { spec: { type: "NodePort" } });
    await reaches(t, unnamed.clusterIp("client"), [other.local1]);
    await reaches(t, named.nodePort("outside"), [net.local1]);
    const closed = [other.node, other.outsideLink].map((address) => unnamed.nodePort("outside", address));
    await Promise.all([...closed, named.nodePort("outside", net.outsideLink)].map((each) => getsNoAnswer(t, each)));
    await warnsOf(t, "nodePortAddresses", other.family);
  }
  t.match(proxy.log(), /nodeportAddresses/, "the log names the misspelt key");
});

t.test("AllowServiceExternalIPs=false closes external IPs that were served, and nothing else", async (t) => {
  const opened = NETWORKS.map(async (net) => {
    const { newAddress, loadBalancer } = stageFor(lab, proxy, net);
    const externalIp = newAddress();
    const service = await loadBalancer([net.remote1], { externalIPs: [externalIp] });
    await reaches(t, service.at(externalIp, "outside"), [net.remote1]);
    return { net, service, externalIp };
  });
  const services = await Promise.all(opened);
  await restart("--feature-gates AllowServiceExternalIPs=false");
  const checks = services.map(async ({ net, service, externalIp }) => {
    const { fallsSilent, warnsOf } = stageFor(lab, proxy, net);
    await Promise.all(
      (["outside", "client", "node"] as const).map((from) => fallsSilent(t, service.at(externalIp, from))),
    );
    await reaches(t, service.loadBalancer("outside"), [net.remote1]);
    await warnsOf(t, externalIp, "AllowServiceExternalIPs");
  });
  await Promise.all(checks);
});

/** Both kinds of Local address: one that is local to the node, and one that is served by DNAT. */
async function localAddresses({ newAddress, loadBalancer }: Stage, endpoints: string[]) {
  const externalIp = newAddress();
  const service = await loadBalancer(endpoints, { ...EXTERNAL_LOCAL, externalIPs: [externalIp] });
  return (from: Target["from"]): Target[] => [service.loadBalancer(from), service.at(externalIp, from)];
}

async function reachAll(t: Test, targets: Target[], backends: string[], source?: string) {
  for (const target of targets) await reaches(t, target, backends, source);
}

t.test("with no clusterCIDR, the Node's podCIDRs tell pods from outside clients", async (t) => {
  await restart("--cluster-cidr=");
  await inBothFamilies(async (stage) => {
    const { net, getsNoAnswer } = stage;
    const elsewhere = await localAddresses(stage, [net.remote1]);
    await reachAll(t, [...elsewhere("client"), ...elsewhere("node")], [net.remote1]);
    await Promise.all(elsewhere("outside").map((target) => getsNoAnswer(t, target)));
    const spread = await localAddresses(stage, [net.local1, net.remote1]);
    await reachAll(t, [...spread("client"), ...spread("node")], [net.local1, net.remote1]);
    await reachAll(t, spread("outside"), [net.local1], net.outside);
  });
});

t.test(
  "where nothing tells pods, a Local address with no local endpoint serves everyone, and the log says so",
  async (t) => {
    await proxy.stop();
    await api.request("DELETE", "/api/v1/nodes/node-a");
    const status = { addresses: NETWORKS.map((net) => ({ type: "InternalIP", address: net.node })) };
    await api.request("POST", "/api/v1/nodes", { metadata: { name: "node-a" }, status });
    await restart("--cluster-cidr=");
    await inBothFamilies(async (stage) => {
      const { net } = stage;
      const elsewhere = await localAddresses(stage, [net.remote1]);
      await reachAll(t, (["client", "node", "outside"] as const).flatMap(elsewhere), [net.remote1]);
      const here = await localAddresses(stage, [net.local1]);
      await reachAll(t, [...here("client"), ...here("pod-1")], [net.local1]);
      await reachAll(t, here("outside"), [net.local1], net.outside);
    });
    await stageFor(lab, proxy, IPV4).warnsOf(t, "clusterCIDR", "Local");
  },
);
