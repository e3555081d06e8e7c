// Mending what lets traffic in: never ahead of a Service's guards, and never at the cost of another Service.
import t from "tap";
import { JUMPS } from "../../src/desired/rules.js";
import type { FakeRequest } from "../../src/kernel/fake-requests.js";
import { CAPTURE_TABLE, SERVICE_DEVICE } from "../../src/model/network.js";
import type { Write } from "../../src/model/writes.js";
import { sleep } from "../../src/support/clock.js";
import { LOCAL_1, NODE_IP, POD, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [ADMITTED, BARRED] = ["198.51.100.7", "198.51.101.7"];
const [DB, WEB] = ["TCP 203.0.113.10:80", "TCP 203.0.113.11:80"];
const STRICT = { settings: { semantics: "strict" } } as const;
const db = (sourceRanges: string[] = []) => service("db", "10.96.0.20", { balancer: "203.0.113.10", sourceRanges });
const web = service("web", "10.96.0.21", { balancer: "203.0.113.11" });
const both = [db(), slice("db", [REMOTE_1]), web, slice("web", [REMOTE_2])];
const reaches = (node: TestNode, client: string, key: string): boolean => node.connect(client, key).length > 0;
const isRuleWrite = ({ write }: FakeRequest): boolean => write?.kind === "set-chain";

/** Fills as the node writes. */
function reachesAfterEachWrite(node: TestNode, client: string, key: string): ReadonlySet<boolean> {
  const outcomes = new Set<boolean>();
  node.kernel.requests.afterWrite = () => void outcomes.add(reaches(node, client, key));
  return outcomes;
}

const CAPTURE_DAMAGE: Record<string, (node: TestNode) => Write> = {
  "routing rule": (node) => ({ kind: "delete-mark-rule", rule: node.kernel.routing.table(CAPTURE_TABLE).rules[0]! }),
  "capture chain": () => ({ kind: "set-chain", family: "IPv4", table: "raw", chain: "IPVS-PROXY-CAPTURE", rules: [] }),
  "capture rule": (node) => {
    const place = { family: "IPv4", table: "raw", chain: "IPVS-PROXY-CAPTURE" } as const;
    return { kind: "delete-rule", ...place, rule: node.kernel.iptables.table("IPv4", "raw").get(place.chain)![0]! };
  },
};

for (const [part, damage] of Object.entries(CAPTURE_DAMAGE)) {
  await t.test(`a lost ${part} comes back for all but a Service whose firewall is refused`, async (t) => {
    const node = await TestNode.with(both, STRICT);
    node.fail(({ write }) => write?.kind === "add-member" && write.set.endsWith("-FW"), { fail: "failed" });
    await node.apply(db(["198.51.100.0/24"]));
    node.kernel.applyNow([damage(node)]);
    await node.advance(SYNC_PERIOD_MS);
    t.strictSame([reaches(node, BARRED, WEB), reaches(node, BARRED, DB)], [true, false]);
    node.heal();
    await node.advance(SYNC_PERIOD_MS);
    t.strictSame([reaches(node, ADMITTED, DB), reaches(node, BARRED, DB)], [true, false]);
    t.strictSame(await node.plan(), []);
  });

  await t.test(`a flow that began without the ${part} is cleared by its repair`, async (t) => {
    const udp = { protocol: "UDP" } as const;
    const objects = [service("dns", "10.96.0.20", { ...udp, balancer: "203.0.113.10" }), slice("dns", [REMOTE_1], udp)];
    const node = await TestNode.with(objects, STRICT);
    node.kernel.applyNow([damage(node)]);
    const [source, destination] = [ADMITTED, "203.0.113.10"].map((address) => ({ address, port: 80 }));
    node.kernel.conntrack.addFlow({ ...udp, source: source!, destination: destination! });
    await node.advance(SYNC_PERIOD_MS);
    t.strictSame(node.kernel.conntrack.flows(), []);
  });
}

await t.test("a lost routing rule does not wait for iptables, but new source ranges hold from the start", async (t) => {
  const node = await TestNode.with(both, STRICT);
  node.kill();
  node.kernel.applyNow([CAPTURE_DAMAGE["routing rule"]!(node)]);
  node.put(db(["198.51.100.0/24"]));
  const resume = node.stall(isRuleWrite);
  await node.restart();
  t.strictSame([reaches(node, BARRED, WEB), reaches(node, BARRED, DB)], [true, false]);
  await resume();
  t.strictSame([reaches(node, ADMITTED, DB), reaches(node, BARRED, DB)], [true, false]);
  t.strictSame(await node.plan(), []);
});

await t.test("an address that waits for source ranges comes back as soon as they are given up", async (t) => {
  const neighbour = service("web", "10.96.0.21", { balancer: "203.0.113.10", port: 443 });
  const node = await TestNode.with([...both, neighbour], STRICT);
  node.kill();
  node.kernel.applyNow([CAPTURE_DAMAGE["routing rule"]!(node)]);
  node.put(db(["198.51.100.0/24"]));
  node.stall(isRuleWrite);
  await node.restart();
  await node.apply(db());
  t.ok(reaches(node, BARRED, "TCP 203.0.113.10:443"));
});

await t.test("no route is taken away because the rules cannot be read", async (t) => {
  const node = await TestNode.with(both, STRICT);
  node.kernel.applyNow([CAPTURE_DAMAGE["routing rule"]!(node)]);
  node.fail(({ facility }) => facility === "iptables", { fail: "busy" });
  await node.restart();
  t.equal(node.kernel.routing.table(CAPTURE_TABLE).localAddresses.length, 2);
  node.heal();
  await node.advance(1000);
  t.ok(reaches(node, ADMITTED, WEB));
});

await t.test("the rule that rejects unknown ports comes back after the members that it would miss", async (t) => {
  const node = await TestNode.with(both);
  node.kernel.applyNow([
    { kind: "set-chain", family: "IPv4", table: "filter", chain: "KUBE-IPVS-FILTER", rules: [] },
    { kind: "delete-member", set: "KUBE-CLUSTER-IP", member: "10.96.0.21,tcp:80" },
  ]);
  const outcomes = reachesAfterEachWrite(node, POD, "TCP 10.96.0.21:80");
  await node.restart();
  t.strictSame([...outcomes], [true]);
});

await t.test("a client that is in both the old source range and the new is never dropped", async (t) => {
  const node = await TestNode.with([db(["198.51.100.0/24"]), slice("db", [REMOTE_1])]);
  const outcomes = reachesAfterEachWrite(node, ADMITTED, DB);
  for (const range of ["198.51.100.0/25", `${ADMITTED}/32`, "198.51.100.0/26"]) await node.apply(db([range]));
  await node.apply(db(["198.51.100.0/26", "198.51.101.0/24"]));
  t.strictSame([...outcomes], [true]);
  t.ok(reaches(node, BARRED, DB), "and a range that is added takes effect at once");
});

await t.test("source ranges change at once, though the Service waits for iptables", async (t) => {
  const node = await TestNode.with([db(["192.0.2.0/24", "198.51.100.0/24"]), slice("db", [REMOTE_1])]);
  node.stall(isRuleWrite);
  const outcomes = reachesAfterEachWrite(node, ADMITTED, DB);
  await node.apply(db(["198.51.100.0/24", "198.51.100.0/25"]));
  await node.apply(db(["198.51.100.0/25"]));
  t.strictSame([...outcomes], [true]);
  await node.apply(db(["198.51.101.0/24"]));
  t.strictSame([reaches(node, ADMITTED, DB), reaches(node, BARRED, DB)], [false, true]);
});

await t.test("a lost source range comes back before the lost firewall rule that consults it", async (t) => {
  const node = await TestNode.with([db(["198.51.100.0/24"]), slice("db", [REMOTE_1])]);
  node.kernel.applyNow([
    { kind: "set-chain", family: "IPv4", table: "filter", chain: "KUBE-PROXY-FIREWALL", rules: [] },
    { kind: "delete-member", set: "KUBE-LOAD-BALANCER-SOURCE-CIDR", member: "203.0.113.10,tcp:80,198.51.100.0/24" },
  ]);
  const outcomes = reachesAfterEachWrite(node, ADMITTED, DB);
  await node.restart();
  t.strictSame([...outcomes], [true]);
});

await t.test("a new source range admits its clients only once they are masqueraded", async (t) => {
  const node = await TestNode.with([db(["198.51.101.0/24"]), slice("db", [REMOTE_1])]);
  node.kill();
  node.kernel.applyNow([{ kind: "set-chain", family: "IPv4", table: "nat", chain: "KUBE-POSTROUTING", rules: [] }]);
  node.put(db(["198.51.100.0/24"]));
  const resume = node.stall(isRuleWrite);
  await node.restart();
  t.strictSame([reaches(node, ADMITTED, DB), reaches(node, BARRED, DB)], [false, false]);
  await resume();
  t.strictSame([reaches(node, ADMITTED, DB), reaches(node, BARRED, DB)], [true, false]);
});

await t.test("when all jumps are lost, a detour comes back after the source ranges that guard it", async (t) => {
  const spec = { balancer: "203.0.113.10", externalPolicy: "Local", sourceRanges: ["10.244.1.200/32"] } as const;
  const node = await TestNode.with([service("db", "10.96.0.20", spec), slice("db", [LOCAL_1, REMOTE_1])], STRICT);
  node.kill();
  const jumps = JUMPS.filter(({ table, from, rule }) =>
    node.kernel.iptables.table("IPv4", table).get(from)?.includes(rule),
  );
  node.kernel.applyNow(
    jumps.map(({ table, from, rule }) => ({ kind: "delete-rule", family: "IPv4", table, chain: from, rule })),
  );
  const outcomes = reachesAfterEachWrite(node, POD, DB);
  await node.restart();
  t.strictSame([...outcomes], [false]);
  t.ok(reaches(node, "10.244.1.200", DB));
});

await t.test("a shared address is bound again, though one of its Services cannot change its endpoints", async (t) => {
  const neighbour = service("web", "10.96.0.21", { balancer: "203.0.113.10", port: 443 });
  const node = await TestNode.with([...both, neighbour]);
  node.fail(({ write }) => write !== undefined && "real" in write && write.virtual.port === 80, { fail: "invalid" });
  await node.apply(slice("db", [LOCAL_1]));
  node.kernel.applyNow([{ kind: "unbind-address", device: SERVICE_DEVICE, address: "203.0.113.10", prefixLength: 32 }]);
  await node.advance(SYNC_PERIOD_MS);
  t.ok(reaches(node, ADMITTED, "TCP 203.0.113.10:443"));
});

await t.test("packets keep the old capture bit until the new one is routed", async (t) => {
  const local = service("cart", "10.96.0.22", { nodePort: 30080, externalPolicy: "Local" });
  const node = await TestNode.with([...both, local, slice("cart", [LOCAL_1, REMOTE_1])], STRICT);
  const chains = () => (["raw", "mangle"] as const).map((table) => node.kernel.iptables.table("IPv4", table));
  const before = structuredClone(chains());
  node.fail("add-mark-rule", { fail: "failed" });
  await node.restart({ captureBit: 12 });
  t.ok(reaches(node, ADMITTED, WEB));
  t.strictSame(chains(), before);
  await node.apply(slice("cart", [LOCAL_1, REMOTE_2]));
  t.strictSame(node.connect(POD, `TCP ${NODE_IP}:30080`), [`${LOCAL_1}:8080`, `${REMOTE_2}:8080`], "detours go on");
  node.heal();
  await node.advance(1000);
  t.ok(reaches(node, ADMITTED, WEB));
  t.strictSame(await node.plan(), []);
});

await t.test("an address whose rules land in the middle of a pass does not wait for a drift check", async (t) => {
  const node = await TestNode.with([service("web", "10.96.0.21"), slice("web", [REMOTE_2])]);
  const delay = (ms: number) => sleep(node.clock, ms).then(() => undefined);
  node.kernel.requests.fault = (request) =>
    isRuleWrite(request) ? delay(1) : request.name === "add-real" ? delay(50) : undefined;
  await node.apply(db(), slice("db", [REMOTE_1]), slice("web", [REMOTE_1]));
  await node.advance(1000);
  t.ok(reaches(node, POD, DB));
});
