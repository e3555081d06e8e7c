// The kernel chooses which of its addresses the node sends from, so the rules must hold for each of them.
import t from "tap";
import { hostCidr } from "../../src/desired/rule.js";
import { familyOf, formatHostPort } from "../../src/model/address.js";
import { HOST_ADDRESSES, NODE, service, slice } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const FAMILIES = [
  { clusterIp: "10.96.0.20", balancer: "203.0.113.10", bridge: "10.244.1.1", pod: "10.244.1.99", far: "10.244.2.5" },
  {
    clusterIp: "fd00:96::20",
    balancer: "2001:db8:f::10",
    bridge: "fd00:244:1::1",
    pod: "fd00:244:1::99",
    far: "fd00:244:2::5",
  },
] as const;
const bridges = FAMILIES.map(({ bridge }, index) => ({
  device: "cni0",
  address: bridge,
  prefixLength: index ? 64 : 24,
}));
const kernel = { addresses: [...HOST_ADDRESSES, ...bridges] };
const at = (address: string): string => `TCP ${formatHostPort(address, 80)}`;

for (const [index, { clusterIp, balancer, bridge, pod, far }] of FAMILIES.entries()) {
  await t.test(`source ranges that list the node's IP admit all its ${familyOf(far)} addresses`, async (t) => {
    const served = [`${formatHostPort(far, 8080)} masqueraded`];
    for (const neverBind of [[], [hostCidr(balancer)]]) {
      const withRange = (address: string) => service("web", clusterIp, { balancer, sourceRanges: [hostCidr(address)] });
      const objects = [withRange(NODE.addresses[index]!), slice("web", [far])];
      const node = await TestNode.with(objects, { kernel, settings: { neverBind } });
      const outcomes = () => [bridge, pod].map((source) => node.connect(source, at(balancer)));
      t.strictSame(outcomes(), [served, []]);
      await node.apply(withRange(pod));
      t.strictSame(outcomes(), [[], served]);
    }
  });
}

await t.test("the node is masqueraded to a routed IPv6 cluster IP, with or without a pod range", async (t) => {
  const { clusterIp, bridge, pod, far } = FAMILIES[1];
  for (const cidrs of [[], ["fd00:244::/32"]]) {
    const settings = { routeClusterIps: ["fd00:96::/108"], detectLocal: { mode: "ClusterCIDR", cidrs } } as const;
    const node = await TestNode.with([service("web", clusterIp), slice("web", [far])], { kernel, settings });
    for (const source of [NODE.addresses[1]!, bridge])
      t.strictSame(node.connect(source, at(clusterIp)), [`[${far}]:8080 masqueraded`]);
    t.strictSame(node.connect(pod, at(clusterIp)), [`[${far}]:8080`]);
  }
});

await t.test("no bound address can be the node's source towards a routed IPv6 cluster IP", async (t) => {
  const objects = [service("routed", "fd00:96::1:10"), service("bound", "fd00:96::2:10", { balancer: "fd00:96:1::5" })];
  const node = await TestNode.with(objects, { settings: { semantics: "compatible" } });
  await node.restart({ routeClusterIps: ["fd00:96::1:0/112"] });
  const bound = node.kernel.links.addresses("kube-ipvs0").map(({ address, deprecated }) => `${address} ${deprecated}`);
  t.strictSame(bound.sort(), ["fd00:96:1::5 true", "fd00:96::2:10 true"]);
});
