/** Node ports, external IPs and load-balancer addresses. */
import { setTimeout as sleep } from "node:timers/promises";
import { API_SERVER, HOST_DAEMON_PORT, IPV4 } from "../../../hack/lab/topology.js";
import { eventuallySame } from "../support/packets.js";
import { EXTERNAL_LOCAL, PROTOCOLS, type Cases } from "../support/stage.js";

export const EXTERNAL_CASES: Cases = {
  async "every external front end answers everyone on every protocol"(t, stage) {
    const { net, newAddress, loadBalancer, reaches } = stage;
    for (const protocol of PROTOCOLS) {
      const externalIp = newAddress();
      const service = await loadBalancer([net.remote1], { externalIPs: [externalIp] }, { protocol });
      for (const from of ["outside", "client", "node"] as const) {
        for (const target of [service.nodePort(from), service.loadBalancer(from), service.at(externalIp, from)]) {
          await reaches(t, target, [net.remote1], net.masqueraded);
        }
      }
    }
  },

  async "a pod reaches itself through a load-balancer address"(t, { net, loadBalancer, reaches }) {
    await reaches(t, (await loadBalancer([net.local1])).loadBalancer("pod-1"), [net.local1]);
  },

  async "a host-network endpoint is reached by every address"(t, { net, loadBalancer, reaches }) {
    const service = await loadBalancer([net.node]);
    for (const from of ["node", "client", "outside"] as const) {
      await reaches(t, service.clusterIp(from), [net.node]);
      await reaches(t, service.loadBalancer(from), [net.node]);
    }
  },

  async "a load-balancer address refuses its other ports, the host's among them"(t, stage) {
    const { net, loadBalancer, reaches, isRefused } = stage;
    const target = (await loadBalancer([net.local1])).loadBalancer("outside");
    await reaches(t, target, [net.local1]);
    for (const port of [81, HOST_DAEMON_PORT]) await isRefused(t, { ...target, port });
  },

  async "an external address with no endpoints refuses at once"(t, stage) {
    const { net, newAddress, loadBalancer, settle, reaches, isRefused } = stage;
    for (const protocol of ["TCP", "UDP"] as const) {
      const externalIp = newAddress();
      const service = await loadBalancer([net.local1], { externalIPs: [externalIp] }, { protocol });
      const targets = (["outside", "client"] as const).flatMap((from) => [
        service.loadBalancer(from),
        service.at(externalIp, from),
      ]);
      for (const target of targets) await reaches(t, target, [net.local1]);
      await service.setEndpoints();
      await settle();
      for (const target of targets) await isRefused(t, target);
    }
  },

  async "the health check node port answers on the balancer's address"(t, stage) {
    const { node, net, made, newAddress, connectedAddress } = stage;
    for (const ingress of [newAddress(), connectedAddress()]) {
      const service = await made([net.local1], { ingress, spec: EXTERNAL_LOCAL });
      const probe = { ...service.healthCheck(), address: ingress, timeoutMs: 2000 };
      await eventuallySame(t, async () => (await node.httpGet(probe, "/healthz")).status, 200, `on ${ingress}`);
    }
  },

  async "a balancer in proxy mode keeps its address, and may probe from it"(t, stage) {
    const { net, node, strict, loadBalancer, reaches, hasWeights } = stage;
    const service = await loadBalancer([net.local1], {}, { ipMode: "Proxy" });
    const target = service.loadBalancer("client");
    const healthProbe = { ...service.nodePort("outside"), sender: target.address };
    await node.sh(`ip -n outside address add ${target.address} dev eth0`);
    await node.serveEcho({ place: "outside", protocol: "TCP", address: target.address, port: target.port });
    await reaches(t, target, [target.address]);
    await reaches(t, healthProbe, [net.local1]);

    await service.setIpMode("VIP");
    await reaches(t, target, [net.local1]);
    if (strict) await reaches(t, healthProbe, [net.local1]);

    await service.setIpMode("Proxy");
    await hasWeights(t, target, undefined);
    await reaches(t, target, [target.address]);
    await reaches(t, healthProbe, [net.local1]);
  },

  async "the node's own address as an external IP keeps its other ports"(t, { net, made, reaches }) {
    const service = await made([net.remote1], { spec: { type: "NodePort", externalIPs: [net.node] } });
    await reaches(t, service.at(net.node, "outside"), [net.remote1]);
    await reaches(t, service.nodePort("outside"), [net.remote1]);
    await reaches(t, { from: "outside", address: net.node, port: HOST_DAEMON_PORT }, [net.node]);
  },

  async "the gateway's address as an external IP does not cut the node off"(t, stage) {
    const { net, strict, made, reaches, boundAddresses, warnsOf } = stage;
    const service = await made([net.local1], { spec: { externalIPs: [net.outside] } });
    await reaches(t, service.at(net.outside, "client"), [net.local1]);
    await reaches(t, service.clusterIp("outside"), [net.local1]);
    t.notOk((await boundAddresses()).includes(net.outside), "the address is not bound");
    if (!strict) await warnsOf(t, service.key, net.outside);
  },

  async "the API server's address as an external IP does not cut the node off"(t, stage) {
    const { node, net, strict, made, reaches, warnsOf } = stage;
    const port = net === IPV4 ? 84 : 86;
    const service = await made([IPV4.local1], { net: IPV4, port, spec: { externalIPs: [API_SERVER] } });
    await reaches(t, service.at(API_SERVER, "client"), [IPV4.local1]);
    const { body } = await node.httpGet({ from: "node", address: API_SERVER, port: 6443 }, "/");
    t.match(body, /HTTPS server/, "a new connection reaches the API server");
    if (!strict) await warnsOf(t, service.key, API_SERVER);
  },

  async "the older of two Services gets an address that both claim"(t, { net, made, newAddress, reaches, warnsOf }) {
    const address = newAddress();
    const suffix = net.family.toLowerCase();
    const older = await made([net.local1], { name: `web-${suffix}` });
    await sleep(1000); // Creation times are in whole seconds.
    const newer = await made([net.remote1], { name: `shop-${suffix}`, spec: { externalIPs: [address] } });
    await reaches(t, newer.at(address, "outside"), [net.remote1]);
    await older.patch({ spec: { externalIPs: [address] } });
    await reaches(t, older.at(address, "outside"), [net.local1]);
    await warnsOf(t, older.key, newer.key);
    await older.delete();
    await reaches(t, newer.at(address, "outside"), [net.remote1]);
  },

  async "a cluster IP cannot be taken as another Service's external IP"(t, { net, made, settle, reaches, warnsOf }) {
    const older = await made([net.remote1]);
    const owner = await made([net.local1]);
    await older.patch({ spec: { externalIPs: [owner.spec.clusterIP] } });
    await settle();
    await warnsOf(t, older.key, owner.key);
    await reaches(t, owner.clusterIp("client"), [net.local1], net.client);
  },
};
