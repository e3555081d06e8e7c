/** Connections that reach IPVS by DNAT to the cluster IP: in-cluster ones to a Local address, and all to a foreign one. */
import type { Test } from "tap";
import type { Target } from "../../../hack/lab/agent/clients.js";
import type { Service } from "../../../hack/lab/service.js";
import { eventuallySame, outcomes } from "../support/packets.js";
import { EXTERNAL_LOCAL, INTERNAL_LOCAL, PROTOCOLS, type Cases, type Stage } from "../support/stage.js";

const IN_CLUSTER = ["client", "node"] as const;

async function sparePortsAdmitNobody(t: Test, stage: Stage, service: Service, direct: Target[]): Promise<void> {
  const spare = (await stage.virtualPorts(service.spec.clusterIP)).filter((port) => port !== 80);
  t.not(spare.length, 0, "the cluster IP has a spare port");
  await Promise.all(spare.flatMap((port) => direct.map((target) => stage.getsNoAnswer(t, { ...target, port }))));
}

export const DNAT_CASES: Cases = {
  async "in-cluster clients reach a host-network endpoint whose address another Service has"(t, stage) {
    const { net, made, loadBalancer, reaches } = stage;
    const other = await made([net.local2], { port: 81, spec: { externalIPs: [net.nodeB] } });
    t.teardown(() => other.delete());
    const service = await loadBalancer([net.local1, net.nodeB], EXTERNAL_LOCAL);
    for (const from of IN_CLUSTER) await reaches(t, service.loadBalancer(from), [net.local1, net.nodeB]);
  },

  async "an external IP reaches host-network endpoints on every protocol"(t, { net, made, newAddress, reaches }) {
    const both = [net.node, net.nodeB];
    for (const protocol of PROTOCOLS) {
      const [cluster, local] = [newAddress(), newAddress()];
      await made(both, { protocol, spec: { externalIPs: [cluster] } });
      const service = await made(both, { protocol, spec: { ...EXTERNAL_LOCAL, externalIPs: [local] } });
      await reaches(t, service.at(cluster, "outside"), both);
      await reaches(t, service.at(local, "outside"), [net.node], net.outside);
      for (const from of IN_CLUSTER) {
        for (const address of [cluster, local]) await reaches(t, service.at(address, from), both);
      }
    }
  },

  async "a connection through DNAT carries more than one exchange on every protocol"(t, stage) {
    const { net, newAddress, loadBalancer, reaches, hold, staysOn } = stage;
    const pairs = PROTOCOLS.flatMap((protocol) => [net.local1, net.node].map((backend) => ({ protocol, backend })));
    for (const { protocol, backend } of pairs) {
      const externalIp = newAddress();
      const service = await loadBalancer([backend], { ...EXTERNAL_LOCAL, externalIPs: [externalIp] }, { protocol });
      const inCluster = (["client", "pod-1", "node"] as const).map((from) => service.loadBalancer(from));
      for (const target of [service.at(externalIp, "outside"), ...inCluster]) {
        await reaches(t, target, [backend]);
        await staysOn(t, await hold(t, target, backend), backend);
      }
    }
  },

  async "a pod keeps its address on its way to a Local address"(t, { net, loadBalancer, reaches }) {
    const both = [net.local1, net.remote1];
    await reaches(t, (await loadBalancer(both, EXTERNAL_LOCAL)).loadBalancer("client"), both, net.client);
  },

  async "an internal Local policy does not narrow an external address, whose spare port admits nobody"(t, stage) {
    const { net, newAddress, loadBalancer, reaches } = stage;
    const both = [net.local1, net.remote1];
    for (const [protocol, policy] of [
      ["TCP", EXTERNAL_LOCAL],
      ["UDP", {}],
      ["SCTP", EXTERNAL_LOCAL],
    ] as const) {
      const externalIp = newAddress();
      const spec = { ...policy, ...INTERNAL_LOCAL, externalIPs: [externalIp] };
      const service = await loadBalancer(both, spec, { protocol });
      await reaches(t, service.clusterIp("client"), [net.local1]);
      for (const address of [service.loadBalancer("client").address, externalIp]) {
        await reaches(t, service.at(address, "outside"), policy === EXTERNAL_LOCAL ? [net.local1] : both);
        for (const from of IN_CLUSTER) await reaches(t, service.at(address, from), both);
      }
      const direct = (["outside", "client", "pod-1", "node"] as const).map((from) => service.clusterIp(from));
      direct.push({ ...service.clusterIp("node"), sender: net.node });
      await sparePortsAdmitNobody(t, stage, service, direct);
    }
  },

  async "the spare port of a Local external IP admits nobody"(t, stage) {
    const { net, made, newAddress, reaches } = stage;
    const address = newAddress();
    const service = await made([net.local1, net.remote1], { spec: { ...EXTERNAL_LOCAL, externalIPs: [address] } });
    await reaches(t, service.at(address, "outside"), [net.local1], net.outside);
    const direct = (["outside", ...IN_CLUSTER] as const).map((from) => service.clusterIp(from));
    await sparePortsAdmitNobody(t, stage, service, direct);
  },

  async "a Local external IP with no local endpoint serves only the cluster"(t, stage) {
    const { net, made, newAddress, settle, reaches, getsNoAnswer } = stage;
    const address = newAddress();
    const service = await made([net.local1, net.remote1], { spec: { ...EXTERNAL_LOCAL, externalIPs: [address] } });
    await reaches(t, service.at(address, "outside"), [net.local1], net.outside);
    await service.setEndpoints(net.remote1);
    await settle();
    for (const from of IN_CLUSTER) await reaches(t, service.at(address, from), [net.remote1]);
    await getsNoAnswer(t, service.at(address, "outside"));
  },

  async "a Service's scheduler holds for in-cluster clients of a Local address"(t, stage) {
    const { node, net, loadBalancer, reaches, settle, sticks } = stage;
    const all = [net.local1, net.local2, net.remote1, net.remote2];
    const service = await loadBalancer(all, EXTERNAL_LOCAL);
    await reaches(t, service.loadBalancer("client"), all);
    await service.patch({ metadata: { annotations: { "ipvs-proxy/scheduler": "sh" } } });
    await settle();
    const picked = outcomes(await node.probe(service.clusterIp("client")));
    t.strictSame(outcomes(await node.probe(service.loadBalancer("client"), 30)), picked, "as at the cluster IP");
    await sticks(t, service.loadBalancer("node"));
  },

  async "weights and counters hold for in-cluster clients of a Local address"(t, stage) {
    const { node, net, loadBalancer, reaches, connectionsCounted } = stage;
    const service = await loadBalancer([net.local1], EXTERNAL_LOCAL);
    await service.addSlice(`${service.name}-stable`, [net.remote1], { annotations: { "ipvs-proxy/weight": "3" } });
    await reaches(t, service.loadBalancer("client"), [net.local1, net.remote1]);
    const replies = await node.probe(service.loadBalancer("client"), 40);
    t.equal(replies.filter((reply) => reply.outcome === net.local1).length, 10, "the canary gets a quarter");
    const isCounted = async (): Promise<boolean> => (await connectionsCounted(service.clusterIp("client"))) >= 40;
    await eventuallySame(t, isCounted, true, "IPVS counts them");
  },
};
