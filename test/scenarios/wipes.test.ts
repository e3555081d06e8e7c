// A wipe is seen within a second, and not only at the next drift check.
import t from "tap";
import type { Write } from "../../src/model/writes.js";
import { LOCAL_TABLE, SERVICE_DEVICE } from "../../src/model/network.js";
import type { TableName } from "../../src/model/iptables.js";
import { LOCAL_1, many, numbered, OUTSIDE, podIp, REMOTE_1, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const BALANCER = "203.0.113.9";
const OBJECTS = [
  service("web", "10.96.0.20", { balancer: BALANCER, sourceRanges: [`${OUTSIDE}/32`], nodePort: 30080 }),
  slice("web", [LOCAL_1, REMOTE_1]),
  service("six", "fd00:96::20"),
  slice("six", ["fd00:244:2::5"]),
];

type Wipe = (node: TestNode) => Write[];

const flushIpvs: Wipe = ({ kernel }) => kernel.ipvs.virtuals().map((virtual) => ({ kind: "delete-virtual", virtual }));
const flushSet =
  (set: string): Wipe =>
  ({ kernel }) =>
    kernel.ipset.members(set).map((member) => ({ kind: "delete-member", set, member }));
const flushTable =
  (table: TableName, family: "IPv4" | "IPv6" = "IPv4"): Wipe =>
  ({ kernel }) =>
    [...kernel.iptables.table(family, table).keys()].map((chain) => ({
      kind: "set-chain",
      family,
      table,
      chain,
      rules: [],
    }));

const WIPES: Record<string, Wipe> = {
  "the IPVS table": flushIpvs,
  "the set KUBE-CLUSTER-IP": flushSet("KUBE-CLUSTER-IP"),
  "the set KUBE-LOAD-BALANCER-FW": flushSet("KUBE-LOAD-BALANCER-FW"),
  "the set KUBE-NODE-PORT-TCP": flushSet("KUBE-NODE-PORT-TCP"),
  "the IPv4 nat table": flushTable("nat"),
  "the IPv4 filter table": flushTable("filter"),
  "the IPv4 raw table": flushTable("raw"),
  "the IPv4 mangle table": flushTable("mangle"),
  "the IPv6 nat table": flushTable("nat", "IPv6"),
  "the IPv4 addresses of kube-ipvs0": () => [{ kind: "delete-device", device: SERVICE_DEVICE }],
  "the IPv6 addresses of kube-ipvs0": () => [
    { kind: "unbind-address", device: SERVICE_DEVICE, address: "fd00:96::20", prefixLength: 128 },
  ],
  "the IPv4 local routes": () => [{ kind: "delete-local-route", table: LOCAL_TABLE, address: BALANCER }],
};

const ALSO_NAMED: Record<string, string[]> = {
  // Each set that our rules in mangle name is named in nat too.
  "the IPv4 nat table": ["the IPv4 mangle table"],
  "the IPv4 addresses of kube-ipvs0": ["the IPv6 addresses of kube-ipvs0"],
};

async function watched(objects = OBJECTS, nodeFailover: "on" | "off" = "off") {
  const node = new TestNode({ watchesForWipes: true, settings: { nodeFailover } });
  const seen = { wipes: [] as { what: string; pauseMs: number }[], checks: 0 };
  node.listener = { wiped: (wipe) => seen.wipes.push(wipe), driftChecked: () => seen.checks++ };
  node.put(...objects);
  await node.restart();
  return { node, seen };
}

await t.test("a wipe of only the KUBE- chains in nat, as by kube-proxy's cleanup, is mended as soon", async (t) => {
  const { node } = await watched([service("web", "10.96.0.20", { balancer: BALANCER }), slice("web", [LOCAL_1])]);
  node.kernel.applyNow(flushTable("nat")(node).filter((write) => "chain" in write && write.chain.startsWith("KUBE-")));
  await node.advance(1000);
  t.strictSame(await node.plan(), []);
});

for (const [what, wipe] of Object.entries(WIPES)) {
  await t.test(`a wipe of ${what} is named, and mended within a second`, async (t) => {
    const { node, seen } = await watched(OBJECTS, what.includes("raw") ? "on" : "off");
    node.kernel.applyNow(wipe(node));
    t.not((await node.plan()).length, 0);
    await node.advance(1000);
    t.strictSame(await node.plan(), []);
    t.strictSame(
      seen.wipes.map((each) => each.what),
      [what, ...(ALSO_NAMED[what] ?? [])],
    );
  });
}

await t.test("a wipe of the local routes shows on a node that has them only for cluster IPs", async (t) => {
  const node = new TestNode({ watchesForWipes: true, settings: { routeClusterIps: ["10.96.0.0/12"] } });
  node.put(service("web", "10.96.0.20"));
  await node.restart();
  node.kernel.applyNow([{ kind: "delete-local-route", table: LOCAL_TABLE, address: "10.96.0.20" }]);
  await node.advance(1000);
  t.strictSame(node.kernel.routing.table(LOCAL_TABLE).localAddresses, ["10.96.0.20"]);
});

await t.test("the loss of kube-ipvs0 shows on a node that binds no address", async (t) => {
  const node = new TestNode({ watchesForWipes: true, settings: { routeClusterIps: ["10.96.0.0/12"] } });
  node.put(service("web", "10.96.0.20"));
  await node.restart();
  node.kernel.applyNow([{ kind: "delete-device", device: SERVICE_DEVICE }]);
  await node.advance(1000);
  t.ok(node.kernel.links.link(SERVICE_DEVICE));
});

await t.test("a wipe of a set shows though a new Service has put a member in it since", async (t) => {
  const { node } = await watched();
  await node.advance(1100);
  node.kernel.applyNow(flushSet("KUBE-CLUSTER-IP")(node));
  await node.apply(...numbered(1));
  await node.advance(1000);
  t.strictSame(await node.plan(), []);
});

await t.test("a wipe that is still going on when the check reads is mended whole", async (t) => {
  const { node, seen } = await watched(many(30, (n) => numbered(n)).flat());
  await node.advance(1900);
  // `ip address flush` deletes one address after another.
  for (const address of node.kernel.links.addresses(SERVICE_DEVICE).map((each) => each.address)) {
    node.kernel.applyNow([{ kind: "unbind-address", device: SERVICE_DEVICE, address, prefixLength: 32 }]);
    await node.advance(30);
  }
  await node.advance(1000);
  t.strictSame(await node.plan(), []);
  await node.advance(20_000);
  t.equal(seen.checks, 4, "and the checks end with one that finds nothing");
});

await t.test("our own writes start no check", async (t) => {
  const { node, seen } = await watched();
  node.kernel.requests.fault = ({ name }) =>
    ["usageOf", "isLocal", "getVirtuals"].includes(name)
      ? new Promise((resolve) => node.clock.after(40, () => resolve(undefined)))
      : undefined;
  for (let tick = 0; tick < 200; tick++) {
    if (tick % 2 === 0) for (const name of ["web", "six"]) node.store.deleteService(`shop/${name}`);
    else node.put(...OBJECTS, slice("web", [podIp(tick)]));
    await node.advance(110);
  }
  t.strictSame(seen, { wipes: [], checks: 0 });
});

await t.test("watching starts no process, and asks no more of a large node than of a small one", async (t) => {
  const requestsIn = async (services: number) => {
    const { node } = await watched(many(services, (n) => numbered(n)).flat());
    await node.advance(2000);
    const names: string[] = [];
    node.kernel.requests.fault = ({ name }) => void names.push(name);
    await node.advance(20_000);
    return names;
  };
  const small = await requestsIn(2);
  t.strictSame([...new Set(small)].sort(), ["getVirtuals", "isLocal", "usageOf"]);
  t.equal(small.length, 20 * 6);
  t.equal((await requestsIn(2000)).length, small.length);
});

await t.test("a failed read is not a wipe", async (t) => {
  const { node, seen } = await watched();
  node.fail(({ access }) => access === "read", { fail: "timeout" });
  await node.advance(10_000);
  t.strictSame(seen, { wipes: [], checks: 0 });
});

await t.test("a program that keeps wiping one thing is answered less and less often, and others are not", async (t) => {
  const { node, seen } = await watched();
  for (let second = 0; second < 120; second++) {
    node.kernel.applyNow(flushIpvs(node));
    await node.advance(1000);
  }
  t.strictSame(
    seen.wipes.slice(0, 10).map(({ pauseMs }) => pauseMs / 1000),
    [0, 0, 0, 0, 0, 2, 4, 8, 16, 30],
  );
  t.ok(seen.checks < 20, `${seen.checks} checks`);
  node.kernel.applyNow(flushTable("nat")(node));
  await node.advance(1000);
  t.strictSame(await node.plan(), []);

  await node.advance(4 * SYNC_PERIOD_MS);
  node.kernel.applyNow(flushIpvs(node));
  await node.advance(1000);
  t.strictSame(await node.plan(), [], "once it has stopped, the next wipe is mended at once");
});
