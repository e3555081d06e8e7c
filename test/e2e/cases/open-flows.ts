/** What becomes of open connections and flows when endpoints change. */
import type { Test } from "tap";
import { terminating, unready } from "../../../hack/lab/service.js";
import { IPV4, type Protocol } from "../../../hack/lab/topology.js";
import { describe, eventuallySame, outcomes, SILENCE_MS } from "../support/packets.js";
import { EXTERNAL_LOCAL, INTERNAL_LOCAL, type Cases, type Stage } from "../support/stage.js";

export const OPEN_FLOW_CASES: Cases = {
  async "a TCP connection outlives its endpoint, which may return"(t, stage) {
    const { net, made, hold, hasWeights, reaches, staysOn } = stage;
    const service = await made([net.local1]);
    const target = service.clusterIp("client");
    const flow = await hold(t, target, net.local1);
    await service.setEndpoints(net.local2);
    await hasWeights(t, target, { [net.local1]: 0, [net.local2]: 1 });
    await reaches(t, target, [net.local2]);
    await staysOn(t, flow, net.local1);
    await service.setEndpoints(net.local1, net.local2);
    await hasWeights(t, target, { [net.local1]: 1, [net.local2]: 1 });
    await staysOn(t, flow, net.local1);
  },

  async "a reused source port reaches the live endpoint"(t, { node, net, made, hasWeights }) {
    const service = await made([net.local1]);
    const target = { ...service.clusterIp("client"), senderPort: 20_000 };
    t.strictSame(outcomes(await node.probe(target)), [net.local1]);
    await service.setEndpoints(net.local2);
    await hasWeights(t, target, { [net.local1]: 0, [net.local2]: 1 });
    t.strictSame(outcomes(await node.probe(target)), [net.local2]);
  },

  async "a client that called before there was a Service connects from the same port"(t, stage) {
    const { node, net, made, newAddress, reaches } = stage;
    const addresses = [newAddress(), newAddress()] as const;
    const targets = addresses.map((address) => ({ from: "outside", address, port: 80, senderPort: 20_001 }) as const);
    const entryOf = ({ address }: { address: string }): Promise<string> =>
      node.sh(`conntrack -L -p tcp --orig-dst ${address} --orig-port-src 20001`);
    for (const target of targets) {
      await node.probe({ ...target, timeoutMs: 100 });
      t.match(await entryOf(target), "[UNREPLIED]");
    }
    const service = await made([net.remote1], { ingress: addresses[0], spec: { externalIPs: [addresses[1]] } });
    for (const target of targets) {
      await reaches(t, service.at(target.address, "outside"), [net.remote1]);
      await eventuallySame(t, () => entryOf(target), "", "the unanswered entry goes");
      t.strictSame(await node.probe(target), [{ outcome: net.remote1, source: net.masqueraded }]);
    }
  },

  async "affinity ends when its endpoint goes"(t, { net, made, reaches }) {
    const service = await made([net.local1], { spec: { sessionAffinity: "ClientIP" } });
    await reaches(t, service.clusterIp("client"), [net.local1]);
    await service.setEndpoints(net.local2);
    await reaches(t, service.clusterIp("client"), [net.local2]);
  },

  async "a UDP flow stays while its endpoint serves, and moves when it stops"(t, stage) {
    const { net, loadBalancer, settle, hold, reaches, staysOn, movesTo, hasWeights } = stage;
    const service = await loadBalancer([net.local1], {}, { protocol: "UDP" });
    const targets = [service.clusterIp("client"), service.nodePort("outside"), service.loadBalancer("outside")];
    const flows = await Promise.all(targets.map((target) => hold(t, target, net.local1)));
    await service.setEndpoints(terminating(net.local1), net.remote1);
    await settle();
    for (const target of targets) await reaches(t, target, [net.remote1]);
    for (const flow of flows) await staysOn(t, flow, net.local1);
    await service.setEndpoints(unready(net.local1), net.remote1);
    for (const target of targets) await hasWeights(t, target, { [net.remote1]: 1 });
    await Promise.all(flows.map((flow) => movesTo(t, flow, net.remote1)));
  },

  async "a pod's UDP flow to a Local address leaves a removed endpoint"(t, stage) {
    const { net, loadBalancer, hold, movesTo } = stage;
    const service = await loadBalancer([net.local1], EXTERNAL_LOCAL, { protocol: "UDP" });
    const flow = await hold(t, service.loadBalancer("client"), net.local1);
    await service.setEndpoints(net.local2);
    await movesTo(t, flow, net.local2);
    await service.setEndpoints(net.remote1);
    await movesTo(t, flow, net.remote1);
  },

  async "an SCTP association stays while its endpoint serves"(t, stage) {
    const { net, made, hold, reaches, staysOn, hasWeights } = stage;
    const service = await made([net.local1], { protocol: "SCTP" });
    const target = service.clusterIp("client");
    const flow = await hold(t, target, net.local1);
    await service.setEndpoints(terminating(net.local1), net.local2);
    await reaches(t, target, [net.local2]);
    await staysOn(t, flow, net.local1);
    await service.setEndpoints(net.local2);
    await hasWeights(t, target, { [net.local2]: 1 });
  },

  async "a UDP flow older than its Service recovers"(t, { node, net, made, movesTo }) {
    const clusterIP = net === IPV4 ? "10.96.0.53" : "fd00:96::53"; // From the band that is never given out at random.
    const flow = await node.hold({
      from: "outside",
      address: clusterIP,
      port: 80,
      protocol: "UDP",
      timeoutMs: SILENCE_MS,
    });
    t.equal((await flow.ask()).source, undefined, "at first nothing answers");
    await made([net.remote1], { protocol: "UDP", spec: { clusterIP } });
    await movesTo(t, flow, net.remote1);
  },

  async "a pod's UDP flow older than its endpoints recovers"(t, { node, net, loadBalancer, movesTo }) {
    const service = await loadBalancer([], {}, { protocol: "UDP" });
    const targets = [service.clusterIp("client"), service.loadBalancer("client"), service.nodePort("client")];
    const flows = await Promise.all(targets.map((target) => node.hold({ ...target, timeoutMs: SILENCE_MS })));
    for (const flow of flows) t.equal((await flow.ask()).source, undefined, "at first nothing answers");
    await service.setEndpoints(net.remote1);
    await Promise.all(flows.map((flow) => movesTo(t, flow, net.remote1)));
  },
};

export const STRICT_OPEN_FLOW_CASES: Cases = {
  async "a connection to a pod that has terminated is reset"(t, stage) {
    const { net, settle, staysOn, isReset, reaches } = stage;
    const { service, targets, flows } = await flowsOnEveryPath(t, stage, "TCP");
    await service.setEndpoints(terminating(net.local1), net.local2);
    await settle();
    for (const { flow } of flows) await staysOn(t, flow, net.local1);
    await service.setEndpoints(net.local2);
    await Promise.all(flows.map(({ flow, target }) => isReset(t, flow, describe(target))));
    for (const target of targets) await reaches(t, target, [net.local2]);
  },

  async "a connection to an endpoint that left while ready drains, on every path"(t, stage) {
    const { net, settle, staysOn, reaches } = stage;
    const { service, targets, flows } = await flowsOnEveryPath(t, stage, "TCP");
    await service.setEndpoints(net.local2);
    await settle();
    for (const target of targets) await reaches(t, target, [net.local2]);
    for (const { flow } of flows) await staysOn(t, flow, net.local1);
  },

  async "a UDP flow leaves an endpoint that is not ready and says nothing of serving"(t, stage) {
    const { net, movesTo } = stage;
    const { service, flows } = await flowsOnEveryPath(t, stage, "UDP");
    await service.setEndpoints({ address: net.local1, conditions: { ready: false } }, net.local2);
    await Promise.all(flows.map(({ flow }) => movesTo(t, flow, net.local2)));
  },

  async "a UDP flow leaves another node when the internal policy turns Local"(t, stage) {
    const { net, made, hold, settle, staysOn, movesTo } = stage;
    const service = await made([net.remote1], { protocol: "UDP" });
    const flow = await hold(t, service.clusterIp("client"), net.remote1);
    await service.setEndpoints(net.local1, net.remote1);
    await settle();
    await staysOn(t, flow, net.remote1);
    await service.patch({ spec: INTERNAL_LOCAL });
    await movesTo(t, flow, net.local1);
  },

  async "a UDP flow older than its external IP recovers"(t, { node, net, made, newAddress, movesTo }) {
    const address = newAddress();
    const flow = await node.hold({ from: "client", address, port: 80, protocol: "UDP", timeoutMs: SILENCE_MS });
    t.equal((await flow.ask()).source, undefined, "at first nothing answers");
    await made([net.remote1], { protocol: "UDP", spec: { externalIPs: [address] } });
    await movesTo(t, flow, net.remote1);
  },
};

/** Opens flows to `local1`: through IPVS alone, by in-cluster DNAT, and by the DNAT of an external IP. */
async function flowsOnEveryPath(t: Test, { net, newAddress, loadBalancer, reaches, hold }: Stage, protocol: Protocol) {
  const externalIp = newAddress();
  const service = await loadBalancer([net.local1], { ...EXTERNAL_LOCAL, externalIPs: [externalIp] }, { protocol });
  const external = (["outside", "client", "node"] as const).flatMap((from) => [
    service.loadBalancer(from),
    service.at(externalIp, from),
  ]);
  const targets = [service.clusterIp("client"), service.nodePort("outside"), ...external];
  for (const target of targets) await reaches(t, target, [net.local1]);
  const flows = await Promise.all(targets.map(async (target) => ({ target, flow: await hold(t, target, net.local1) })));
  return { service, targets, flows };
}
