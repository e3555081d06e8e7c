import { terminating, unready } from "../../../hack/lab/service.js";
import { ECHO_PORT, HOST_DAEMON_PORT, IPV4, otherNetwork } from "../../../hack/lab/topology.js";
import { PROTOCOLS, type Cases } from "../support/stage.js";

const inZone = (address: string, name: string) => ({ address, hints: { forZones: [{ name }] } });
const onNode = (address: string, name: string) => ({ address, hints: { forNodes: [{ name }] } });

export const CLUSTER_IP_CASES: Cases = {
  async "a cluster IP spreads pods and the node on every protocol"(t, { net, made, reaches }) {
    const backends = [net.local1, net.remote1];
    for (const protocol of PROTOCOLS) {
      const service = await made(backends, { protocol });
      await reaches(t, service.clusterIp("client"), backends, net.client);
      await reaches(t, service.clusterIp("node"), backends);
    }
  },

  async "a cluster IP masquerades a client from off the cluster"(t, { net, made, reaches }) {
    await reaches(t, (await made([net.remote1])).clusterIp("outside"), [net.remote1], net.masqueraded);
  },

  async "a dual-stack Service answers on both its addresses"(t, { net, made, reaches }) {
    const other = otherNetwork(net);
    const spec = { ipFamilyPolicy: "RequireDualStack", ipFamilies: [net.family, other.family] };
    const service = await made([net.local1], { spec });
    await service.addSlice(`${service.name}-other`, [other.remote1]);
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await reaches(t, service.at(service.spec.clusterIPs[1] ?? "", "client"), [other.remote1]);
  },

  async "a pod reaches itself"(t, { net, made, reaches }) {
    await reaches(t, (await made([net.local1])).clusterIp("pod-1"), [net.local1]);
  },

  async "a Service with no endpoints refuses at once"(t, { made, isRefused }) {
    await isRefused(t, (await made([])).clusterIp("client"));
  },

  async "an unready endpoint gets nothing"(t, { net, made, reaches }) {
    await reaches(t, (await made([net.local1, unready(net.local2)])).clusterIp("client"), [net.local1]);
  },

  async "a terminating endpoint is the last resort"(t, { net, made, reaches }) {
    const service = await made([net.local1, terminating(net.local2)]);
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await service.setEndpoints(terminating(net.local2));
    await reaches(t, service.clusterIp("client"), [net.local2]);
  },

  async "zone and node hints are followed"(t, { net, made, reaches }) {
    const service = await made([inZone(net.local1, "zone-a"), inZone(net.remote1, "zone-b")]);
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await service.setEndpoints(onNode(net.local1, "node-b"), onNode(net.remote1, "node-a"));
    await reaches(t, service.clusterIp("client"), [net.remote1]);
  },

  async "client-IP affinity sticks"(t, { net, made, sticks }) {
    const service = await made([net.local1, net.local2, net.remote1], { spec: { sessionAffinity: "ClientIP" } });
    await sticks(t, service.clusterIp("client"));
  },

  async "a deleted Service stops answering"(t, { net, loadBalancer, reaches, hasWeights, getsNoAnswer }) {
    const service = await loadBalancer([net.local1]);
    const targets = [service.clusterIp("client"), service.nodePort("outside"), service.loadBalancer("outside")];
    for (const target of targets) await reaches(t, target, [net.local1]);
    await service.delete();
    for (const target of targets) await hasWeights(t, target, undefined);
    await Promise.all(targets.map((target) => getsNoAnswer(t, target)));
  },

  async "a cluster IP does not expose the host's ports"(t, { net, made, reaches, isRefused }) {
    const service = await made([net.local1]);
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await reaches(t, { from: "client", address: net.node, port: HOST_DAEMON_PORT }, [net.node]);
    await isRefused(t, { ...service.clusterIp("client"), port: HOST_DAEMON_PORT });
  },

  async "ports are matched by name"(t, { net, made, settle, hasWeights, isRefused, reaches }) {
    const service = await made([net.local1]);
    const ports = ["a", "b", "c"].map((name, index) => ({ name, port: ECHO_PORT + index, protocol: "TCP" }));
    await service.patchSlice({ ports });
    await settle();
    await hasWeights(t, service.clusterIp("client"), {});
    await isRefused(t, service.clusterIp("client"));
    await service.patch({ spec: { ports: [{ name: "a", port: 80 }] } });
    await reaches(t, service.clusterIp("client"), [net.local1]);
  },

  async "a Service port may equal another Service's node port"(t, { net, made, reaches }) {
    const port = net === IPV4 ? 30004 : 30006; // From the band that is never given out at random.
    const queue = await made([net.local1], { port });
    const web = await made([net.remote1], { spec: { type: "NodePort", ports: [{ port: 80, nodePort: port }] } });
    await reaches(t, web.nodePort("outside"), [net.remote1]);
    await reaches(t, queue.clusterIp("client"), [net.local1]);
  },
};
