import t from "tap";
import { traceDesired } from "../../src/desired/trace.js";
import { VirtualFlag } from "../../src/model/ipvs.js";
import type { ProxySettings } from "../../src/model/settings.js";
import { dump } from "../support/fake-traffic.js";
import {
  LOCAL_1,
  LOCAL_2,
  NODE_IP,
  OUTSIDE,
  POD,
  REMOTE_1,
  REMOTE_2,
  service,
  slice,
  HOST_ADDRESSES,
} from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [VIP, BALANCER] = ["10.96.0.20", "203.0.113.10"];
const [CLUSTER_IP, BALANCED] = [`TCP ${VIP}:80`, `TCP ${BALANCER}:80`];
const [HERE, THERE] = [`${LOCAL_1}:8080`, `${REMOTE_1}:8080`];
const masqueraded = (real: string) => `${real} masqueraded`;
const strict = { settings: { semantics: "strict" } } as const;
const compatible = { settings: { semantics: "compatible" } } as const;
const localBalancer = {
  balancer: BALANCER,
  nodePort: 30080,
  externalPolicy: "Local",
  healthCheckNodePort: 30090,
} as const;

await t.test("who is masqueraded to a cluster IP", async (t) => {
  const cases: [Partial<ProxySettings>, string[]][] = [
    [{}, [OUTSIDE, VIP]],
    [{ masqueradeAll: true }, [POD, "10.244.3.3", OUTSIDE, VIP]],
    [{ detectLocal: { mode: "ClusterCIDR", cidrs: [] } }, [VIP]],
    [{ detectLocal: { mode: "NodeCIDR" } }, ["10.244.3.3", OUTSIDE, VIP]],
    [{ detectLocal: { mode: "BridgeInterface", name: "cni0" } }, ["10.244.3.3", OUTSIDE, VIP]],
    [{ detectLocal: { mode: "InterfaceNamePrefix", prefix: "cali" }, masqueradeBit: 31 }, ["10.244.3.3", OUTSIDE, VIP]],
  ];
  for (const [settings, wanted] of cases) {
    const { desired } = (await TestNode.with([service("web", VIP), slice("web", [REMOTE_1])], { settings })).syncer;
    const isMasqueraded = (source: string) =>
      traceDesired(desired, desired.frontEnd(CLUSTER_IP)!.virtual, source).destinations[0]!.masqueradedBy;
    t.strictSame([POD, "10.244.3.3", OUTSIDE, VIP].filter(isMasqueraded), wanted, JSON.stringify(settings));
  }
});

await t.test("a trace follows the rules as they change", async (t) => {
  const node = await TestNode.with([service("other", "10.96.0.99")]);
  const { desired } = node.syncer;
  const isMasqueraded = (address: string): boolean =>
    traceDesired(desired, { protocol: "TCP", address, port: 80 }, OUTSIDE).destinations[0]?.masqueradedBy !== undefined;
  const externalIp = "198.51.100.77";
  t.notOk(isMasqueraded(externalIp));
  await node.apply(service("web", VIP, { externalIps: [externalIp] }), slice("web", [REMOTE_1]));
  t.ok(isMasqueraded(externalIp));
});

await t.test("node ports follow nodePortAddresses, and never land on a Service address", async (t) => {
  const addresses = [
    ...HOST_ADDRESSES,
    { device: "cni0", address: "10.244.1.1", prefixLength: 24 },
    { device: "lo", address: "127.0.0.1", prefixLength: 8 },
  ];
  const cases: [ProxySettings["nodePortAddresses"], string[]][] = [
    [[], ["10.244.1.1", NODE_IP]],
    [["primary"], [NODE_IP]],
    [
      ["primary", "10.0.0.0/8"],
      ["10.244.1.1", NODE_IP],
    ],
    [["127.0.0.0/8", "::1/128"], []],
    [["10.0.0.0/8"], ["10.244.1.1"]],
    [["2001:db8::/32"], []],
    [["172.16.0.0/12"], []],
  ];
  for (const [nodePortAddresses, wanted] of cases) {
    const objects = [
      service("queue", "10.96.0.40", { port: 31000 }),
      slice("queue", [REMOTE_2]),
      service("web", VIP, { nodePort: 31000 }),
      slice("web", [REMOTE_1]),
    ];
    const node = await TestNode.with(objects, { settings: { nodePortAddresses }, kernel: { addresses } });
    await node.advance(SYNC_PERIOD_MS);
    const served = node.kernel.ipvs
      .virtuals()
      .filter(({ port, address }) => port === 31000 && address !== "10.96.0.40");
    t.strictSame(
      served.map(({ address }) => address),
      wanted,
    );
    t.strictSame(node.weights("TCP 10.96.0.40:31000"), { [`${REMOTE_2}:8080`]: 1 });
  }
});

await t.test("switching semantics either way gives what a fresh node would hold", async (t) => {
  const objects = [
    service("web", VIP, { ...localBalancer, sourceRanges: ["198.51.100.0/24"] }),
    slice("web", [LOCAL_1, REMOTE_1]),
  ];
  const node = await TestNode.with(objects, compatible);
  for (const semantics of ["strict", "compatible"] as const) {
    await node.restart({ semantics });
    t.strictSame(
      await dump(node.kernel),
      await dump((await TestNode.with(objects, { settings: { semantics } })).kernel),
    );
  }
});

await t.test("ranges of /0, /32 and /128 work and do not flap", async (t) => {
  const ingress = [BALANCER, "2001:db8:2::1"].map((address) => ({ address, mode: "VIP" as const }));
  const web = (sourceRanges: string[]) =>
    service("web", VIP, { clusterIps: [VIP, "fd00:96::20"], ingress, sourceRanges });
  const node = await TestNode.with([
    web([`${OUTSIDE}/32`, "2001:db8:1::7/128"]),
    slice("web", [REMOTE_1]),
    slice("web", ["fd00:244:2::5"], { name: "v6" }),
  ]);
  const admitted = () => [
    ...[OUTSIDE, "198.51.100.8"].filter((source) => node.connect(source, BALANCED).length > 0),
    ...["2001:db8:1::7", "2001:db8:1::8"].filter((source) => node.connect(source, "TCP [2001:db8:2::1]:80").length > 0),
  ];
  t.strictSame(admitted(), [OUTSIDE, "2001:db8:1::7"]);
  t.strictSame(await node.plan(), []);
  await node.apply(web([`${OUTSIDE}/32`, "0.0.0.0/0", "::/0"]));
  t.equal(admitted().length, 4);
  t.strictSame(node.failures, []);
});

await t.test("schedulers and their flags", async (t) => {
  const { fallback, port } = VirtualFlag;
  const [ours, flags] = ["ipvs-proxy/scheduler", "ipvs-proxy/scheduler-flags"];
  const [theirs, theirFlags] = ["kube-router.io/service.scheduler", "kube-router.io/service.schedflags"];
  const cases: [
    nodeWide: string,
    annotations: Record<string, string>,
    scheduler: string,
    flags: number,
    warning?: RegExp,
  ][] = [
    ["mh", {}, "mh", fallback | port],
    ["sh", {}, "sh", fallback],
    ["mh", { [ours]: "lc" }, "lc", 0],
    ["rr", { [ours]: "mh", [flags]: "fallback" }, "mh", fallback],
    ["rr", { [ours]: "sh", [flags]: "port" }, "sh", fallback | port],
    ["rr", { [theirs]: "mh" }, "mh", fallback],
    ["rr", { [theirs]: "mh", [theirFlags]: "flag-1, flag-2" }, "mh", fallback | port],
    ["rr", { [ours]: "wlc", [theirs]: "mh" }, "wlc", 0],
    [
      "lc",
      { [ours]: "rr\n-A INPUT -j DROP" },
      "lc",
      0,
      /"rr\?-A INPUT -j DROP" is not a scheduler.*accepted values: rr, wrr/,
    ],
    ["mh", { [flags]: "port,fast" }, "mh", fallback | port, /accepted values: fallback, port/],
  ];
  for (const [scheduler, annotations, wanted, wantedFlags, warning] of cases) {
    const node = await TestNode.with([service("web", VIP, { annotations })], { settings: { scheduler } });
    t.has(node.kernel.ipvs.virtual(CLUSTER_IP), { scheduler: wanted, flags: wantedFlags }, JSON.stringify(annotations));
    t.matchOnly(node.warnings, warning ? [warning] : []);
  }
});

await t.test("a scheduler that the kernel lacks leaves the Service on the default", async (t) => {
  const objects = [service("web", VIP, { annotations: { "ipvs-proxy/scheduler": "mh" } }), slice("web", [REMOTE_1])];
  const node = await TestNode.with(objects, { kernel: { schedulers: ["rr"] } });
  t.strictSame(node.connect(POD, CLUSTER_IP), [THERE]);
  t.matchOnly(node.warnings, [/"mh" is not in this kernel/]);
  t.equal(node.syncer.status().failingObjects, 0);
  t.strictSame(node.failures, []);
});

await t.test("weights", async (t) => {
  const canary = (weight: string) =>
    slice("web", [REMOTE_2], { name: "canary", annotations: { "ipvs-proxy/weight": weight } });
  const node = await TestNode.with([service("web", VIP), slice("web", [REMOTE_1])]);
  for (const [text, weight] of [
    ["9", 9],
    ["0", 0],
    ["-1", 1],
    ["1e3", 1],
    ["65536", 1],
  ] as const) {
    await node.apply(canary(text));
    t.strictSame(node.weights(CLUSTER_IP), { [THERE]: 1, [`${REMOTE_2}:8080`]: weight }, text);
  }
  t.matchOnly(node.warnings, [/canary: "-1".*0 to 65535/, /"1e3"/, /"65536"/]);
  await node.apply(canary("0"), slice("web", []));
  t.strictSame(
    node.weights(CLUSTER_IP),
    { [`${REMOTE_2}:8080`]: 1 },
    "weight 0 never leaves a Service without endpoints",
  );
});

await t.test("real servers are added in the same order whatever order they are listed in", async (t) => {
  const node = await TestNode.with([service("web", VIP), slice("web", [REMOTE_2, LOCAL_1, REMOTE_1])]);
  t.strictSame(Object.keys(node.weights(CLUSTER_IP)), [HERE, THERE, `${REMOTE_2}:8080`]);
});

await t.test("a host without IPv6 serves the IPv4 half of a dual-stack Service", async (t) => {
  const objects = [service("web", VIP, { clusterIps: ["fd00:96::20", VIP] }), slice("web", [REMOTE_1])];
  const node = await TestNode.with(objects, { kernel: { families: ["IPv4"] } });
  t.strictSame(node.connect(POD, CLUSTER_IP), [THERE]);
  t.strictSame(node.failures, []);
  t.ok(node.syncer.status().ready);
});

await t.test("a misspelt or misplaced annotation of ours gets a warning", async (t) => {
  const node = await TestNode.with([
    service("web", VIP, { annotations: { "ipvs-proxy/schedular": "lc", "ipvs-proxy/weight": "5" } }),
    slice("web", [REMOTE_1], { annotations: { "ipvs-proxy/scheduler": "lc" } }),
  ]);
  t.strictSame(node.weights(CLUSTER_IP), { [THERE]: 1 });
  t.matchOnly(node.warnings.toSorted(), [
    /"ipvs-proxy\/schedular" is ignored on a Service; accepted there: ipvs-proxy\/scheduler, ipvs-proxy\/scheduler-flags/,
    /"ipvs-proxy\/scheduler" is ignored on EndpointSlice web.*; accepted there: ipvs-proxy\/weight/,
    /"ipvs-proxy\/weight" is ignored on a Service/,
  ]);
});

await t.test("a Local Service with no endpoint here fails its health check, and is counted", async (t) => {
  const node = await TestNode.with([service("web", VIP, localBalancer), slice("web", [REMOTE_1])]);
  t.strictSame(node.healthChecks.get("shop/web"), { port: 30090, localEndpoints: { IPv4: 0 } });
  t.strictSame(node.syncer.desired.withoutLocalEndpoints().IPv4, { internal: 0, external: 1 });
});

await t.test("DNAT for in-cluster clients takes none past the source ranges", async (t) => {
  const sourceRanges = ["198.51.100.0/24", `${POD}/32`];
  const node = await TestNode.with([
    service("web", VIP, { ...localBalancer, sourceRanges }),
    slice("web", [LOCAL_1, REMOTE_1]),
  ]);
  t.strictSame(
    [OUTSIDE, POD, "10.244.1.98", NODE_IP, BALANCER].map((source) => node.connect(source, BALANCED)),
    [[HERE], [HERE, THERE], [], [], []],
  );
});

await t.test("a newer Service takes no front end from an older one, and an older one no cluster IP", async (t) => {
  const node = await TestNode.with([
    service("web", VIP, { externalIps: [BALANCER], createdAt: 1 }),
    slice("web", [REMOTE_1]),
  ]);
  await node.apply(
    service("newer", "10.96.0.21", { externalIps: [BALANCER], createdAt: 2 }),
    slice("newer", [REMOTE_2]),
  );
  await node.apply(service("older", "10.96.0.22", { externalIps: [VIP], createdAt: 0 }), slice("older", [REMOTE_2]));
  t.strictSame([node.connect(OUTSIDE, BALANCED), node.connect(POD, CLUSTER_IP)], [[masqueraded(THERE)], [THERE]]);
});

await t.test("weights choose the weighted form of the node's scheduler, if the kernel has one", async (t) => {
  const cases: [nodeWide: string, inKernel: string[], wanted: string, warnings: RegExp[]][] = [
    ["lc", ["lc", "wlc"], "wlc", []],
    ["mh", ["mh", "wrr"], "mh", []],
    ["rr", ["rr"], "rr", [/the scheduler rr ignores ipvs-proxy\/weight/]],
  ];
  const objects = [service("web", VIP), slice("web", [REMOTE_1], { annotations: { "ipvs-proxy/weight": "19" } })];
  for (const [scheduler, schedulers, wanted, warnings] of cases) {
    const node = await TestNode.with(objects, { settings: { scheduler }, kernel: { schedulers } });
    t.equal(node.kernel.ipvs.virtual(CLUSTER_IP)?.scheduler, wanted);
    t.matchOnly(node.warnings, warnings);
  }
});

await t.test("source ranges do not cover an external IP, and the owner is told", async (t) => {
  const web = service("web", VIP, { externalIps: [BALANCER], sourceRanges: ["198.51.101.0/24"] });
  for (const options of [strict, compatible]) {
    const node = await TestNode.with([web, slice("web", [REMOTE_1])], options);
    t.strictSame(node.connect(OUTSIDE, BALANCED), [masqueraded(THERE)]);
    t.matchOnly(node.warnings, [/^shop\/web: external IP 203.0.113.10 admits everyone/]);
  }
});

await t.test("the health check does not count an endpoint whose port the Service lacks", async (t) => {
  const node = await TestNode.with([
    service("web", VIP, localBalancer),
    slice("web", [LOCAL_1]),
    slice("web", [LOCAL_2], { name: "web-2", ports: [{ name: "metrics", protocol: "TCP", port: 9090 }] }),
  ]);
  t.strictSame(node.healthChecks.get("shop/web"), { port: 30090, localEndpoints: { IPv4: 1 } });
});
