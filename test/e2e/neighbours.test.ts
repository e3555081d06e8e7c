/** Sharing the node with other software. */
import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4, networkOf, NETWORKS } from "../../hack/lab/topology.js";
import { PATIENCE_MS, until } from "../../hack/lab/wait.js";
import { hasNoChanges, succeeds } from "./support/commands.js";
import { inEachFamily } from "./support/host-changes.js";
import { kernelChecks, lines } from "./support/kernel.js";
import { eventuallySame, packetChecks, SILENCE_MS } from "./support/packets.js";
import { EXTERNAL_LOCAL } from "./support/stage.js";
import { bystanders } from "./support/traffic.js";

const lab = await enterLab();
const { node } = lab;
const { reaches, hold, staysOn, movesTo } = packetChecks(lab);
const { everything, hasWeights, sysctl } = kernelChecks(lab);

const DNS_CACHE = "169.254.20.10";
await node.sh(`
  for address in 198.51.100.5 198.51.100.200; do
    ipvsadm -A -t $address:443 -s wlc
    ipvsadm -a -t $address:443 -r ${IPV4.remote1}:443 -m -w 7
  done
  ipvsadm -A -f 7 -s rr
  ipset create cali40all-hosts hash:net && ipset add cali40all-hosts ${IPV4.node}
  for tool in iptables ip6tables; do
    $tool -t mangle -N KUBE-KUBELET-CANARY
    $tool -N KUBE-FIREWALL && $tool -A INPUT -j KUBE-FIREWALL
  done
  ip link add nodelocaldns type dummy && ip address add ${DNS_CACHE} dev nodelocaldns
  iptables -t raw -A PREROUTING -d ${DNS_CACHE} -p udp --dport 53 -j NOTRACK
  iptables -t raw -A OUTPUT -s ${DNS_CACHE} -p udp --sport 53 -j NOTRACK`);
const foreign = await everything();
const linkEvents = await lab.start("ip -o monitor link");
// Made by a newer ipset than Calico's, as kube-proxy's image does.
await node.sh("ipset create KUBE-6-IPVS-IPS hash:ip family inet6 hashsize 1024 maxelem 65536");

const FLAGS = "--ipvs-sync-period 6s --ipvs-exclude-cidrs 198.51.100.0/25";
let proxy = await lab.startProxy(FLAGS);

async function restart(flags = ""): Promise<void> {
  await proxy.stop();
  proxy = await lab.startProxy(`${FLAGS} ${flags}`);
}

t.test("sets are of a revision that older tools can list, and a newer one is no obstacle", async (t) => {
  const revision = async (set: string) => Number(/Revision: (\d+)/.exec(await node.sh(`ipset list -t ${set}`))?.[1]);
  const [ours, theirs] = [await revision("KUBE-IPVS-IPS"), await revision("KUBE-6-IPVS-IPS")];
  t.ok(ours < 6, "ours is one that ipset 7.11 knows");
  t.ok(theirs > ours, "the newer one was kept");
});

t.test("foreign entries survive the sweep that removes a leftover of ours", async (t) => {
  const leftover = { from: "client", address: "10.96.0.99", port: 80 } as const;
  await proxy.signal("SIGSTOP");
  await node.sh(`ipvsadm -A -t ${leftover.address}:80; ip address add ${leftover.address} dev kube-ipvs0`);
  await proxy.signal("SIGCONT");
  await hasWeights(t, leftover, undefined);
  const now = await everything();
  t.strictSame(
    foreign.filter((line) => !now.includes(line)),
    [],
  );
});

t.test("a node-local DNS cache reaches the cluster's DNS, also after that has moved", async (t) => {
  const dns = await lab.service([IPV4.remote1], { protocol: "UDP", port: 53 });
  const cache = await node.serveRelay(
    { place: "node", protocol: "UDP", address: DNS_CACHE, port: 53 },
    dns.clusterIp("node"),
  );
  t.teardown(() => cache.close());
  await reaches(t, dns.at(DNS_CACHE, "client"), [IPV4.remote1]);
  await dns.setEndpoints(IPV4.local1);
  await reaches(t, dns.at(DNS_CACHE, "client"), [IPV4.local1]);
});

t.test("the ARP sysctls are set with strict ARP, and only then", async (t) => {
  const arp = () => Promise.all(["arp_ignore", "arp_announce"].map((name) => sysctl(`net/ipv4/conf/all/${name}`)));
  t.strictSame(await arp(), ["0", "0"]);
  await restart("--ipvs-strict-arp");
  t.strictSame(await arp(), ["1", "2"]);
});

t.test("the sysctls that draining depends on are set, and port reuse is left alone", async (t) => {
  const names = ["conntrack", "expire_nodest_conn", "expire_quiescent_template", "conn_reuse_mode"];
  t.strictSame(await Promise.all(names.map((name) => sysctl(`net/ipv4/vs/${name}`))), ["1", "1", "1", "1"]);
});

t.test("a drain ends at its deadline, though a connection is still open", async (t) => {
  const service = await lab.service([IPV4.remote1]);
  const target = service.clusterIp("client");
  await reaches(t, target, [IPV4.remote1]);
  const flow = await hold(t, target, IPV4.remote1);
  await service.setEndpoints(IPV4.remote2);
  await hasWeights(t, target, { [IPV4.remote1]: 0, [IPV4.remote2]: 1 });
  await staysOn(t, flow, IPV4.remote1);
  await restart("--drain-timeout 1s");
  await hasWeights(t, target, { [IPV4.remote2]: 1 });
});

t.test("whatever a firewall reload wipes comes back, once", async (t) => {
  const targets = await bystanders(t, lab);
  for (const net of NETWORKS) {
    const spec = { ...EXTERNAL_LOCAL, loadBalancerSourceRanges: [`${net.outside}/${net.hostBits}`] };
    await lab.service([net.local1, net.remote1], {
      ingress: net.external(1),
      spec: { ...spec, externalIPs: [net.external(3)] },
    });
  }
  await hasNoChanges(t, lab, FLAGS, PATIENCE_MS);
  const ours = async (): Promise<string[]> => (await everything()).filter((line) => !foreign.includes(line));
  const whole = await ours();
  await node.sh("cd /run; ipvsadm -Sn | grep -e 198.51.100.5: -e 198.51.100.200: -e ' -f ' >foreign.ipvs");
  const damages = {
    "the rules": `for tool in iptables ip6tables; do
      $tool-save | grep -vE 'KUBE-(IPVS|PROXY|NODE|FORWARD|SOURCE|SERVICES|LOAD|MARK|POSTROUTING)|IPVS-PROXY' | $tool-restore -w
    done`,
    "the IPVS table": "ipvsadm -C; ipvsadm -R </run/foreign.ipvs",
    "the sets": "for set in $(ipset list -n | grep -v ^cali); do ipset flush $set; done",
    "the addresses": "ip address flush dev kube-ipvs0",
    "the local routes": inEachFamily((net) => `ip route del local ${net.external(1)} dev lo table local`),
  };
  for (const [what, damage] of Object.entries(damages)) {
    await proxy.signal("SIGSTOP");
    await node.sh(damage);
    t.not((await ours()).length, whole.length, `wiping ${what} took something`);
    await proxy.signal("SIGCONT");
    await eventuallySame(t, ours, whole, `${what} came back`);
  }
  for (const target of targets) await reaches(t, target, [networkOf(target.address).remote1]);
});

t.test(
  "a lost local route comes back behind new source ranges, and frees the flows that began without it",
  async (t) => {
    const service = await lab.service([IPV4.remote1], { protocol: "UDP", ingress: IPV4.external(2) });
    const barred = { ...service.loadBalancer("outside"), sender: IPV4.outside2, timeoutMs: 100 };
    await reaches(t, service.loadBalancer("outside"), [IPV4.remote1]);
    await proxy.stop();
    await node.sh(`ip route del local ${IPV4.external(2)} dev lo table local`);
    await service.patch({ spec: { loadBalancerSourceRanges: [`${IPV4.outside}/32`] } });
    const flow = await node.hold({ ...service.loadBalancer("outside"), timeoutMs: SILENCE_MS });
    t.equal((await flow.ask()).source, undefined, "at first nothing answers");

    const stream = await node.startTraffic({ ...barred, held: false, pauseMs: 0 });
    proxy = await lab.startProxy(FLAGS);
    await movesTo(t, flow, IPV4.remote1);
    await stream.close();
    const { answers, failures } = await stream.tally();
    t.not(Object.keys(failures).length, 0, "a client outside the ranges kept trying");
    t.strictSame(answers, {}, "and never got in");
  },
);

t.test("cleanup removes all that is ours and nothing else, twice in a row", async (t) => {
  await proxy.stop();
  await succeeds(t, lab, "cleanup");
  t.strictSame(await everything(), foreign);
  await succeeds(t, lab, "--cleanup");
  t.strictSame(await everything(), foreign);
});

t.test("kube-ipvs0 stays through restarts and an empty cluster, until cleanup", async (t) => {
  const removals = (): string[] => lines(linkEvents.log()).filter((line) => /^Deleted \d+: kube-ipvs0:/.test(line));
  const earlier = removals().length;
  await node.writeFile("/run/nothing.yaml", "kind: List");
  proxy = await lab.startProxy();
  const index = await node.readFile("/sys/class/net/kube-ipvs0/ifindex");
  await proxy.stop();
  proxy = await lab.launchProxy("-f /run/nothing.yaml");
  await eventuallySame(t, kernelChecks(lab).boundAddresses, [], "no Service is left");
  await restart();
  t.equal(await node.readFile("/sys/class/net/kube-ipvs0/ifindex"), index);
  t.equal(removals().length, earlier, "the link was never removed");
  await proxy.stop();
  await succeeds(t, lab, "cleanup");
  await until("the link's removal is seen", () => removals().length === earlier + 1);
});
