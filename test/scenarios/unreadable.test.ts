// Restarts at which some objects cannot be read. Only a clean read removes anything.
import fc from "fast-check";
import t from "tap";
import { deepStrictEqual } from "node:assert";
import { readManifests } from "../../src/cluster/manifests/read.js";
import { ClusterStore } from "../../src/cluster/store.js";
import type { Unreadable } from "../../src/model/objects.js";
import { keyOf, NEVER_BIND, pods, serviceOf, slicesOf, spec } from "../simulation/history.js";
import { dump } from "../support/fake-traffic.js";
import { LOCAL_1, LOCAL_2, NODE_IP, OUTSIDE, POD, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const FILE: Unreadable = { name: "a.yaml", problem: "a.yaml: line 1", hides: "anything" };
const WEB = "TCP 10.96.0.20:80";
const DB = "TCP 10.96.0.30:80";
const web = service("web", "10.96.0.20");
const db = service("db", "10.96.0.30", { balancer: "203.0.113.10", sourceRanges: ["192.0.2.0/24"] });

/** `lose` takes objects out of the store while no daemon runs. */
async function restartWith(node: TestNode, unreadable: Unreadable[], lose: (store: ClusterStore) => void) {
  node.kill();
  lose(node.store);
  node.store.setUnreadable("files", unreadable);
  node.kernel.requests.resetCounts();
  await node.restart();
}

function loseDb(store: ClusterStore): void {
  store.deleteService("shop/db");
  store.deleteSlice("shop", "db");
}

async function mend(node: TestNode, ...objects: Parameters<TestNode["put"]>): Promise<void> {
  node.put(...objects);
  node.store.setUnreadable("files", []);
  await node.advance(0);
}

for (const settings of [{ semantics: "compatible" }, {}, { neverBind: ["0.0.0.0/0", "::/0"] }] as const) {
  t.test(
    `whichever object of a real cluster is unreadable, nothing is written: ${JSON.stringify(settings)}`,
    async (t) => {
      const whole = new ClusterStore("node-a");
      await readManifests({ paths: ["test/fixtures/golden/cluster.yaml"], store: whole });
      const objects = [...whole.allServices(), ...whole.allSlices()];
      const node = await TestNode.with(objects, { settings });
      const healthChecks = new Map(node.healthChecks);
      const harm: string[] = [];
      const check = async (unreadable: Unreadable, lose: (store: ClusterStore) => void): Promise<void> => {
        await restartWith(node, [unreadable], lose);
        harm.push(...(await node.plan()));
        t.strictSame(node.healthChecks, healthChecks);
        await mend(node, ...objects);
        if (node.kernel.requests.total().writes > 0) harm.push(`${unreadable.name} hides ${unreadable.hides}`);
      };
      for (const key of whole.serviceKeys()) {
        const common = { name: key, problem: "", service: key };
        await check({ ...common, hides: "front-ends" }, (store) => store.deleteService(key));
        for (const { namespace, name } of whole.slices(key))
          await check({ ...common, hides: "endpoints" }, (store) => store.deleteSlice(namespace, name));
      }
      await check(FILE, (store) => [...store.serviceKeys()].forEach((key) => store.deleteService(key)));
      t.strictSame([harm, node.failures], [[], []]);
    },
  );
}

t.test("readable Services are followed meanwhile, to the last member", async (t) => {
  const objects = [db, slice("db", [LOCAL_2])];
  const node = await TestNode.with([...objects, web, slice("web", [LOCAL_1])]);
  await restartWith(node, [FILE], loseDb);
  t.ok(node.syncer.status().ready);
  await node.apply(slice("web", [LOCAL_2]));
  t.strictSame(node.weights(WEB), { [`${LOCAL_2}:8080`]: 1 }, "a rolling update");
  await node.delete("shop/web");
  await node.advance(3 * SYNC_PERIOD_MS);
  t.strictSame(await dump(node.kernel), await dump((await TestNode.with(objects)).kernel), "a deletion");
  t.strictSame(node.connect(OUTSIDE, "TCP 203.0.113.10:80"), [], "the source ranges hold");
  t.strictSame([node.drift, node.syncer.status().waitingSince], [[], undefined]);

  await mend(node);
  t.strictSame(await dump(node.kernel), await dump((await TestNode.with([])).kernel), "a clean read removes the rest");
});

t.test("a malformed object holds back only what it may own", async (t) => {
  for (const hides of ["endpoints", "front-ends"] as const) {
    const edge = service("edge", "10.96.0.40", { balancer: "203.0.113.10", port: 81 });
    const open = { ...edge, sourceRanges: ["192.0.2.0/24", `${OUTSIDE}/32`] };
    const node = await TestNode.with([db, web, open, ...["db", "web", "edge"].map((name) => slice(name, [REMOTE_1]))]);
    await restartWith(node, [{ ...FILE, hides, service: "shop/db" }], (store) => {
      if (hides === "endpoints") store.deleteSlice("shop", "db");
      else store.deleteService("shop/db");
      node.put(slice("web", [REMOTE_2]), { ...edge, sourceRanges: ["192.0.2.0/24"] });
    });
    t.strictSame([node.weights(DB), node.weights(WEB)], [{ [`${REMOTE_1}:8080`]: 1 }, { [`${REMOTE_2}:8080`]: 1 }]);
    t.strictSame(node.connect(OUTSIDE, "TCP 203.0.113.10:81"), [], "a neighbour's range is withdrawn");
    t.strictSame(node.waiting(), hides === "endpoints" ? { unreadable: ["shop/db"] } : {});
    await node.delete("shop/edge");
    t.not(node.connect("192.0.2.7", "TCP 203.0.113.10:80").length, 0, "the address that they shared stays");
  }
});

t.test("the health check counts a real server that stays, until a clean read shows it gone", async (t) => {
  const local = service("web", "10.96.0.20", { balancer: "203.0.113.10", externalPolicy: "Local" });
  const node = await TestNode.with([{ ...local, healthCheckNodePort: 30_090 }, slice("web", [LOCAL_1])]);
  await restartWith(node, [FILE], (store) => store.deleteSlice("shop", "web"));
  t.equal(node.healthChecks.get("shop/web")?.localEndpoints.IPv4, 1);
  await mend(node);
  t.strictSame([node.healthChecks.get("shop/web")?.localEndpoints.IPv4, node.weights(WEB)], [0, {}]);
});

t.test("one of two slices is unreadable", async (t) => {
  const weighted = (name: string, address: string, weight: string) =>
    slice("web", [address], { name, annotations: { "ipvs-proxy/weight": weight } });
  const local = service("web", "10.96.0.20", { balancer: "203.0.113.10", externalPolicy: "Local" });
  const cases = [
    [web, weighted("lost", REMOTE_1, "19"), slice("web", [REMOTE_2])],
    [local, slice("web", [LOCAL_1], { name: "lost" }), slice("web", [REMOTE_2])],
  ];
  for (const objects of cases) {
    const node = await TestNode.with(objects);
    await restartWith(node, [FILE], (store) => store.deleteSlice("shop", "lost"));
    t.equal(node.kernel.requests.total().writes, 0);
  }
});

t.test(
  "beside neighbours that share its addresses and pods, and change, every packet goes where it would have",
  async (t) => {
    const version = fc.record({ spec, pods, weight: fc.constantFrom(undefined, 0, 5) });
    const cases = fc.record({
      settings: fc.constantFrom({ semantics: "compatible" as const }, {}, { neverBind: NEVER_BIND }),
      lost: fc.constantFrom("service", "slices", "both"),
      first: fc.tuple(version, version, version),
      later: fc.array(fc.tuple(fc.constantFrom(1, 2), fc.option(version)), { maxLength: 3 }),
    });
    const objectsOf = (slot: number, each: typeof version extends fc.Arbitrary<infer T> ? T : never) => [
      serviceOf(slot, each.spec, slot),
      ...slicesOf(slot, each.pods, each.weight),
    ];
    const changesOn = async (on: TestNode) => (await on.plan()).map((line) => line.slice(line.indexOf(": ")));
    const property = fc.asyncProperty(cases, async ({ settings, lost, first, later }) => {
      const objects = first.flatMap((each, slot) => objectsOf(slot, each));
      const [node, whole] = [await TestNode.with(objects, { settings }), await TestNode.with(objects, { settings })];
      const keysOf = (slot: number): string[] =>
        whole.syncer.desired.services.get(keyOf(slot))?.frontEnds.map(({ key }) => key) ?? [];
      const compare = async (): Promise<void> => {
        // Nothing tells a readable Service that an unreadable one has the better claim.
        fc.pre(![1, 2].flatMap(keysOf).some((key) => keysOf(0).includes(key)));
        const paths = (on: TestNode): string[] =>
          [0, 1, 2]
            .flatMap(keysOf)
            .filter((key) => !key.includes("["))
            .flatMap((key) =>
              [OUTSIDE, "198.51.100.200", POD, NODE_IP].map((from) => `${from} ${key} ${on.connect(from, key).join()}`),
            );
        deepStrictEqual(paths(node), paths(whole));
        const draining = await changesOn(whole);
        deepStrictEqual([(await changesOn(node)).filter((line) => !draining.includes(line)), node.failures], [[], []]);
      };
      const hides = lost === "both" ? "anything" : lost === "service" ? "front-ends" : "endpoints";
      await restartWith(node, [{ ...FILE, hides, service: keyOf(0) }], (store) => {
        if (lost !== "slices") store.deleteService(keyOf(0));
        if (lost !== "service") for (const each of store.slices(keyOf(0))) store.deleteSlice(each.namespace, each.name);
      });
      await compare();
      for (const [slot, each] of later) {
        for (const on of [node, whole]) await (each ? on.apply(...objectsOf(slot, each)) : on.delete(keyOf(slot)));
        await compare();
      }
      await mend(node, ...objectsOf(0, first[0]));
      await compare();
    });
    await t.resolves(fc.assert(property, { seed: 1, numRuns: 40 }));
  },
);
