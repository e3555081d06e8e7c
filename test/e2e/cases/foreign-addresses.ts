/** An external address that may be another host's loses only the Service's ports, by DNAT. */
import { ECHO_PORT, HOST_DAEMON_PORT, IPV4 } from "../../../hack/lab/topology.js";
import { until } from "../../../hack/lab/wait.js";
import { eventuallySame, SILENCE_MS } from "../support/packets.js";
import { EXTERNAL_LOCAL, type Cases } from "../support/stage.js";

/** Where the node can tell that, it holds under either semantics. */
export const NEEDED_ADDRESS_CASES: Cases = {
  async "another node's address as an external IP loses only the Service's port"(t, { net, made, reaches }) {
    const service = await made([net.local1], { spec: { externalIPs: [net.nodeB] } });
    for (const from of ["client", "node"] as const) {
      await reaches(t, service.at(net.nodeB, from), [net.local1]);
      await reaches(t, { from, address: net.nodeB, port: ECHO_PORT }, [net.nodeB]);
      await reaches(t, { from, address: net.remote1, port: ECHO_PORT }, [net.remote1]);
    }
  },

  async "a route's next hop as a balancer's address goes on routing"(t, stage) {
    const { node, net, made, newAddress, giveToOutside, reaches, leavesAlone } = stage;
    const [nextHop, beyond] = [newAddress(), newAddress()];
    for (const address of [nextHop, beyond]) await giveToOutside(address);
    await node.sh(`ip route add ${beyond} via ${nextHop} dev outside onlink`);
    const service = await made([net.local1], { ingress: nextHop });
    await reaches(t, service.loadBalancer("client"), [net.local1]);
    await leavesAlone(t, nextHop);
    await reaches(t, { from: "client", address: beyond, port: ECHO_PORT }, [beyond]);
  },

  async "an address that arrives on an interface has the host's ports, and no longer once it goes"(t, stage) {
    const { node, net, loadBalancer, reaches, isRefused } = stage;
    const target = (await loadBalancer([net.local1])).loadBalancer("outside");
    const hostPort = { ...target, port: HOST_DAEMON_PORT };
    await reaches(t, target, [net.local1]);
    await isRefused(t, hostPort);
    // As kube-vip takes an address.
    const answers = (wanted: boolean): Promise<void> =>
      until("the host's port follows", async () => Boolean((await node.probe(hostPort))[0]?.source) === wanted);
    await node.sh(`ip address add ${target.address} dev uplink`);
    await answers(true);
    await reaches(t, target, [net.local1]);
    await node.sh(`ip address delete ${target.address}/${net.hostBits} dev uplink`);
    await answers(false);
    await reaches(t, target, [net.local1]);
  },

  async "an ingress list that names this node leaves the other nodes reachable"(t, stage) {
    const { net, made, newAddress, giveToOutside, reaches, leavesAlone } = stage;
    const otherNode = newAddress();
    await giveToOutside(otherNode);
    const service = await made([net.local1], { port: 82, spec: { type: "LoadBalancer" } });
    await service.setIngress([net.node, otherNode]);
    await reaches(t, service.at(net.node, "outside"), [net.local1]);
    await reaches(t, service.at(otherNode, "client"), [net.local1]);
    await leavesAlone(t, otherNode);
    await stage.warnsOf(t, service.key, otherNode);
    await reaches(t, { from: "node", address: otherNode, port: ECHO_PORT }, [otherNode]);
  },

  async "loopback as a balancer's address leaves the host's loopback ports open"(t, { net, made, reaches, warnsOf }) {
    const address = net === IPV4 ? "127.0.0.1" : "::1";
    const service = await made([net.local1], { ingress: address, port: HOST_DAEMON_PORT });
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await reaches(t, { from: "node", address, port: HOST_DAEMON_PORT }, [address]);
    await warnsOf(t, service.key, address);
  },

  async "a cluster IP that is on one of the host's interfaces keeps the host's ports"(t, stage) {
    const { node, net, made, reaches } = stage;
    const target = (await made([net.local1])).clusterIp("client");
    const { address } = target;
    await node.sh(`ip address add ${address} dev uplink`);
    await reaches(t, { ...target, port: HOST_DAEMON_PORT }, [address]);
    await reaches(t, target, [net.local1]);
    await node.sh(`ip address delete ${address}/${net.hostBits} dev uplink`);
    await reaches(t, target, [net.local1]);
  },
};

export const FOREIGN_ADDRESS_CASES: Cases = {
  ...NEEDED_ADDRESS_CASES,

  async "a distant host's address as an external IP loses only the Service's port"(t, stage) {
    const { net, made, newAddress, giveToOutside, reaches, leavesAlone } = stage;
    const address = newAddress();
    await giveToOutside(address);
    const service = await made([net.local1], { spec: { externalIPs: [address] } });
    await reaches(t, service.at(address, "client"), [net.local1]);
    await leavesAlone(t, address);
    for (const from of ["client", "node"] as const) await reaches(t, { from, address, port: ECHO_PORT }, [address]);
  },

  async "the node answers no ARP or neighbour discovery for an address on its own network"(t, stage) {
    const { node, net, made, reaches, getsNoAnswer } = stage;
    const [ingress, externalIp] = [net.outsideLink.replace(/1$/, "240"), net.outsideLink.replace(/1$/, "241")];
    const service = await made([net.local1], { ingress, spec: { externalIPs: [externalIp] } });
    for (const address of [ingress, externalIp]) {
      await reaches(t, service.at(address, "client"), [net.local1]);
      await getsNoAnswer(t, service.at(address, "outside"));
      t.match(await node.sh(`ip -n outside neighbour show ${address}`), /INCOMPLETE|FAILED/);
      await node.sh(`ip -n outside route add ${address} via ${net.outsideLink}`);
      await reaches(t, service.at(address, "outside"), [net.local1]);
    }
  },

  async "a balancer may probe the node from its own address"(t, stage) {
    const { node, net, loadBalancer, giveToOutside, reaches } = stage;
    const service = await loadBalancer([net.local1, net.remote1], EXTERNAL_LOCAL);
    const { address: sender } = service.loadBalancer("client");
    await reaches(t, service.loadBalancer("client"), [net.local1, net.remote1]);
    await reaches(t, service.nodePort("outside"), [net.local1]);
    await giveToOutside(sender);
    const probe = { ...service.healthCheck(), sender, timeoutMs: 2000 };
    await eventuallySame(t, async () => (await node.httpGet(probe, "/healthz")).status, 200, "the probe is answered");
    await reaches(t, { ...service.nodePort("outside"), sender }, [net.local1], sender);
    await reaches(t, service.loadBalancer("client"), [net.local1, net.remote1]);
  },

  async "a packet that claims to come from a balancer does not cut its outside clients"(t, stage) {
    const { node, net, loadBalancer, reaches, hold, staysOn, isLocal, leavesAlone } = stage;
    const [busy, unused] = [await loadBalancer([net.local1]), await loadBalancer([net.local1])];
    const target = busy.loadBalancer("outside");
    await reaches(t, target, [net.local1]);
    await reaches(t, unused.loadBalancer("client"), [net.local1]);
    const flow = await hold(t, target, net.local1);
    const datagram = { from: "pod-2", protocol: "UDP", address: net.node, port: ECHO_PORT } as const;
    // The node ignores ARP from a local address, so the pod must know its gateway beforehand.
    await reaches(t, datagram, [net.node]);
    for (const service of [busy, unused]) {
      const { address: sender } = service.loadBalancer("outside");
      t.ok(await isLocal(sender), `${sender} is local`);
      await node.sh(`ip -n pod-2 address add ${sender} dev lo`);
      await node.probe({ ...datagram, sender, timeoutMs: SILENCE_MS });
    }
    // The later packet has had its effect, so the earlier one has been considered.
    await leavesAlone(t, unused.loadBalancer("outside").address);
    t.ok(await isLocal(target.address), "the address with clients is still local");
    await staysOn(t, flow, net.local1);
    await reaches(t, target, [net.local1]);
  },
};
