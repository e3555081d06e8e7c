/** Services that are too large, or that list what the cluster gave to another. */
import { setTimeout as sleep } from "node:timers/promises";
import { ECHO_PORT } from "../../../hack/lab/topology.js";
import { many, podIp } from "../../support/objects.js";
import type { Cases } from "../support/stage.js";

export const GREEDY_CASES: Cases = {
  async "an older Service cannot take a balancer's address or a node port by listing it"(t, stage) {
    const { net, made, loadBalancer, settle, reaches, getsNoAnswer, warnsOf } = stage;
    const older = await made([net.remote1]);
    await sleep(1000); // Creation times are in whole seconds.
    const owner = await loadBalancer([net.local1], { loadBalancerSourceRanges: [`${net.outside}/${net.hostBits}`] });
    const [balancer, nodePort] = [owner.loadBalancer("outside"), owner.nodePort("outside")];
    const ports = [balancer, nodePort].map(({ port }) => ({ name: `p${port}`, port, targetPort: ECHO_PORT }));
    await older.patch({ spec: { externalIPs: [balancer.address, nodePort.address], ports } });
    await older.patchSlice({ ports: ports.map(({ name }) => ({ name, port: ECHO_PORT })) });
    await settle();
    await reaches(t, { ...balancer, port: nodePort.port }, [net.remote1]);
    await reaches(t, nodePort, [net.local1]);
    await reaches(t, balancer, [net.local1]);
    await getsNoAnswer(t, { ...balancer, sender: net.outside2 });
    await warnsOf(t, older.key, owner.key);
    await older.delete();
  },
};

/** These are slow, and the same in both families. */
export const OVERSIZED_CASES: Cases = {
  async "a Service with more endpoints than mh has slots goes on following them"(t, stage) {
    const { net, made, reaches, warnsOf } = stage;
    const service = await made([net.local1], { annotations: { "ipvs-proxy/scheduler": "mh" } });
    for (let slice = 0; slice < 6; slice++) {
      const idle = many(700, (n) => podIp(slice * 700 + n, 100));
      await service.addSlice(`${service.name}-${slice}`, idle, { annotations: { "ipvs-proxy/weight": "0" } });
    }
    await service.setEndpoints(net.remote1);
    await reaches(t, service.clusterIp("client"), [net.remote1]);
    await warnsOf(t, service.key, "4093");
    await service.delete();
  },

  async "a balancer whose source ranges are over the budget is closed, and the rest is served"(t, stage) {
    const { net, loadBalancer, reaches, fallsSilent, warnsOf } = stage;
    const service = await loadBalancer([net.local1]);
    await reaches(t, service.loadBalancer("outside"), [net.local1]);
    const ports = many(50, (n) => ({ name: `p${n}`, port: 80 + n, targetPort: ECHO_PORT }));
    await service.patch({ spec: { ports, loadBalancerSourceRanges: many(3000, (n) => `${podIp(n, 172)}/32`) } });
    await service.patchSlice({ ports: [{ name: "p0", port: ECHO_PORT }] });
    await warnsOf(t, service.key, "OverBudget", "service-budget");
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await fallsSilent(t, service.loadBalancer("outside"));
    await service.delete();
  },
};
