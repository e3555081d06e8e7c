// What an oversized Service is given. The budget is small here, so that the Services can be.
import t from "tap";
import type { EndpointSlice, Service } from "../../src/model/objects.js";
import { endpoint, LOCAL_1, many, OUTSIDE, podIp, POD, ports, REMOTE_1, service, slice } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const settings = { serviceBudget: 1000 };
const OVER = "the Service is over its budget of 1000 points (--service-budget)";
const cart = [service("cart", "10.96.0.21"), slice("cart", [REMOTE_1])];
const virtuals = (node: TestNode) => node.kernel.ipvs.virtuals().map(({ address, port }) => `${address}:${port}`);
const withCart = (...objects: (Service | EndpointSlice)[]) => TestNode.with([...cart, ...objects], { settings });

await t.test("an address that is listed 130,000 times costs as much as one", async (t) => {
  const externalIps = many(130_000, () => "203.0.113.1");
  const node = await withCart(service("web", "10.96.0.20", { externalIps }), slice("web", [REMOTE_1]));
  t.strictSame([node.connect(OUTSIDE, "TCP 203.0.113.1:80"), node.warnings], [[`${REMOTE_1}:8080 masqueraded`], []]);
});

await t.test("ports and addresses are refused from the end of their lists", async (t) => {
  const externalIps = many(2000, (n) => podIp(n, 203));
  const node = await withCart(service("web", "10.96.0.20", { ports: ports(8), externalIps }));
  t.strictSame(
    new Set(node.kernel.ipvs.virtuals().map(({ address }) => address)),
    new Set(["10.96.0.21", "10.96.0.20", ...externalIps.slice(0, 2)]),
  );
  await node.apply(service("web", "10.96.0.20", { ports: ports(2000) }));
  t.strictSame(virtuals(node).sort(), [...many(40, (n) => `10.96.0.20:${1000 + n}`), "10.96.0.21:80"]);
  t.strictSame(node.warnings, [
    `shop/web: only the first 2 of its 2000 external IPs are served: ${OVER}`,
    `shop/web: only the first 40 of its 2000 ports are served: ${OVER}`,
  ]);
  await node.restart({ serviceBudget: 50_000 });
  t.equal(virtuals(node).length, 2001, "the flag raises it");
});

await t.test("an address whose source ranges do not fit is not served, even as an external IP", async (t) => {
  const web = service("web", "10.96.0.20", { balancer: "203.0.113.1", externalIps: ["203.0.113.1"] });
  const node = await withCart({ ...web, sourceRanges: ["192.0.2.0/24"] }, slice("web", [REMOTE_1]));
  const reached = new Set<string>();
  node.kernel.requests.afterWrite = () =>
    node.connect(OUTSIDE, "TCP 203.0.113.1:80").forEach((each) => reached.add(each));
  await node.apply({ ...web, sourceRanges: many(500, (n) => `${podIp(n, 172)}/32`) });
  t.strictSame([virtuals(node).sort(), [...reached]], [["10.96.0.20:80", "10.96.0.21:80"], []]);
  t.match(node.warnings[0], `only the first 0 of its 1 load balancer addresses are served: ${OVER}`);
});

await t.test("every node uses the same subset of endpoints, and ready ones first", async (t) => {
  const pods = (from: number, options = {}) => many(1000, (n) => endpoint(podIp(from + n), options));
  const objects = [
    service("web", "10.96.0.20"),
    slice("web", pods(0, { ready: false, serving: false }), { name: "a" }),
    slice("web", pods(1000), { name: "b", annotations: { "ipvs-proxy/weight": "0" } }),
    slice("web", pods(2000), { name: "c" }),
    slice("web", pods(3000, { nodeName: "node-a" }), { name: "d" }),
  ];
  const node = await withCart(...objects);
  const other = await TestNode.with(objects.toReversed(), { settings: { ...settings, nodeName: "node-b" } });
  const subset = Object.fromEntries(many(198, (n) => [`${podIp(2000 + n)}:8080`, 1]));
  t.strictSame([node.weights("TCP 10.96.0.20:80"), other.weights("TCP 10.96.0.20:80")], [subset, subset]);
  t.strictSame(node.warnings, [`shop/web: each port uses at most 198 of its endpoints: ${OVER}`]);
});

await t.test("a Local policy keeps this node's endpoints, though the subset has none of them", async (t) => {
  const web = service("web", "10.96.0.20", { internalPolicy: "Local" });
  const node = await withCart(web, slice("web", [...many(1000, (n) => podIp(n)), LOCAL_1]));
  t.strictSame(node.connect(POD, "TCP 10.96.0.20:80"), [`${LOCAL_1}:8080`]);
});

await t.test("a scheduler with a table for each port counts too", async (t) => {
  const annotations = { "ipvs-proxy/scheduler": "mh" };
  const node = await withCart(service("web", "10.96.0.20", { ports: ports(3), annotations }));
  t.strictSame(new Set(node.kernel.ipvs.virtuals().map(({ scheduler }) => scheduler)), new Set(["rr"]));
  t.matchOnly(node.warnings, [OVER]);
});

await t.test("a fault in working one Service out stays with it, and diff agrees", async (t) => {
  // No decoder lets this through. It stands for any mistake of ours that one Service brings out.
  const broken = service("web", "10.96.0.20", { sourceRanges: null as never });
  const node = await withCart(broken);
  t.strictSame([virtuals(node), node.syncer.status().ready, await node.plan()], [["10.96.0.21:80"], true, []]);
  t.matchOnly(node.warnings, [/^shop\/web: skipped: working it out met a fault in ipvs-proxy.*TypeError/]);
});

await t.test("a Service gets a few warnings of each kind, however many ports it has", async (t) => {
  const shared = { ports: ports(100), externalIps: ["203.0.113.1"] };
  const node = await TestNode.with([service("a", "10.96.0.20", shared), service("b", "10.96.0.21", shared)]);
  t.strictSame(
    node.warnings.filter((_, at) => at % 6 === 5),
    ["shop/a: and 95 more such warnings", "shop/b: and 95 more such warnings"],
  );
});
