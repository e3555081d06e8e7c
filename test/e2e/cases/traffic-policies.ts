import { terminating } from "../../../hack/lab/service.js";
import { eventuallySame } from "../support/packets.js";
import { EXTERNAL_LOCAL, INTERNAL_LOCAL, PROTOCOLS, type Cases } from "../support/stage.js";

export const TRAFFIC_POLICY_CASES: Cases = {
  async "an external Local policy keeps outside clients on the node, unmasked"(t, stage) {
    const { net, strict, newAddress, loadBalancer, reaches } = stage;
    for (const protocol of PROTOCOLS) {
      const externalIp = newAddress();
      const spec = { ...EXTERNAL_LOCAL, externalIPs: [externalIp] };
      const service = await loadBalancer([net.local1, net.remote1], spec, { protocol });
      const addresses = [service.loadBalancer("outside").address, externalIp];
      await reaches(t, service.nodePort("outside"), [net.local1], net.outside);
      for (const address of addresses) {
        await reaches(t, service.at(address, "outside"), [net.local1], net.outside);
        const fromInside = strict ? [net.local1, net.remote1] : [net.local1];
        for (const from of ["client", "pod-1", "node"] as const)
          await reaches(t, service.at(address, from), fromInside);
      }
    }
  },

  async "an external Local policy serves from a host-network endpoint"(t, { net, strict, loadBalancer, reaches }) {
    const service = await loadBalancer([net.node, net.remote1], EXTERNAL_LOCAL);
    await reaches(t, service.loadBalancer("outside"), [net.node], net.outside);
    for (const from of ["client", "node"] as const) {
      await reaches(t, service.loadBalancer(from), strict ? [net.node, net.remote1] : [net.node]);
    }
  },

  async "an external Local policy with no local endpoint still serves the cluster"(t, stage) {
    const { net, strict, loadBalancer, reaches, getsNoAnswer } = stage;
    const service = await loadBalancer([net.remote1], EXTERNAL_LOCAL);
    await reaches(t, service.loadBalancer("client"), [net.remote1]);
    await reaches(t, service.loadBalancer("node"), [net.remote1]);
    const fromOutside = [service.loadBalancer("outside"), service.nodePort("outside")];
    await Promise.all(fromOutside.map((each) => (strict ? getsNoAnswer(t, each) : reaches(t, each, [net.remote1]))));
  },

  async "an external Local policy follows endpoints on and off the node"(t, stage) {
    const { net, strict, loadBalancer, settle, reaches, getsNoAnswer } = stage;
    const service = await loadBalancer([net.remote1], EXTERNAL_LOCAL);
    await service.setEndpoints(terminating(net.local1), net.remote1);
    await reaches(t, service.loadBalancer("outside"), [net.local1], net.outside);
    await reaches(t, service.loadBalancer("client"), [strict ? net.remote1 : net.local1]);
    await service.setEndpoints(net.remote2);
    await settle();
    await reaches(t, service.loadBalancer("client"), [net.remote2]);
    if (strict) await getsNoAnswer(t, service.loadBalancer("outside"));
  },

  async "affinity holds for pods and the node under an external Local policy"(t, stage) {
    const { net, loadBalancer, reaches, settle, sticks } = stage;
    const all = [net.local1, net.local2, net.remote1, net.remote2];
    const service = await loadBalancer(all, EXTERNAL_LOCAL);
    // Until the in-cluster DNAT rule is written, pods reach only the local endpoints.
    await reaches(t, service.loadBalancer("client"), stage.strict ? all : [net.local1, net.local2]);
    await service.patch({ spec: { sessionAffinity: "ClientIP" } });
    await settle();
    for (const from of ["client", "node", "outside"] as const) await sticks(t, service.loadBalancer(from));
  },

  async "the health-check port counts local endpoints"(t, { node, net, loadBalancer }) {
    const service = await loadBalancer([net.local1, net.local2, net.remote1], EXTERNAL_LOCAL);
    const read = async (): Promise<unknown> => {
      const { status, body } = await node.httpGet(service.healthCheck(), "/healthz");
      return [status, /"localEndpoints": (\d+)/.exec(body)?.[1]];
    };
    await eventuallySame(t, read, [200, "2"], "healthy with two");
    await service.setEndpoints(terminating(net.local1), net.remote1);
    await eventuallySame(t, read, [503, "0"], "unhealthy with none that is ready");
  },

  async "an internal Local policy stays on the node"(t, { net, made, reaches, hasWeights, getsNoAnswer }) {
    const service = await made([net.local1, net.remote1], { spec: INTERNAL_LOCAL });
    await reaches(t, service.clusterIp("client"), [net.local1]);
    const elsewhere = await made([net.remote1], { spec: INTERNAL_LOCAL });
    await hasWeights(t, elsewhere.clusterIp("client"), {});
    await getsNoAnswer(t, elsewhere.clusterIp("client"));
  },

  async "an internal Local policy beside a node port falls back only when compatible"(t, stage) {
    const { net, strict, made, reaches, hasWeights, getsNoAnswer } = stage;
    const service = await made([net.remote1], { spec: { type: "NodePort", ...INTERNAL_LOCAL } });
    await reaches(t, service.nodePort("outside"), [net.remote1]);
    const target = service.clusterIp("client");
    await hasWeights(t, target, strict ? {} : { [net.remote1]: 1 });
    await (strict ? getsNoAnswer(t, target) : reaches(t, target, [net.remote1]));
  },
};
