import t from "tap";
import { traceDesired } from "../../src/desired/trace.js";
import { VirtualFlag } from "../../src/model/ipvs.js";
import type { ProxySettings } from "../../src/model/settings.js";
import { dump } from "../support/fake-traffic.js";
import {
  LOCAL_1,
  NODE_IP,
  OUTSIDE,
  POD,
  REMOTE_1,
  REMOTE_2,
  service,
  slice,
  HOST_ADDRESSES,
  NODE,
} from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [VIP, BALANCER] = ["10.96.0.20", "203.0.113.10"];
const [CLUSTER_IP, BALANCED, NODE_PORT] = [`TCP ${VIP}:80`, `TCP ${BALANCER}:80`, `TCP ${NODE_IP}:30080`];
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

await t.test("a pod that is balanced onto itself is masqueraded", async (t) => {
  const node = await TestNode.with([service("web", VIP), slice("web", [LOCAL_1, REMOTE_1])]);
  t.strictSame(node.connect(LOCAL_1, CLUSTER_IP), [masqueraded(HERE), THERE]);
});

await t.test("node ports follow nodePortAddresses, and never land on a Service address", async (t) => {
  const addresses = [
    ...HOST_ADDRESSES,
    { device: "cni0", address: "10.244.1.1", prefixLength: 24 },
    { device: "lo", address: "127.0.0.1", prefixLength: 8 },
  ];
  const cases: [ProxySettings["nodePortAddresses"], string[]][] = [
    [[], ["10.244.1.1", NODE_IP]],
    ["primary", [NODE_IP]],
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

await t.test("externalTrafficPolicy Local with no local endpoint", async (t) => {
  const objects = [service("web", VIP, localBalancer), slice("web", [REMOTE_1])];
  const node = await TestNode.with(objects, compatible);
  t.strictSame(node.connect(POD, BALANCED), [THERE]);
  t.strictSame(node.connect(BALANCER, BALANCED), [masqueraded(THERE)], "the node sends from the bound address");
  t.strictSame(node.connect(OUTSIDE, BALANCED), [THERE], "kube-proxy's fallback stays");
  t.strictSame(node.healthChecks.get("shop/web"), { port: 30090, localEndpoints: { IPv4: 0 } });
  t.strictSame(node.syncer.desired.withoutLocalEndpoints().IPv4, { internal: 0, external: 1 });

  await node.restart(strict.settings);
  for (const key of [BALANCED, NODE_PORT]) {
    t.strictSame(node.connect(OUTSIDE, key), []);
    t.strictSame(node.connect(POD, key), [THERE]);
    t.strictSame(node.connect(NODE_IP, key), [masqueraded(THERE)]);
  }
});

await t.test("under strict semantics, in-cluster clients of a Local address reach every endpoint", async (t) => {
  const sourceRanges = ["198.51.100.0/24", "10.244.1.99/32"];
  const node = await TestNode.with(
    [service("web", VIP, { ...localBalancer, sourceRanges }), slice("web", [LOCAL_1, REMOTE_1])],
    strict,
  );
  t.strictSame(node.connect(OUTSIDE, BALANCED), [HERE]);
  t.strictSame(node.connect(POD, BALANCED), [HERE, THERE]);
  t.strictSame(node.connect(NODE_IP, NODE_PORT), [masqueraded(HERE), masqueraded(THERE)]);
  t.strictSame(node.connect("10.244.1.98", BALANCED), [], "source ranges hold for pods");
  t.strictSame(node.connect(NODE_IP, BALANCED), [], "and for the node");
  t.strictSame(node.bound(), [VIP]);
});

await t.test("internalTrafficPolicy Local leaks through a node port only in compatible semantics", async (t) => {
  const node = await TestNode.with(
    [service("web", VIP, { nodePort: 30080, internalPolicy: "Local" }), slice("web", [REMOTE_1])],
    compatible,
  );
  t.strictSame(node.connect(POD, CLUSTER_IP), [THERE]);
  await node.restart(strict.settings);
  t.strictSame(node.weights(CLUSTER_IP), {});
  t.strictSame(node.connect(OUTSIDE, NODE_PORT), [masqueraded(THERE)]);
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

await t.test("source ranges guard one port, not the address", async (t) => {
  const node = await TestNode.with([
    service("web", VIP, { balancer: BALANCER, sourceRanges: ["198.51.100.0/24"] }),
    service("open", "10.96.0.21", { balancer: BALANCER, port: 81 }),
    slice("web", [REMOTE_1]),
    slice("open", [REMOTE_1]),
  ]);
  const admitted = (key: string) => [OUTSIDE, POD, BALANCER].filter((source) => node.connect(source, key).length > 0);
  t.strictSame(admitted(BALANCED), [OUTSIDE]);
  t.strictSame(admitted(`TCP ${BALANCER}:81`), [OUTSIDE, POD, BALANCER]);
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

await t.test("addresses that the node depends on are served but never bound", async (t) => {
  const externalIps = ["192.0.2.100", "192.0.2.101", "192.0.2.1", "198.18.0.9", NODE_IP, "198.18.1.9"];
  const node = await TestNode.with([service("web", VIP, { externalIps, nodePort: 30080 }), slice("web", [REMOTE_1])], {
    settings: { semantics: "compatible", apiServerAddresses: ["192.0.2.100"], neverBind: ["198.18.0.0/24"] },
    kernel: { gateways: ["192.0.2.1"] },
  });
  t.strictSame(node.bound(), [VIP, "192.0.2.101", "198.18.1.9"]);
  t.match(node.warnings.join("\n"), /shop\/web: external IP 192.0.2.101 is on this node's network.*bound here/);
  await node.apply(slice("kubernetes", ["192.0.2.101"], { namespace: "default" }));
  t.strictSame(node.bound(), [VIP, "198.18.1.9"]);
  for (const address of externalIps)
    t.strictSame(node.connect(OUTSIDE, `TCP ${address}:80`), [masqueraded(THERE)], address);
  t.strictSame(node.connect(OUTSIDE, NODE_PORT), [masqueraded(THERE)]);
  for (const reason of [
    "100 is an address of the API server",
    "101 is an address of the API",
    "default gateway",
    "listed in --never-bind",
  ]) {
    t.equal(node.warnings.filter((warning) => warning.includes(reason)).length, 1, reason);
  }
});

await t.test("ipMode Proxy is left alone, and switching modes converges", async (t) => {
  const web = (mode: "VIP" | "Proxy") => service("web", VIP, { ingress: [{ address: BALANCER, mode }] });
  const node = await TestNode.with([web("Proxy"), slice("web", [REMOTE_1])]);
  const before = await dump(node.kernel);
  t.notMatch(before.join(), BALANCER);
  await node.apply(web("VIP"));
  t.strictSame(node.connect(OUTSIDE, BALANCED), [masqueraded(THERE)]);
  await node.apply(web("Proxy"));
  t.strictSame(await dump(node.kernel), before);
});

await t.test("two Services that claim one address and port", async (t) => {
  const older = [service("web", VIP, { externalIps: [BALANCER], createdAt: 1 }), slice("web", [REMOTE_1])];
  const newer = [service("shop", "10.96.0.21", { externalIps: [BALANCER], createdAt: 2 }), slice("shop", [REMOTE_2])];
  for (const [first, second] of [
    [older, newer],
    [newer, older],
  ] as const) {
    const node = await TestNode.with(first);
    await node.apply(...second);
    t.strictSame(node.weights(BALANCED), { [THERE]: 1 });
    t.strictSame(node.warnings, [`shop/shop: it does not get ${BALANCED}: it goes to shop/web, which came first`]);
    await node.delete("shop/web");
    t.strictSame(node.weights(BALANCED), { [`${REMOTE_2}:8080`]: 1 });
  }

  const thief = [service("thief", "10.96.0.22", { externalIps: [VIP], createdAt: 0 }), slice("thief", [REMOTE_2])];
  t.strictSame(
    (await TestNode.with([...thief, ...older])).weights(CLUSTER_IP),
    { [THERE]: 1 },
    "a cluster IP's owner wins at any age",
  );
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
    t.match(node.warnings.join(), warning ?? /^$/);
  }
});

await t.test("a scheduler that the kernel lacks leaves the Service on the default", async (t) => {
  const objects = [service("web", VIP, { annotations: { "ipvs-proxy/scheduler": "mh" } }), slice("web", [REMOTE_1])];
  const node = await TestNode.with(objects, { kernel: { schedulers: ["rr"] } });
  t.strictSame(node.connect(POD, CLUSTER_IP), [THERE]);
  t.match(node.warnings, [/"mh" is not in this kernel/]);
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
  t.match(node.warnings, [/canary: "-1".*0 to 65535/, /"1e3"/, /"65536"/]);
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

await t.test("a change of the node's zone moves the traffic", async (t) => {
  const hinted = slice("web", [LOCAL_1, REMOTE_1]).endpoints.map((each, at) => ({
    ...each,
    zoneHints: [["zone-a", "zone-b"][at]!],
  }));
  const node = await TestNode.with([service("web", VIP), slice("web", hinted)]);
  t.strictSame(node.connect(POD, CLUSTER_IP), [HERE]);
  node.store.putNode({ ...NODE, zone: "zone-b" });
  await node.advance(0);
  t.strictSame(node.connect(POD, CLUSTER_IP), [THERE]);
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
  t.match(node.warnings.toSorted(), [
    /"ipvs-proxy\/schedular" is ignored on a Service; accepted there: ipvs-proxy\/scheduler, ipvs-proxy\/scheduler-flags/,
    /"ipvs-proxy\/scheduler" is ignored on EndpointSlice web.*; accepted there: ipvs-proxy\/weight/,
    /"ipvs-proxy\/weight" is ignored on a Service/,
  ]);
});
