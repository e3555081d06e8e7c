// A write waits for what bears on it and for nothing else, and never opens a Service ahead of its firewall.
import t from "tap";
import type { FakeRequest } from "../../src/kernel/fake-requests.js";
import { SERVICE_DEVICE } from "../../src/model/network.js";
import type { Write } from "../../src/model/writes.js";
import { changesOf } from "../../src/print/changes.js";
import { formatChange } from "../../src/print/text.js";
import { sleep } from "../../src/support/clock.js";
import { preview } from "../../src/preview/preview.js";
import { DAMAGE } from "../simulation/history.js";
import { damageWrites } from "../simulation/outsiders.js";
import { dump } from "../support/fake-traffic.js";
import { LOCAL_1, LOCAL_2, NODE_IP, POD, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [ADMITTED, BARRED] = ["198.51.100.7", "198.51.101.7"];
const [DB, WEB] = ["TCP 203.0.113.10:80", "TCP 203.0.113.11:80"];
const [OLD, NEW] = [`${REMOTE_1}:8080`, `${REMOTE_2}:8080`];
const db = (sourceRanges: string[] = []) => service("db", "10.96.0.20", { balancer: "203.0.113.10", sourceRanges });
const web = service("web", "10.96.0.21", { balancer: "203.0.113.11" });
const both = [db(), slice("db", [REMOTE_1]), web, slice("web", [REMOTE_2])];

const reaches = (node: TestNode, client: string, key: string): boolean => node.connect(client, key).length > 0;
const isIptables = ({ facility }: FakeRequest): boolean => facility === "iptables";
const isRuleWrite = (request: FakeRequest): boolean => isIptables(request) && request.access === "write";
const flush = (table: "nat" | "filter", chain: string): Write => ({
  kind: "set-chain",
  family: "IPv4",
  table,
  chain,
  rules: [],
});

/** Fills as the node writes. */
function reachesAfterEachWrite(node: TestNode, client: string, key: string): ReadonlySet<boolean> {
  const outcomes = new Set<boolean>();
  node.kernel.requests.afterWrite = () => void outcomes.add(reaches(node, client, key));
  return outcomes;
}

const OUTAGES: Record<string, (node: TestNode) => unknown> = {
  "the iptables tools fail": (node) => node.fail(isIptables, { fail: "failed" }),
  "the xtables lock is held": (node) => node.fail(isIptables, { fail: "busy" }),
  "iptables-restore fails": (node) => node.fail(isRuleWrite, { fail: "failed" }),
  "iptables-restore hangs": (node) => node.stall(isRuleWrite),
};

for (const [outage, begin] of Object.entries(OUTAGES)) {
  for (const masqueradeAll of [false, true]) {
    const lack = masqueradeAll ? "--masquerade-all is new" : "KUBE-NODE-PORT is flushed";
    await t.test(`while ${outage} and ${lack}, a cluster IP follows its endpoints`, async (t) => {
      const node = await TestNode.with([
        service("cart", "10.96.0.20"),
        service("edge", "10.96.0.21", { nodePort: 30080 }),
        slice("cart", [REMOTE_1]),
        slice("edge", [REMOTE_1]),
      ]);
      node.kill();
      if (!masqueradeAll) node.kernel.applyNow([flush("nat", "KUBE-NODE-PORT")]);
      begin(node);
      await node.restart({ masqueradeAll });
      const served = reachesAfterEachWrite(node, ADMITTED, `TCP ${NODE_IP}:30080`);
      await node.apply(slice("cart", [REMOTE_2]), slice("edge", [REMOTE_2]));
      t.strictSame(
        [node.weights("TCP 10.96.0.20:80"), node.weights("TCP 10.96.0.21:80")],
        [{ [NEW]: 1 }, { [NEW]: 1 }],
      );
      await node.advance(2 * SYNC_PERIOD_MS);
      t.strictSame([...served], [true], "and a node port is never left without a real server");
    });
  }
}

await t.test("a missing rule holds back only the front ends that need it", async (t) => {
  const node = await TestNode.with([
    { ...db(), ports: [{ ...db().ports[0]!, nodePort: 30080 }] },
    slice("db", [REMOTE_1]),
    web,
  ]);
  node.kill();
  node.kernel.applyNow([flush("nat", "KUBE-NODE-PORT")]);
  const resume = node.stall(isRuleWrite);
  await node.restart();
  await node.apply(slice("db", [REMOTE_2]), slice("web", [REMOTE_2]));
  t.strictSame(
    [`TCP ${NODE_IP}:30080`, DB, WEB].map((key) => node.weights(key)),
    [{ [OLD]: 1 }, { [NEW]: 1 }, { [NEW]: 1 }],
  );
  t.strictSame(node.waiting(), { "masquerade-rules": ["shop/db"] });
  await resume();
  t.strictSame([node.waiting(), await node.plan()], [{}, []], "and they go on as soon as it lands");
});

await t.test("the old real server stays while the kernel refuses the new one", async (t) => {
  const node = await TestNode.with(both);
  node.fail("add-real", { fail: "failed" });
  await node.apply(slice("db", [REMOTE_2]));
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([node.weights(DB), node.waiting()], [{ [OLD]: 1 }, { backend: ["shop/db"] }]);
  await node.apply(slice("db", []));
  t.strictSame([node.weights(DB), node.waiting()], [{}, {}], "but not when there is no new one");
});

await t.test("surplus rules", async (t) => {
  const pruned = [
    service("old", "10.96.0.30", {
      balancer: "203.0.113.30",
      externalIps: ["203.0.113.31"],
      sourceRanges: ["10.0.0.0/8"],
    }),
    slice("old", [REMOTE_1]),
  ];
  const local = service("local", "10.96.0.22", { balancer: "203.0.113.12", externalPolicy: "Local" });
  const start = () => TestNode.with([...pruned, db(["10.0.0.0/8"]), local, slice("local", [LOCAL_1, REMOTE_1])]);
  const leftOfOld = async (node: TestNode) =>
    (await dump(node.kernel)).filter((line) => /\.0\.30\b|113\.3\d|PROXY-DNAT/.test(line));

  for (const refused of ["delete-virtual", "delete-member", "delete-local-route"]) {
    await t.test(`are pruned while another Service's ${refused} keeps being refused`, async (t) => {
      const node = await start();
      node.fail(({ name, write }) => name === refused && JSON.stringify(write).includes("203.0.113.10"), {
        fail: "failed",
      });
      await node.delete("shop/db");
      t.not((await leftOfOld(node)).length, 0);
      await node.delete("shop/old");
      t.strictSame(await leftOfOld(node), []);
      t.not((await node.plan()).length, 0, "the other is still there");
    });
  }

  await t.test("are pruned while the endpoints of a Local balancer change without pause", async (t) => {
    const node = await start();
    node.kernel.requests.fault = (request) =>
      isIptables(request) ? sleep(node.clock, 30).then(() => undefined) : undefined;
    await node.delete("shop/old");
    for (let n = 0; n < 100; n++) {
      await node.apply(slice("local", [[LOCAL_1], [LOCAL_2, REMOTE_1], [REMOTE_2]][n % 3]!));
      await node.advance(20);
    }
    node.heal();
    t.strictSame(await leftOfOld(node), []);
  });
});

await t.test("after any damage, the daemon writes what diff prints", async (t) => {
  const objects = [
    db(["198.51.100.0/24"]),
    service("web", "10.96.0.21", {
      balancer: "203.0.113.11",
      externalIps: ["203.0.113.12"],
      nodePort: 30080,
      externalPolicy: "Local",
    }),
    ...["db", "web"].map((name) => slice(name, [LOCAL_1, REMOTE_1])),
  ];
  const pairs = DAMAGE.flatMap((first, at) => DAMAGE.slice(at).map((second) => [first, second]));
  for (const [pick, damage] of pairs.entries()) {
    const node = new TestNode({ settings: { semantics: pick % 4 === 0 ? "compatible" : "strict" } });
    const written: string[] = [];
    node.listener.passEnded = ({ applied }) => written.push(...applied.flatMap(changesOf).map(formatChange));
    node.put(...objects);
    await node.restart();
    for (const what of damage) node.kernel.applyNow(damageWrites(node.kernel, what, pick));
    const { operations } = await preview(node.kernel, node.store, node.settings);
    written.length = 0;
    await (pick % 2 === 0 ? node.restart() : node.advance(SYNC_PERIOD_MS));
    t.strictSame(written.sort(), operations.flatMap(changesOf).map(formatChange).sort(), damage.join(" and "));
  }
});

await t.test("no route is taken away because the rules cannot be read", async (t) => {
  const node = await TestNode.with(both);
  node.fail(isIptables, { fail: "busy" });
  node.kernel.requests.resetCounts();
  await node.restart();
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([node.kernel.requests.total().writes, reaches(node, ADMITTED, WEB)], [0, true]);
});

await t.test("a lost local route comes back for all but a Service whose firewall is refused", async (t) => {
  const node = await TestNode.with(both);
  node.fail(({ write }) => write?.kind === "add-member" && write.set.endsWith("-FW"), { fail: "failed" });
  await node.apply(db(["198.51.100.0/24"]));
  for (let lost = 0; lost < 2; lost++) node.kernel.applyNow(damageWrites(node.kernel, "routing", 0));
  await node.advance(SYNC_PERIOD_MS);
  t.strictSame([reaches(node, BARRED, WEB), reaches(node, BARRED, DB)], [true, false]);
  node.heal();
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([reaches(node, ADMITTED, DB), reaches(node, BARRED, DB), await node.plan()], [true, false, []]);
});

await t.test("an address that waits for source ranges comes back as soon as they are given up", async (t) => {
  const node = await TestNode.with([db(), slice("db", [REMOTE_1])]);
  node.kill();
  node.kernel.applyNow(damageWrites(node.kernel, "routing", 0));
  node.put(db(["198.51.100.0/24"]));
  node.stall(isRuleWrite);
  await node.restart();
  t.strictSame([reaches(node, BARRED, DB), node.waiting()], [false, { "source-range-rules": ["shop/db"] }]);
  await node.apply(db());
  t.ok(reaches(node, BARRED, DB));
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

const LOST_WITH_THEIR_RULES = [
  ["KUBE-IPVS-FILTER", "KUBE-LOAD-BALANCER", "203.0.113.10,tcp:80"],
  ["KUBE-PROXY-FIREWALL", "KUBE-LOAD-BALANCER-SOURCE-CIDR", "203.0.113.10,tcp:80,198.51.100.0/24"],
] as const;

for (const [chain, set, member] of LOST_WITH_THEIR_RULES) {
  await t.test(`a flushed ${chain} comes back after the member that lets a client through it`, async (t) => {
    const objects = [db(["198.51.100.0/24"]), slice("db", [REMOTE_1])];
    const node = await TestNode.with(objects, { settings: { semantics: "compatible" } });
    node.kernel.applyNow([flush("filter", chain), { kind: "delete-member", set, member }]);
    const outcomes = reachesAfterEachWrite(node, ADMITTED, DB);
    await node.restart();
    t.strictSame([[...outcomes], await node.plan()], [[true], []]);
  });
}

await t.test("a shared address is bound again, though one of its Services cannot change its endpoints", async (t) => {
  const neighbour = service("web", "10.96.0.21", { balancer: "203.0.113.10", port: 443 });
  const node = await TestNode.with([...both, neighbour], { settings: { semantics: "compatible" } });
  node.fail(({ write }) => write !== undefined && "real" in write && write.virtual.port === 80, { fail: "invalid" });
  await node.apply(slice("db", [LOCAL_1]));
  node.kernel.applyNow([{ kind: "unbind-address", device: SERVICE_DEVICE, address: "203.0.113.10", prefixLength: 32 }]);
  await node.advance(SYNC_PERIOD_MS);
  t.ok(reaches(node, ADMITTED, "TCP 203.0.113.10:443"));
});

await t.test("a removal that keeps failing does not keep the node out of another Service", async (t) => {
  const node = await TestNode.with([...both, db(["198.51.100.0/24"])]);
  node.fail("delete-virtual", { fail: "failed" });
  await node.delete("shop/web");
  await node.apply(db());
  t.ok(reaches(node, "203.0.113.10", DB));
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
