import { otherNetwork } from "../../../hack/lab/topology.js";
import { EXTERNAL_LOCAL, stageFor, type Cases } from "../support/stage.js";

const ranges = (...loadBalancerSourceRanges: string[]) => ({ loadBalancerSourceRanges });

export const SOURCE_RANGE_CASES: Cases = {
  async "source ranges admit a single host and nobody else"(t, { net, loadBalancer, reaches, getsNoAnswer }) {
    const service = await loadBalancer([net.local1], ranges(`${net.outside2}/${net.hostBits}`));
    await reaches(t, { ...service.loadBalancer("outside"), sender: net.outside2 }, [net.local1]);
    await Promise.all((["outside", "client"] as const).map((from) => getsNoAnswer(t, service.loadBalancer(from))));
    await reaches(t, service.nodePort("outside"), [net.local1]);
  },

  async "source ranges that include everything admit everyone"(t, { net, loadBalancer, reaches }) {
    const service = await loadBalancer([net.local1], ranges(net.remotePods, net.everything));
    for (const from of ["outside", "client", "node"] as const) {
      await reaches(t, service.loadBalancer(from), [net.local1]);
    }
  },

  async "source ranges shut the node out of one port and not of its neighbour"(t, stage) {
    const { net, made, loadBalancer, reaches, getsNoAnswer } = stage;
    const closed = await loadBalancer([net.local1], ranges(`${net.outside}/${net.hostBits}`));
    const open = await made([net.local1], { ingress: closed.loadBalancer("node").address, port: 81 });
    await reaches(t, closed.loadBalancer("outside"), [net.local1]);
    await reaches(t, open.loadBalancer("outside"), [net.local1]);
    await reaches(t, open.loadBalancer("node"), [net.local1]);
    await getsNoAnswer(t, closed.loadBalancer("node"));
  },

  async "source ranges hold for pods and the node under a Local policy"(t, stage) {
    const { net, strict, loadBalancer, reaches, getsNoAnswer } = stage;
    const spec = { ...EXTERNAL_LOCAL, ...ranges(`${net.outside}/${net.hostBits}`) };
    const service = await loadBalancer([net.local1, net.remote1], spec);
    await reaches(t, service.loadBalancer("outside"), [net.local1]);
    const shutOut = [service.loadBalancer("client"), service.loadBalancer("node")];
    if (strict) shutOut.push({ ...service.loadBalancer("node"), sender: net.node });
    await Promise.all(shutOut.map((target) => getsNoAnswer(t, target)));

    await service.patch({ spec: ranges(net.podRange, `${net.node}/${net.hostBits}`) });
    const backends = strict ? [net.local1, net.remote1] : [net.local1];
    await reaches(t, service.loadBalancer("client"), backends);
    await reaches(t, { ...service.loadBalancer("node"), sender: net.node }, backends);
  },

  async "source ranges that list the node's IP admit the node"(t, { net, loadBalancer, reaches }) {
    const service = await loadBalancer([net.remote1], ranges(`${net.node}/${net.hostBits}`));
    await reaches(t, service.loadBalancer("node"), [net.remote1]);
    await reaches(t, { ...service.loadBalancer("node"), sender: net.node }, [net.remote1]);
  },
};

export const STRICT_SOURCE_RANGE_CASES: Cases = {
  async "source ranges hold whatever address the node sends from"(
    t,
    { lab, net, loadBalancer, reaches, getsNoAnswer },
  ) {
    for (const backend of [net.remote1, net.node]) {
      const service = await loadBalancer([backend], ranges(`${net.outside}/${net.hostBits}`));
      await reaches(t, service.loadBalancer("outside"), [backend]);
      // No socket can be bound to an IPv6 address that has only a route.
      const isBound = (await lab.node.sh("ip -o address show dev kube-ipvs0")).includes(` ${service.spec.clusterIP}/`);
      const senders = [net.node, net.masqueraded, net.podGateway, ...(isBound ? [service.spec.clusterIP] : [])];
      await Promise.all(senders.map((sender) => getsNoAnswer(t, { ...service.loadBalancer("node"), sender })));
    }
  },

  async "source ranges that list the node's IP admit it from any of its addresses, and nobody else"(t, stage) {
    const { net, made, newAddress, connectedAddress, reaches, getsNoAnswer } = stage;
    for (const ingress of [newAddress(), connectedAddress()]) {
      const service = await made([net.remote1], { ingress, spec: ranges(`${net.node}/${net.hostBits}`) });
      await reaches(t, service.loadBalancer("node"), [net.remote1]);
      await reaches(t, { ...service.loadBalancer("node"), sender: net.podGateway }, [net.remote1]);
      await Promise.all((["outside", "client"] as const).map((from) => getsNoAnswer(t, service.loadBalancer(from))));
    }
  },

  async "source ranges hold on an address that is served by DNAT"(t, stage) {
    const { net, made, connectedAddress, reaches, getsNoAnswer } = stage;
    for (const policy of [{}, EXTERNAL_LOCAL]) {
      const spec = { ...policy, ...ranges(`${net.outside2}/${net.hostBits}`) };
      const service = await made([net.local1], { ingress: connectedAddress(), spec });
      await reaches(t, { ...service.loadBalancer("outside"), sender: net.outside2 }, [net.local1]);
      const barred = (["outside", "client", "node"] as const).map((from) => service.loadBalancer(from));
      await Promise.all(barred.map((target) => getsNoAnswer(t, target)));
      await reaches(t, service.clusterIp("client"), [net.local1]);
    }
  },

  async "source ranges of one family close the other, and the owner is told"(t, stage) {
    const { lab, proxy, net, newAddress, connectedAddress, made, reaches, fallsSilent, warnsOf } = stage;
    const closed = otherNetwork(net);
    const families = { ipFamilyPolicy: "RequireDualStack", ipFamilies: [net.family, closed.family] };
    const service = await made([net.local1], { spec: { type: "LoadBalancer", ...families } });
    await service.addSlice(`${service.name}-other`, [closed.local1]);
    const other = stageFor(lab, proxy, closed);
    const [named, unnamed] = [
      [newAddress(), connectedAddress()],
      [other.newAddress(), other.connectedAddress()],
    ];
    await service.setIngress([...named, ...unnamed]);
    for (const address of unnamed) await reaches(t, service.at(address, "outside"), [closed.local1]);

    await service.patch({ spec: ranges(net.outsideRange) });
    const barred = unnamed.flatMap((address) =>
      (["outside", "client", "node"] as const).map((from) => service.at(address, from)),
    );
    await Promise.all(barred.map((target) => fallsSilent(t, target)));
    for (const address of named) await reaches(t, service.at(address, "outside"), [net.local1]);
    await warnsOf(t, service.key, closed.family);
  },

  async "source ranges do not cover an external IP, and the owner is told"(t, stage) {
    const { net, made, newAddress, reaches, warnsOf } = stage;
    const address = newAddress();
    const spec = { type: "LoadBalancer", externalIPs: [address], ...ranges(net.remotePods) };
    const service = await made([net.local1], { spec });
    await reaches(t, service.at(address, "outside"), [net.local1]);
    await warnsOf(t, service.key, "loadBalancerSourceRanges");
  },
};
