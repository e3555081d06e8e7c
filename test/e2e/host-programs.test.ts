/** External addresses beside the rules, routes and links of the node's other programs. */
import t, { type Test } from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { ECHO_PORT, HOST_DAEMON_PORT, IPV4, NETWORKS } from "../../hack/lab/topology.js";
import { everyPath } from "./cases/every-path.js";
import { forwardPolicyDrop, HOST_PROGRAMS, strictReversePath, wgQuick, WIREGUARD_MARK } from "./cases/host-programs.js";
import { hostChanges, inEachFamily, ipOf, type HostChanges } from "./support/host-changes.js";
import { lines } from "./support/kernel.js";
import { describe, eventuallySame, SILENCE_MS } from "./support/packets.js";
import { EXTERNAL_LOCAL, stageFor, type Stage } from "./support/stage.js";

const lab = await enterLab();
const { node } = lab;

/** The commands that would delete each route and routing rule, save those of the kernel's protocol. */
const sweepable = async (): Promise<string[]> =>
  lines(
    await node.sh(
      inEachFamily(
        (net) => `${ipOf(net)} route show table all | sed '/proto kernel/d; s/^/${ipOf(net)} route del /'
          ${ipOf(net)} -details rule | sed -E '/proto kernel/d; s/^([0-9]+):.*/${ipOf(net)} rule del priority \\1/'`,
      ),
    ),
  );
const configured = await sweepable();

const proxy = await lab.startProxy();
const stages = NETWORKS.map((net) => stageFor(lab, proxy, net));
const paths = await Promise.all(stages.map(everyPath));
const everyPathWorks = (t: Test): Promise<unknown> => Promise.all(paths.map((check) => check(t)));

/** Changes the node, and then plays `body` in both families at once. */
function beside(name: string, change: (host: HostChanges) => unknown, body: (t: Test, stage: Stage) => Promise<void>) {
  t.test(name, async (t) => {
    await change(hostChanges(t, node));
    await Promise.all(stages.map((stage) => body(t, stage)));
  });
}

// This comes first, so that our rules are there for the others to go above.
t.test("every path works on a node with no other program", everyPathWorks);

for (const [name, install] of Object.entries(HOST_PROGRAMS)) {
  t.test(`every path works, and source ranges hold, beside ${name}`, async (t) => {
    await install(hostChanges(t, node));
    await everyPathWorks(t);
  });
}

t.test("every path works after systemd-networkd has swept away the routes and rules that it may", async (t) => {
  await proxy.signal("SIGSTOP");
  t.teardown(() => proxy.signal("SIGCONT"));
  await node.sh((await sweepable()).filter((command) => !configured.includes(command)).join("\n"));
  await everyPathWorks(t);
});

/** A peer's answers pass the filter only if the connection has saved the whole mark. */
const filteredTunnel = (host: HostChanges): Promise<void> => strictReversePath(host).then(() => wgQuick(host));

beside("WireGuard's own packets keep their mark, so its peer is heard", filteredTunnel, async (t, stage) => {
  const { net, newAddress, reaches, getsNoAnswer } = stage;
  const peer = { from: "node", protocol: "UDP", address: newAddress(), port: ECHO_PORT } as const;
  await node.sh(`ip -n outside address add ${peer.address} dev lo`);
  await node.serveEcho({ ...peer, place: "outside" });
  await getsNoAnswer(t, peer);
  await reaches(t, { ...peer, mark: WIREGUARD_MARK }, [peer.address], net.outsideLink);
});

beside("a FORWARD policy of DROP passes a flow that has had no answer yet", forwardPolicyDrop, async (t, stage) => {
  const { net, newAddress, loadBalancer, reaches, settle, movesTo } = stage;
  const [externalIp, port] = [newAddress(), ECHO_PORT + 1];
  const service = await loadBalancer(
    [net.local1],
    { ...EXTERNAL_LOCAL, externalIPs: [externalIp] },
    { protocol: "UDP" },
  );
  const targets = (["outside", "client"] as const).flatMap((from) => [
    service.loadBalancer(from),
    service.at(externalIp, from),
  ]);
  for (const target of targets) await reaches(t, target, [net.local1]);
  await service.patchSlice({ ports: [{ name: "", port, protocol: "UDP" }] });
  await settle();
  const flows = await Promise.all(targets.map((target) => node.hold({ ...target, timeoutMs: SILENCE_MS })));
  for (const flow of flows) t.equal((await flow.ask()).source, undefined, "at first the pod does not listen");
  await node.serveEcho({ place: "pod-1", protocol: "UDP", address: net.local1, port });
  await Promise.all(flows.map((flow) => movesTo(t, flow, net.local1)));
});

const podMtu = (bytes: number): string => `ip link set pod-2 mtu ${bytes}; ip -n pod-2 link set eth0 mtu ${bytes}`;

beside(
  "a sender learns the MTU of the pod's link",
  ({ change }) => change(podMtu(1300), podMtu(1500)),
  async (t, { net, newAddress, loadBalancer, reaches }) => {
    // A sender remembers the MTU for each address, so each attempt has a Service of its own.
    for (const when of ["first", "second"]) {
      const externalIp = newAddress();
      const spec = { ...EXTERNAL_LOCAL, externalIPs: [externalIp] };
      const service = await loadBalancer([net.local2], spec, { protocol: "UDP" });
      const attempts = [
        service.loadBalancer("outside"),
        service.at(externalIp, "outside"),
        service.loadBalancer("client"),
      ];
      for (const target of attempts) {
        await reaches(t, target, [net.local2]);
        const flow = await node.hold({ ...target, timeoutMs: SILENCE_MS });
        t.teardown(() => flow.close());
        if (when === "second") await flow.ask();
        const askAtLength = async (): Promise<string> => (await flow.ask(1400)).outcome;
        t.not(await askAtLength(), net.local2, "a long datagram does not fit");
        await eventuallySame(t, askAtLength, net.local2, `${describe(target)}, long from its ${when} datagram on`);
      }
    }
  },
);

const defaultRoutes = (verb: string): string => inEachFamily((net) => `ip route ${verb} default via ${net.outside}`);

beside(
  "a node with no default route reaches a balancer",
  ({ change }) => change(defaultRoutes("del"), defaultRoutes("add")),
  async (t, { net, strict, loadBalancer, reaches }) => {
    const both = [net.local1, net.remote1];
    await reaches(t, (await loadBalancer(both)).loadBalancer("node"), both);
    await reaches(t, (await loadBalancer(both, EXTERNAL_LOCAL)).loadBalancer("node"), strict ? both : [net.local1]);
  },
);

beside(
  "a guest agent's local route exposes no port of the host, and outlives the Service",
  () => undefined,
  async (t, { net, made, newAddress, reaches, getsNoAnswer, hasWeights, settle }) => {
    const [ingress, externalIp] = [newAddress(), newAddress()];
    const hostDaemon = { from: "outside", address: ingress, port: HOST_DAEMON_PORT } as const;
    for (const address of [ingress, externalIp]) await node.sh(`ip route add local ${address} dev lo proto 66`);
    await reaches(t, hostDaemon, [ingress]);
    const service = await made([net.remote1], { ingress, spec: { externalIPs: [externalIp] } });
    for (const address of [ingress, externalIp]) await reaches(t, service.at(address, "outside"), [net.remote1]);
    await getsNoAnswer(t, hostDaemon);

    await service.delete();
    await hasWeights(t, service.loadBalancer("outside"), undefined);
    await settle();
    await reaches(t, hostDaemon, [ingress]);
  },
);

/** As Calico's links to pods are. */
const unnumberedLink = ({ change }: HostChanges): Promise<void> =>
  change(
    inEachFamily((net) => `ip address delete ${net.podGateway}/${net.hostBits} dev pod-2`),
    inEachFamily((net) => `ip address add ${net.podGateway} dev pod-2; ip route replace ${net.local2} dev pod-2`),
  );

beside(
  "over a link with only a link-local address, the node sends from one of its own",
  unnumberedLink,
  async (t, stage) => {
    const { net, made, reaches } = stage;
    // Of its addresses, IPv6 prefers the one that has most leading bits in common with the destination.
    const far = net === IPV4 ? net.external(60_000) : "fd00:97::1";
    const link = await node.sh("ip -6 -o address show dev pod-2 scope link");
    const gateway = /fe80[^/]+/.exec(link)?.[0] ?? "";
    await node.sh(`
    ip -n pod-2 address add ${far} dev eth0
    ip route add ${far} dev pod-2
    ${net === IPV4 ? "" : `ip -n pod-2 -6 route replace default via ${gateway} dev eth0`}`);
    await node.serveEcho({ place: "pod-2", protocol: "TCP", address: far, port: ECHO_PORT });
    const service = await made([far], { spec: { type: "NodePort" } });
    const own = [net.node, net.podGateway, net.masqueraded, net.outsideLink];
    for (const target of [{ from: "node", address: far, port: ECHO_PORT } as const, service.nodePort("outside")]) {
      await reaches(t, target, [far]);
      const [answer] = await node.probe(target);
      t.ok(own.includes(answer?.source ?? ""), `${describe(target)} arrives from ${answer?.source}`);
    }
  },
);
