/** The node misbehaves; Services that nobody touched go on working, and the rest converges unaided. */
import t, { type Test } from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4, NETWORKS } from "../../hack/lab/topology.js";
import { PATIENCE_MS, until } from "../../hack/lab/wait.js";
import { hasNoChanges } from "./support/commands.js";
import { kernelChecks, lines } from "./support/kernel.js";
import { eventuallySame, packetChecks } from "./support/packets.js";
import { EXTERNAL_LOCAL } from "./support/stage.js";
import { bystanders, underTraffic } from "./support/traffic.js";

const lab = await enterLab();
const { node } = lab;
const { reaches, getsNoAnswer } = packetChecks(lab);
const { hasWeights, sysctl } = kernelChecks(lab);

// Hangs once for each time that /run/hang is made, and leaves its process id in /run/hung.
const hangingRestore = `#!/bin/sh
if [ -e /run/hang ]; then rm /run/hang; echo $$ >/run/hung; exec sleep 900; fi
exec /usr/sbin/iptables-legacy-restore "$@"`;
await node.writeFile("/run/bin/iptables-legacy-restore", hangingRestore, 0o755);

const FLAGS = "--ipvs-sync-period 5s";
let proxy = await lab.startProxy(FLAGS);
const targets = await bystanders(t, lab, [IPV4]);

/** Registers a test that runs under traffic. */
function fault(name: string, body: (test: Test) => Promise<void>): void {
  t.test(name, (t) => underTraffic(t, lab, targets, () => body(t)));
}

fault("a held xtables lock delays only the Service that needs a rule", async (t) => {
  const other = await lab.service([IPV4.local1]);
  const holder = await lab.start("flock --no-fork /run/xtables.lock sh -c 'echo held; exec sleep 900'");
  await holder.logOnceMatching(/held/);
  const spec = { loadBalancerSourceRanges: [`${IPV4.outside2}/32`] };
  const guarded = await lab.service([IPV4.local1], { ingress: IPV4.external(1), spec });
  t.match(await proxy.logOnceMatching(/xtables lock/), /xtables lock/, "the log names the lock");
  await other.setEndpoints(IPV4.local2);
  await reaches(t, other.clusterIp("client"), [IPV4.local2]);
  await getsNoAnswer(t, guarded.loadBalancer("outside"));

  await holder.stop();
  await reaches(t, { ...guarded.loadBalancer("outside"), sender: IPV4.outside2 }, [IPV4.local1]);
  await getsNoAnswer(t, guarded.loadBalancer("outside"));
});

fault("a hung iptables-restore is killed and run again, and holds up no other Service", async (t) => {
  const other = await lab.service([IPV4.local1]);
  await node.writeFile("/run/hang", "");
  const needsRule = await lab.service([IPV4.remote1], { spec: { externalIPs: [IPV4.external(2)] } });
  const hangs = async (): Promise<boolean> => (await node.run("kill -0 $(cat /run/hung)")).status === 0;
  await until("iptables-restore hangs", hangs);
  await other.setEndpoints(IPV4.local2);
  await reaches(t, other.clusterIp("client"), [IPV4.local2]);
  t.ok(await hangs(), "that change did not wait for the hung process");

  await reaches(t, needsRule.at(IPV4.external(2), "outside"), [IPV4.remote1], IPV4.masqueraded);
  t.notOk(await hangs(), "the hung process is gone");
});

fault("node ports follow addresses that come and go", async (t) => {
  const flapping = await lab.start(`bash -c 'while :; do
    ip link add brief type veth peer name briefer; ip address add 100.64.0.1 dev brief; ip link del brief; sleep 0.3
  done'`);
  for (const net of NETWORKS) {
    const service = await lab.service([net.remote1], { spec: { type: "NodePort" } });
    const address = net.node.replace(/10$/, "77");
    await node.sh(`ip address add ${address} dev uplink`);
    await reaches(t, service.nodePort("outside", address), [net.remote1]);
    await node.sh(`ip address del ${address}/${net.hostBits} dev uplink`);
    await hasWeights(t, service.nodePort("outside", address), undefined);
    await reaches(t, service.nodePort("outside"), [net.remote1]);
  }
  await flapping.stop();
  await node.run("ip link del brief");
});

fault("a health-check port that is in use is taken once it is free", async (t) => {
  const healthCheckNodePort = 30050;
  const squatter = await node.serveEcho({ place: "node", protocol: "TCP", address: "::", port: healthCheckNodePort });
  const spec = { ...EXTERNAL_LOCAL, healthCheckNodePort };
  const service = await lab.service([IPV4.local1], { ingress: IPV4.external(3), spec });
  await reaches(t, service.loadBalancer("outside"), [IPV4.local1]);
  const complaint = new RegExp(`^(?=.*${service.key}\\b)(?=.*${healthCheckNodePort})`, "m");
  t.match(await proxy.logOnceMatching(complaint), complaint, "the log names the Service and the port");
  await squatter.close();
  await eventuallySame(t, async () => (await node.httpGet(service.healthCheck(), "/")).status, 200, "it answers");
});

const ports = Array.from({ length: 100 }, (_, index) => ({ name: `p${index}`, port: 1000 + index }));

fault("netlink replies overflow their buffer", async (t) => {
  const usualSize = await sysctl("net/core/rmem_default");
  const doomed = await lab.service([IPV4.remote1], { spec: { ports } });
  await proxy.stop();
  await node.sh("sysctl -w net.core.rmem_default=4608");
  proxy = await lab.startProxy(FLAGS);

  // Each deletion of what has already gone is answered with an error, and a hundred of those do not fit.
  await proxy.signal("SIGSTOP");
  await node.sh("ipvsadm -R", ports.map(({ port }) => `-D -t ${doomed.spec.clusterIP}:${port}\n`).join(""));
  await doomed.delete();
  await proxy.signal("SIGCONT");
  t.match(await proxy.logOnceMatching(/overflow/), /overflow/, "the log says so");
  await node.sh(`sysctl -w net.core.rmem_default=${usualSize}`);
  await hasNoChanges(t, lab, "", PATIENCE_MS);
});

const virtualServers = async (): Promise<number> =>
  lines(await node.readFile("/proc/net/ip_vs")).filter((line) => line.startsWith("TCP")).length;

fault("kill -9 in the middle of the first sync", async (t) => {
  for (let round = 0; round < 2; round++) {
    await proxy.stop("SIGKILL");
    const before = await virtualServers();
    for (let index = 0; index < 15; index++) await lab.service([IPV4.remote1], { spec: { ports } });
    proxy = await lab.launchProxy(FLAGS);
    await proxy.runsUntil("it has begun to write", async () => (await virtualServers()) > before, { pauseMs: 10 });
  }
  await proxy.stop("SIGKILL");
  proxy = await lab.startProxy(FLAGS);
  await hasNoChanges(t, lab, "", PATIENCE_MS);
});

fault("kill -9 during churn", async (t) => {
  let rounds = 0;
  let churning = true;
  async function churn(): Promise<void> {
    for (; churning; rounds++) {
      const net = NETWORKS[rounds % 2] ?? IPV4;
      const spec = { loadBalancerSourceRanges: [net.outsideRange] };
      const service = await lab.service([net.local1], { ingress: net.external(256 + rounds), spec });
      await node.probe({ ...service.clusterIp("client"), timeoutMs: 100 });
      await service.setEndpoints(net.local2, net.remote1);
      await node.sh("true");
      if (rounds % 5 !== 0) await service.delete();
    }
  }
  const churned = churn();
  for (let kills = 0; kills < 3; kills++) {
    const goal = rounds + 3;
    await until("Services have changed", () => rounds >= goal);
    await proxy.stop("SIGKILL");
    proxy = await lab.startProxy(FLAGS);
  }
  churning = false;
  await churned;
  await hasNoChanges(t, lab, "", PATIENCE_MS);
});
