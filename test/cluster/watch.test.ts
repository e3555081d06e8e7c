import type { ServerResponse } from "node:http";
import { gzipSync } from "node:zlib";
import type { Test } from "tap";
import t from "tap";
import { connect } from "../../src/cluster/api/connect.js";
import { fetchService, listApi, missingRights } from "../../src/cluster/api/queries.js";
import { watchApi } from "../../src/cluster/api/watch.js";
import { until as eventually } from "../daemon/support.js";
import { rawNode, rawService, rawSlice } from "../support/api-server-objects.js";
import type { ApiObject, SeenRequest } from "../support/api-server.js";
import { FakeApiServer, refuse } from "../support/api-server.js";
import { matchWholeLists } from "../support/lists.js";
import { addresses, keys, recorders, until } from "./support.js";

const RESOURCES = ["services", "endpointslices", "nodes"];
const CLUSTER = [rawNode(), rawService("web"), rawService("shop"), rawSlice("web", ["10.244.1.5"])];

async function setUp(t: Test, objects: ApiObject[] = CLUSTER, random = (): number => 1, directReturn = false) {
  const api = await FakeApiServer.start();
  api.put(...objects);
  const world = recorders();
  const client = await connect({ kubeconfig: api.writeKubeconfig(t.testdir()), clock: world.clock });
  const source = watchApi({ ...world, client, random, directReturn });
  let synced = false;
  void source.synced.then(() => (synced = true));
  t.teardown(() => {
    source.stop();
    client.close();
    api.close();
  });

  const retries = (resource = "services") =>
    world.lines.filter((line) => line.resource === resource && "retryInMs" in line).map((line) => line.retryInMs);
  return {
    ...world,
    api,
    client,
    source,
    retries,
    isSynced: () => synced,
    /** Waits until the client has heard from each open watch, which resets its age. */
    async heardFromAll(): Promise<void> {
      await until(() => RESOURCES.every((resource) => api.openWatches(resource).length === 1));
      const expected = client.bytesReceived + RESOURCES.length;
      for (const resource of RESOURCES) api.openWatches(resource)[0]?.write("\n");
      await until(() => client.bytesReceived >= expected && Object.values(source.ages()).every((age) => age === 0));
    },
    /** Waits for the nth failure, and lets its delay pass. */
    async retry(count: number, resource = "services"): Promise<void> {
      await until(() => retries(resource).length >= count);
      await world.clock.advance(Number(retries(resource)[count - 1]) + 1);
    },
  };
}

async function watching(t: Test, objects?: ApiObject[]) {
  const world = await setUp(t, objects);
  world.source.start();
  await world.source.synced;
  await world.heardFromAll();
  world.changes.length = 0;
  return world;
}

const isServiceList = ({ verb, resource }: SeenRequest): boolean => verb === "list" && resource === "services";
const wholeLists = (api: FakeApiServer): SeenRequest[] =>
  api.seen("list", "services").filter(({ query }) => !query.limit);

t.test("lists from the cache with kube-proxy's selectors, then follows changes", async (t) => {
  const { api, store, client, problems } = await watching(t, [...CLUSTER, rawNode("node-b")]);
  const [notOthers, notHeadless] = ["service-proxy-name", "headless"].map((label) => `!service.kubernetes.io/${label}`);
  t.strictSame(
    RESOURCES.map((resource) => api.seen("list", resource).map(({ query }) => query)),
    [
      [{ labelSelector: notOthers, fieldSelector: "spec.clusterIP!=None", resourceVersion: "0" }],
      [{ labelSelector: notHeadless, resourceVersion: "0" }],
      [{ fieldSelector: "metadata.name=node-a", resourceVersion: "0" }],
    ],
  );
  t.match(api.seen("watch", "services")[0]?.query, { resourceVersion: "105", allowWatchBookmarks: "true" });
  t.strictSame(keys(store), ["default/shop", "default/web"]);
  t.ok(client.bytesReceived > 500);

  api.put(rawService("shop", {}, { labels: { "service.kubernetes.io/service-proxy-name": "" } }));
  api.put(rawSlice("web", ["10.244.1.6"]));
  api.delete(rawNode());
  await until(() => keys(store).length === 1 && addresses(store, "default/web")[0] === "10.244.1.6");
  await until(() => store.node?.leaving);
  matchWholeLists(t, store.node, { zone: "zone-a", addresses: ["192.0.2.11"] }, "a deleted Node keeps its facts");

  api.put(rawSlice("web", ["10.244.1.6"], { metadata: { name: "web-1" } }));
  await until(() => store.slices("default/web").length === 0);
  t.strictSame(problems(), []);
});

t.test("is not synced until the slices have been listed whole", async (t) => {
  const { api, source, store, clock, isSynced, retry } = await setUp(t);
  let held: ServerResponse | undefined;
  api.intercept = ({ resource }, response) => resource === "endpointslices" && Boolean((held = response));
  source.start();
  await until(() => held && store.node && keys(store).length === 2);
  await clock.advance(10_000);
  t.notOk(isSynced(), "not while the list is late");

  held?.end(`{"metadata":{"resourceVersion":"104"},"items":[${JSON.stringify(rawSlice("web", ["10.0.0.1"]))},`);
  await retry(1, "endpointslices");
  await api.nth(2, "list", "endpointslices");
  t.notOk(isSynced(), "nor after half a list");
  t.strictSame(store.slices("default/web"), []);

  api.intercept = undefined;
  held?.end(JSON.stringify({ kind: "Status", metadata: {} }));
  await retry(2, "endpointslices");
  await source.synced;
  t.strictSame(addresses(store, "default/web"), ["10.244.1.5"], "a reply that is no list is not an empty list");
});

t.test("a missing Node is named, and does not hold up the Services", async (t) => {
  const { api, store, problems } = await watching(t, [rawService("web")]);
  matchWholeLists(t, problems(), [{ level: "error", node: "node-a", advice: /--hostname-override/ }]);
  api.put(rawNode());
  await until(() => store.node);
});

t.test("a Node that cannot be read is waited for, but not for ever", async (t) => {
  const { api, source, clock, isSynced, problems } = await setUp(t);
  api.forbidden.add("list nodes");
  source.start();
  await Promise.all([api.nth(1, "watch", "services"), api.nth(1, "watch", "endpointslices")]);
  await clock.advance(29_000);
  t.notOk(isSynced());
  await clock.advance(1000);
  t.ok(isSynced());
  t.ok(problems().some(({ message }) => message.startsWith("Cannot read the Node")));
});

t.test("a quiet cluster is followed on the first connections, with no other request than the watches", async (t) => {
  const { api, clock, problems, heardFromAll } = await watching(t);
  const ports = new Set(api.requests.map(({ clientPort }) => clientPort));
  for (let round = 1; round <= 3; round++) {
    const seconds = Number((await api.nth(round, "watch", "services")).query.timeoutSeconds);
    await clock.advance(seconds * 1000);
    api.endWatches();
    await heardFromAll();
  }
  t.equal(api.seen("list", "services").length, 1);
  t.strictSame(new Set(api.requests.map(({ clientPort }) => clientPort)), ports);
  t.strictSame(problems(), []);
});

t.test("a silent watch is dropped within a minute and resumed with nothing lost", async (t) => {
  const { api, store, clock, source, problems, heardFromAll, retry } = await watching(t);
  for (let port = 1; port <= 5; port++) api.put(rawService("web", { ports: [{ port }] }));
  await clock.advance(45_000);
  api.endWatches();
  await heardFromAll();
  t.ok(
    Number((await api.nth(2, "watch", "services")).query.timeoutSeconds) >= 300,
    "a busy resource gets a long watch",
  );

  api.silenceWatches();
  api.put(rawService("new"));
  await clock.advance(49_000);
  t.equal(source.ages().services, 49_000);
  await clock.advance(1000);
  await until(() => store.service("default/new"));
  const renewal = await api.nth(3, "watch", "services");
  t.equal(renewal.query.resourceVersion, "109");
  t.ok(Number(renewal.query.timeoutSeconds) < 50, "the server is asked to speak before the limit on silence");
  const faults = () => problems().filter(({ resource }) => resource === "services");
  t.strictSame(faults(), [], "a resource that has gone quiet is no fault");
  t.equal(wholeLists(api).length, 1);

  api.silenceWatches();
  await clock.advance(50_000);
  await retry(1);
  t.match(faults()[0], { error: /was silent for 50 s/ }, "but missing that deadline is");
  t.equal((await api.nth(4, "watch", "services")).query.resourceVersion, "110");
  t.equal(wholeLists(api).length, 2);
});

t.test("a busy watch is left alone, and one that the server ends resumes on the same connection", async (t) => {
  const { api, clock, changes, heardFromAll } = await watching(t);
  for (let event = 1; event <= 24; event++) {
    await clock.advance(5000);
    api.put(rawService("web", { ports: [{ port: event }] }));
    await until(() => changes.length === event);
    await heardFromAll();
  }
  t.equal(api.seen("watch", "services").length, 1);

  const ports = new Set(api.requests.map(({ clientPort }) => clientPort));
  api.endWatches();
  const resumed = await api.nth(2, "watch", "nodes");
  t.equal(resumed.query.resourceVersion, "128", "from the bookmark");
  t.ok(ports.has(resumed.clientPort));
});

t.test("outages back off, keep the objects, and leave one watch open", async (t) => {
  const { api, store, clock, changes, retries, retry, heardFromAll } = await watching(t);
  for (let outage = 0; outage < 5; outage++) {
    const before = retries().length;
    await clock.advance(10_000);
    api.intercept = ({ resource }, response) => resource === "services" && Boolean(response.destroy());
    api.openWatches("services")[0]?.destroy();
    for (let attempt = 1; attempt <= 4; attempt++) await retry(before + attempt);
    await until(() => retries().length === before + 5);
    api.intercept = undefined;
    await retry(before + 5);
    await heardFromAll();
    t.strictSame(retries().slice(before), [400, 800, 1600, 3200, 6400]);
  }
  t.equal(api.seen("watch", "services").length, 1 + 5);
  t.equal(api.seen("list", "services").length, 1 + 5 * 5);
  t.equal(keys(store).length, 2);
  t.strictSame(changes, []);
});

t.test("delays have jitter and a ceiling, and respect Retry-After", async (t) => {
  const { api, source, retries, retry } = await setUp(t, CLUSTER, () => 0);
  const headers = () => (retries().length === 8 ? { "retry-after": "42" } : {});
  api.intercept = (request, response) => isServiceList(request) && refuse(response, 429, "slow down", headers());
  source.start();
  for (let attempt = 1; attempt <= 9; attempt++) await retry(attempt);
  t.strictSame(retries().slice(0, 9), [200, 400, 800, 1600, 3200, 6400, 7500, 7500, 49_500]);
});

t.test("a watch that ends as soon as it opens is not reopened at once", async (t) => {
  const { api, clock, client } = await watching(t);
  const timers = clock.timersSet;
  api.openWatches("services")[0]?.end();
  await until(() => clock.timersSet > timers);
  await client.get("/api/v1/nodes");
  t.equal(api.seen("watch", "services").length, 1);
  await clock.advance(400);
  await api.nth(2, "watch", "services");
});

t.test("410 relists, and only what changed is a change", async (t) => {
  const { api, changes, retry } = await watching(t);
  api.openWatches("services")[0]?.end('{"type":"ERROR","object":{"code":410}}\n');
  api.silenceWatches();
  api.delete(rawService("shop"));
  api.put(rawService("web", { selector: { app: "web" } }), rawNode("node-a", { spec: { unschedulable: true } }));
  await retry(1);
  t.equal((await api.nth(2, "list", "services")).query.resourceVersion, "104", "no older than what was seen");
  await api.nth(2, "watch", "services");
  t.strictSame(changes, [{ kind: "service", service: "default/shop" }]);
});

t.test("a watch that is told to wait resumes with no other request", async (t) => {
  const { api, clock, retry, retries } = await watching(t);
  const { query } = await api.nth(1, "watch", "services");
  await clock.advance(Number(query.timeoutSeconds) * 1000);
  api.intercept = ({ resource }, response) => resource === "services" && refuse(response, 429, "slow down");
  api.endWatches();
  await until(() => retries().length === 1);
  api.intercept = undefined;
  await retry(1);
  await api.nth(3, "watch", "services");
  t.equal(api.seen("list", "services").length, 1);
});

/** How the watch ends, and how many changes the restored cluster has had by the time that we are back. */
const RESTORES: [string, number, (api: FakeApiServer) => unknown][] = [
  ["is cut, and the cluster is behind us", 0, (api) => api.dropConnections()],
  ["is cut, and the cluster has passed us", 10, (api) => api.dropConnections()],
  ["ends early", 0, (api) => api.openWatches("services")[0]?.end()],
  ["ends with an older bookmark", 0, (api) => api.endWatches()],
  ["goes silent", 0, (api) => api.silenceWatches()],
];
for (const [title, laterChanges, endWatch] of RESTORES) {
  t.test(`etcd is restored from a backup, and the watch ${title}`, async (t) => {
    const { api, store, clock } = await watching(t);
    const restore = api.backUp();
    api.delete(rawService("shop"));
    api.put(rawService("lost"), rawService("lost-too"));
    await until(() => store.service("default/lost-too"));
    restore();
    api.put(rawService("after"));
    endWatch(api);
    for (let change = 0; change < laterChanges; change++) api.put(rawNode(`node-${change}`));
    await eventually(
      () => store.service("default/after") && !store.service("default/lost"),
      () => clock.advance(1000),
    );
    t.strictSame(keys(store), ["default/after", "default/shop", "default/web"]);
  });
}

t.test("a server before v1.31, met at the start or later, is asked without the selector that it refuses", async (t) => {
  for (const startsOld of [true, false]) {
    const { api, source, store, clock, client, problems } = await setUp(t);
    api.minorVersion = startsOld ? 26 : 31;
    source.start();
    await until(() => RESOURCES.every((resource) => api.openWatches(resource).length === 1));
    api.minorVersion = 26;
    api.endWatches();
    api.put(rawService("new"));
    await eventually(
      () => store.service("default/new"),
      () => clock.advance(100),
    );
    t.equal(api.requests.filter(({ query }) => query.fieldSelector?.includes("clusterIP")).length, startsOld ? 1 : 3);
    t.strictSame(problems(), []);
    t.strictSame(await listApi({ client, store }), { notes: [] });
  }
});

const LAGGING: Record<string, (response: ServerResponse) => unknown> = {
  "an older list": (response) => response.end('{"metadata":{"resourceVersion":"99"},"items":[]}'),
  "a version it has not reached": (response) => refuse(response, 504, "Too large resource version"),
};
for (const [title, answer] of Object.entries(LAGGING)) {
  t.test(`a server that lags, and answers with ${title}, is asked for the latest`, async (t) => {
    const { api, changes, retry } = await watching(t);
    api.intercept = (request, response) => "resourceVersion" in request.query && Boolean(answer(response));
    api.openWatches("services")[0]?.end('{"type":"ERROR","object":{"code":410}}\n');
    await retry(1);
    await retry(2);
    t.equal((await api.nth(3, "list", "services")).query.resourceVersion, undefined);
    await api.nth(2, "watch", "services");
    t.strictSame(changes, []);
  });
}

t.test("a malformed object is reported once, keeps its last good version and stops nothing", async (t) => {
  const { api, store, problems, retry } = await watching(t, [...CLUSTER, rawService("odd", { type: "Quantum" })]);
  const broken = rawService("web", { ports: [{ port: "eighty" }] });
  api.put(broken, broken);
  api.openWatches("services")[0]?.write('{"type":"TELEPORTED"}\n{"type":"ADDED","object":7}\n');
  api.put(rawService("next"));
  await until(() => store.service("default/next"));

  api.openWatches("services")[0]?.write("not json\n");
  await retry(1);
  await api.nth(2, "watch", "services");
  t.equal(api.seen("list", "services").length, 2, "a broken stream is mended by a list");
  t.strictSame(keys(store), ["default/next", "default/shop", "default/web"]);
  t.equal(store.service("default/web")?.ports[0]?.port, 80);
  matchWholeLists(
    t,
    problems().filter(({ service }) => service),
    [{ service: "default/odd" }, { error: /^Service default\/web: spec.ports\[0\].port: expected/ }],
  );
  t.equal(problems().filter(({ service }) => service).length, 2);

  api.put(rawSlice("shop", ["10.0.0.311"]), rawService("web"));
  api.delete(rawService("odd"));
  await until(() => store.unreadable.map(({ name }) => name).join() === "EndpointSlice default/shop-1");
  t.has(
    store.unreadable[0],
    { hides: "endpoints", service: "default/shop" },
    "each is unknown until mended or deleted",
  );
});

t.test("a source range that cannot be read never leaves a Service open", async (t) => {
  const { api, store } = await watching(t);
  api.put(rawService("new", { loadBalancerSourceRanges: ["office"] }));
  api.put(rawService("web", { loadBalancerSourceRanges: ["198.51.100.0/24", "office"] }));
  api.put(rawService("shop", { loadBalancerSourceRanges: { office: true } }));
  await until(() => store.unreadable.length === 3);
  const nobody = ["255.255.255.255/32", "ff00::/128"];
  t.equal(store.service("default/new"), undefined);
  t.strictSame(store.service("default/web")?.sourceRanges, ["198.51.100.0/24", ...nobody]);
  t.strictSame(store.service("default/shop")?.sourceRanges, nobody);
});

t.test("one-shot questions", async (t) => {
  const hidden = rawService("db", { clusterIP: "None" });
  const { api, client, store } = await setUp(t, [rawService("web"), rawService("odd", { clusterIP: "x" }), hidden]);
  const { notes } = await listApi({ client, store });
  t.matchOnly(notes, [/^skipped Service default\/odd: spec.clusterIP/, /no Node named node-a/]);
  t.strictSame(keys(store), ["default/web"]);
  t.match(await fetchService({ client, store }, "default/db"), { headless: true });
  t.equal(await fetchService({ client, store }, "other/db"), undefined);

  api.forbidden.add("list nodes");
  t.strictSame(await missingRights(client), [{ verb: "list", group: "", resource: "nodes", essential: true }]);
  await t.rejects(listApi({ client, store }), { status: 403, message: /answered 403 to \/api\/v1\/nodes: forbidden/ });
});

t.test("a list that comes in pages is followed to its end", async (t) => {
  const { api, client, store } = await setUp(t);
  const firstPage = JSON.stringify({
    metadata: { resourceVersion: "104", continue: "more" },
    items: [rawService("a")],
  });
  api.intercept = (request, response) =>
    isServiceList(request) && !request.query.continue && Boolean(response.end(firstPage));
  await listApi({ client, store });
  t.strictSame(keys(store), ["default/a", "default/shop", "default/web"]);
});

t.test("a compressed list is inflated, counted as sent, and refused if cut short", async (t) => {
  const { api, client, store } = await setUp(t, []);
  const items = Array.from({ length: 3000 }, (_, index) => rawService(`wéb-${index}`));
  let body = gzipSync(JSON.stringify({ metadata: { resourceVersion: "104" }, items }));
  api.intercept = (request, response) =>
    isServiceList(request) && Boolean(response.setHeader("content-encoding", "gzip").end(body));
  await listApi({ client, store });
  t.strictSame(keys(store), items.map(({ metadata }) => `default/${metadata.name}`).sort());
  t.ok(client.bytesReceived >= body.length && client.bytesReceived < body.length + 200);

  body = body.subarray(0, -100);
  await t.rejects(listApi({ client, store }), /unexpected end of file/);
  t.equal(keys(store).length, 3000);
});

t.test("only under direct return are other Nodes followed, and only those with the label", async (t) => {
  const labelled = (name: string, value = "true"): ApiObject =>
    rawNode(name, { metadata: { name, labels: { "ipvs-proxy/direct-return": value } } });
  const objects = [labelled("node-a"), labelled("node-b"), rawNode("node-c")];
  t.equal((await watching(t, objects)).api.seen("list", "nodes").length, 1);

  const { api, store, source, changes } = await setUp(t, objects, undefined, true);
  const names = (): string => [...store.labelledNodes.keys()].join();
  source.start();
  await source.synced;
  t.strictSame([names(), store.node?.directReturn], ["node-b", true]);
  changes.length = 0;
  api.put(labelled("node-b"), rawNode("node-d"), labelled("node-c"));
  await until(() => names() === "node-b,node-c");
  t.equal(changes.length, 1, "a heartbeat is no change");
  api.put(labelled("node-b", "false"));
  api.delete(labelled("node-c"));
  await until(() => names() === "");
  t.ok(store.node);
});
