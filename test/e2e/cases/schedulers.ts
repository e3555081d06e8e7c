import { outcomes } from "../support/packets.js";
import type { Cases } from "../support/stage.js";

export const SCHEDULER_CASES: Cases = {
  async "hashing schedulers never refuse a client because a server is draining"(t, stage) {
    const { node, net, made, virtualServer, hasWeights, staysOn } = stage;
    const all = [net.local1, net.local2, net.remote1];
    for (const [scheduler, settings, connections] of [
      ["mh", /^mh .*fallback.*port/, 300],
      ["sh", /^sh .*fallback/, 10],
    ] as const) {
      const service = await made(all, { annotations: { "ipvs-proxy/scheduler": scheduler } });
      const target = service.clusterIp("client");
      t.match((await virtualServer(target))?.settings, settings);
      const flow = await node.hold(target);
      const draining = (await flow.ask()).outcome;
      const live = all.filter((address) => address !== draining);
      await service.setEndpoints(...live);
      await hasWeights(t, target, Object.fromEntries(all.map((address) => [address, live.includes(address) ? 1 : 0])));
      const strays = outcomes(await node.probe(target, connections)).filter((outcome) => !live.includes(outcome));
      t.strictSame(strays, [], `under ${scheduler}, all new connections land on live endpoints`);
      await staysOn(t, flow, draining);
    }
  },

  async "annotations choose a scheduler's flags, in our spelling or kube-router's"(t, stage) {
    const { net, made, reaches, sticks } = stage;
    const backends = [net.local1, net.remote1];
    const byHost = { "ipvs-proxy/scheduler": "mh", "ipvs-proxy/scheduler-flags": "fallback" };
    await sticks(t, (await made(backends, { annotations: byHost })).clusterIp("client"));
    const byPort = { "kube-router.io/service.scheduler": "mh", "kube-router.io/service.schedflags": "flag-1,flag-2" };
    await reaches(t, (await made(backends, { annotations: byPort })).clusterIp("client"), backends);
  },

  async "a slice's weight sets its share of connections"(t, { node, net, made, hasWeights }) {
    const service = await made([net.local1], { annotations: { "ipvs-proxy/scheduler": "wrr" } });
    await service.addSlice(`${service.name}-stable`, [net.remote1], { annotations: { "ipvs-proxy/weight": "3" } });
    const target = service.clusterIp("client");
    await hasWeights(t, target, { [net.local1]: 1, [net.remote1]: 3 });
    const replies = await node.probe(target, 40);
    t.equal(replies.filter((reply) => reply.outcome === net.local1).length, 10, "the canary gets a quarter");
  },

  async "a bad annotation leaves the Service on the defaults"(t, { net, made, reaches, virtualServer, warnsOf }) {
    const service = await made([net.local1, net.remote1], { annotations: { "ipvs-proxy/scheduler": "fastest" } });
    await reaches(t, service.clusterIp("client"), [net.local1, net.remote1]);
    t.match((await virtualServer(service.clusterIp("client")))?.settings, /^rr\b/);
    await warnsOf(t, service.key, "wlc");
  },
};

const weight = (value: string) => ({ "ipvs-proxy/weight": value });

export const STRICT_SCHEDULER_CASES: Cases = {
  async "weights take effect with no scheduler named"(t, { node, net, made, hasWeights, settle }) {
    const service = await made([net.local1]);
    await service.addSlice(`${service.name}-stable`, [net.remote1], { annotations: weight("19") });
    const target = service.clusterIp("client");
    await hasWeights(t, target, { [net.local1]: 1, [net.remote1]: 19 });
    await settle();
    const replies = await node.probe(target, 40);
    t.equal(replies.filter((reply) => reply.outcome === net.local1).length, 2, "the canary gets one in twenty");
  },

  async "one bad weight voids the Service's weights, and the owner is told"(t, stage) {
    const { node, net, made, settle, warnsOf } = stage;
    const service = await made([], { annotations: { "ipvs-proxy/scheduler": "wrr" } });
    await service.addSlice(`${service.name}-canary`, [net.local1], { annotations: weight("5") });
    await service.addSlice(`${service.name}-stable`, [net.remote1], { annotations: weight("95%") });
    await settle();
    const replies = await node.probe(service.clusterIp("client"), 20);
    t.equal(replies.filter((reply) => reply.outcome === net.local1).length, 10, "the canary gets half");
    await warnsOf(t, service.key, "weight");
  },

  async "dh serves new clients while the server that it picked is draining"(t, stage) {
    const { node, net, made, settle, reaches, staysOn } = stage;
    const both = [net.local1, net.remote1];
    const service = await made(both, { annotations: { "ipvs-proxy/scheduler": "dh" } });
    const flow = await node.hold(service.clusterIp("client"));
    const draining = (await flow.ask()).outcome;
    const live = both.filter((address) => address !== draining);
    t.equal(live.length, 1, "the first connection is answered");
    await service.setEndpoints(...live);
    await settle();
    await reaches(t, service.clusterIp("client"), live);
    await staysOn(t, flow, draining);
  },
};
