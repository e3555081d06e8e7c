/** What the daemon meets when it starts: kube-proxy's settings, another proxy, an odd host. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { enterLab, IPVS_PROXY, KUBE_PROXY } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { ROOT } from "../../hack/root.js";
import { takeOver } from "./cases/other-modes.js";
import { kernelChecks } from "./support/kernel.js";
import { succeeds } from "./support/commands.js";
import { packetChecks } from "./support/packets.js";

const lab = await enterLab({ tools: ["kube-proxy"] });
const { node } = lab;
const { reaches } = packetChecks(lab);
const { virtualServer, sysctl } = kernelChecks(lab);
const web = await lab.service([IPV4.local1]);

t.test("it takes over from kube-proxy's iptables mode under traffic", async (t) => {
  await (await takeOver(t, lab, { mode: "iptables", networks: [IPV4] })).stop();
});

t.test("kubeadm's files work unedited, with a node-proxier token", async (t) => {
  const golden = (name: string): string => readFileSync(join(ROOT, "test/fixtures/golden", name), "utf8");
  const secrets = "/var/run/secrets/kubernetes.io/serviceaccount";
  await node.sh("mount -t tmpfs none /var/lib");
  await node.writeFile("/var/lib/kube-proxy/config.conf", golden("kubeadm-config.conf"));
  await node.writeFile("/var/lib/kube-proxy/kubeconfig.conf", golden("kubeadm-kubeconfig.conf"));
  await node.writeFile(`${secrets}/ca.crt`, readFileSync(lab.api.caFile, "utf8"));
  await node.writeFile(`${secrets}/token`, await lab.api.nodeProxierToken("kube-proxy"));

  const proxy = await lab.start(`${IPVS_PROXY} --config=/var/lib/kube-proxy/config.conf --hostname-override=node-a`);
  t.teardown(() => proxy.stop());
  await lab.settle(proxy);
  await reaches(t, (await lab.service([IPV4.remote1])).clusterIp("outside"), [IPV4.remote1], IPV4.masqueraded);
  t.notMatch(proxy.log(), /forbidden|unauthorized/i, "it asks for nothing that the role lacks");
  t.equal(await sysctl("net/netfilter/nf_conntrack_max"), "131072", "null stands for the default");
});

t.test("it waits for kube-proxy, and for another copy of itself", async (t) => {
  const scheduler = async (): Promise<unknown> => (await virtualServer(web.clusterIp("client")))?.settings.trim();
  let holder = { process: await lab.startProxy("", KUBE_PROXY), scheduler: "rr" };
  for (const wanted of ["wrr", "lc"]) {
    const waiting = await lab.launchProxy(`--ipvs-scheduler ${wanted}`);
    t.match(await waiting.logOnceMatching(/waiting/i), /waiting/i, "it says that it waits");
    await lab.settle(holder.process);
    t.equal(await scheduler(), holder.scheduler, "it writes nothing meanwhile");
    await holder.process.stop();
    await lab.settle(waiting);
    t.equal(await scheduler(), wanted, "it takes over when the other has gone");
    holder = { process: waiting, scheduler: wanted };
  }
  await holder.process.stop();
});

t.test("a host whose name is not the Node's needs the override, and is told so", async (t) => {
  await node.writeFile("/run/hostname", "host-17");
  await node.sh("hostname -F /run/hostname");
  const lost = await lab.start(`${IPVS_PROXY} --kubeconfig ${lab.api.proxyKubeconfig}`);
  const complaint = /^(?=.*host-17)(?=.*hostname-override)/m;
  t.match(await lost.logOnceMatching(complaint), complaint, "the log names the missing Node and the fix");
  await lost.stop();

  const proxy = await lab.startProxy();
  t.teardown(() => proxy.stop());
  await reaches(t, web.clusterIp("pod-1"), [IPV4.local1]);
});

t.test("IPVS is found by asking the kernel, with no module list and no modprobe", async (t) => {
  const script = `mount --bind /dev/null /proc/modules; mount --bind /dev/null "$(realpath /sbin/modprobe)"; exec "$@"`;
  await node.writeFile("/run/without-modules", script);
  const proxy = await lab.startProxy("", `unshare --mount bash -e /run/without-modules ${IPVS_PROXY}`);
  t.teardown(() => proxy.stop());
  await reaches(t, (await lab.service([IPV4.local2])).clusterIp("client"), [IPV4.local2]);
});

t.test("a scheduler that the kernel lacks is fatal, and named", async (t) => {
  const proxy = await lab.launchProxy("--ipvs-scheduler absent");
  t.not(await proxy.exited(), 0);
  t.match(proxy.log(), /scheduler.*absent|absent.*scheduler/);
  await reaches(t, web.clusterIp("client"), [IPV4.local1]);
});

t.test("a timeout of zero leaves the kernel's value as it was", async (t) => {
  const proxy = await lab.startProxy("--ipvs-tcp-timeout 2h");
  t.teardown(() => proxy.stop());
  t.match(await node.sh("ipvsadm -L --timeout"), /: 7200 120 300$/m);
});

t.test("IPVS is loaded with a large connection table, unless modprobe's configuration gives a size", async (t) => {
  const sizeAfterLoading = async (command?: string): Promise<string> => {
    await node.sh(`${IPVS_PROXY} cleanup; ipvsadm -C; modprobe -r $(ls /sys/module/ip_vs/holders) ip_vs`);
    if (command !== undefined) await lab.cli(command);
    await succeeds(t, lab, "--init-only", "--conntrack-max-per-core 0");
    return node.sh("head -1 /proc/net/ip_vs");
  };
  for (const command of [undefined, "doctor", "diff"])
    t.match(await sizeAfterLoading(command), "size=262144", `after ${command ?? "nothing else"}`);
  await node.writeFile("/run/modprobe.d/size.conf", "options ip_vs conn_tab_bits=14\n");
  t.match(await sizeAfterLoading(), "size=16384");
});
