// The hashing schedulers have tables of a fixed size, and some schedulers cannot balance a Service at all.
import t from "tap";
import { many, podIp, service, slice, terminating } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const KEY = "TCP 10.96.0.20:80";
const web = (scheduler: string, more = {}) =>
  service("web", "10.96.0.20", { annotations: { "ipvs-proxy/scheduler": scheduler, ...more } });
const pods = (count: number, from = 0) => many(count, (n) => podIp(from + n));
const weighing = (weight: number, count: number, from = 0) =>
  slice("web", pods(count, from), { name: `web-${from}`, annotations: { "ipvs-proxy/weight": String(weight) } });
const schedulerOf = (node: TestNode) => node.kernel.ipvs.virtuals()[0]?.scheduler;

await t.test("a scheduler that is outgrown has a stand-in, and the owner is told", async (t) => {
  const CASES = [
    ["sh", 128, "sh"],
    ["sh", 256, "sh"],
    ["sh", 257, "mh"],
    ["sh", 4094, "wrr"],
    ["mh", 4200, "wrr"],
  ] as const;
  for (const [asked, count, used] of CASES) {
    const node = await TestNode.with([web(asked), slice("web", pods(count))]);
    t.strictSame([schedulerOf(node), node.kernel.ipvs.reals(KEY).length, await node.plan()], [used, count, []]);
    t.matchOnly(node.warnings, count === 128 ? [] : [`the scheduler ${asked} has room for`]);
  }
  const node = await TestNode.with([web("sh"), slice("web", pods(300))], { settings: { semantics: "compatible" } });
  t.strictSame(schedulerOf(node), "sh", "compatible semantics only warn");
  t.matchOnly(node.warnings, ["some get no traffic"]);
});

await t.test("a stand-in that the kernel lacks is passed over", async (t) => {
  const node = await TestNode.with([web("sh"), slice("web", pods(300))], { kernel: { schedulers: ["rr", "sh"] } });
  await node.advance(1000);
  t.strictSame([schedulerOf(node), node.kernel.ipvs.reals(KEY).length], ["rr", 300]);
});

await t.test("mh never holds more real servers than slots, draining ones included", async (t) => {
  const node = await TestNode.with([web("mh"), slice("web", pods(4090))]);
  let most = 0;
  node.kernel.requests.afterWrite = () => {
    if (schedulerOf(node) === "mh") most = Math.max(most, node.kernel.ipvs.reals(KEY).length);
  };
  for (const pod of pods(10)) node.kernel.ipvs.setConnections(KEY, `${pod}:8080`, 1);
  await node.apply(slice("web", [...pods(10).map(terminating), ...pods(4090, 10)]));
  t.strictSame([schedulerOf(node), await node.plan()], ["wrr", []]);
  await node.apply(slice("web", pods(4090, 10)));
  t.strictSame([schedulerOf(node), most, await node.plan()], ["mh", 4090, []]);
});

await t.test("weights are scaled to fit the table", async (t) => {
  const CASES = [
    ["sh", [weighing(100, 5)], [1], false],
    ["sh", [weighing(95, 1), weighing(5, 1, 1)], [95, 5], false],
    ["sh", [weighing(95, 3), weighing(5, 3, 3)], [19, 1], false],
    ["sh", [weighing(701, 2), weighing(300, 2, 2)], [44, 19], false],
    ["mh", [weighing(99, 100), weighing(1, 1, 100), weighing(0, 1, 101)], [20, 1, 0], true],
    ["wrr", [weighing(99, 100), weighing(1, 1, 100)], [99, 1], false],
  ] as const;
  for (const [scheduler, slices, weights, isTold] of CASES) {
    const node = await TestNode.with([web(scheduler), ...slices]);
    t.strictSame(
      [...new Set(Object.values(node.weights(KEY)))].sort((a, b) => b - a),
      weights,
    );
    t.matchOnly(node.warnings, isTold ? ["the weights are too far apart"] : []);
  }
});

await t.test("the owner of a Service whose scheduler cannot do what they want is told", async (t) => {
  const told = async (...objects: Parameters<TestNode["put"]>) => (await TestNode.with(objects)).warnings;
  for (const name of ["dh", "lblc", "lblcr"]) t.matchOnly(await told(web(name)), ["so one endpoint gets"]);
  t.matchOnly(await told(web("ovf"), weighing(1, 2)), ["refuses all but two"]);
  t.matchOnly(await told(web("wrr", { "ipvs-proxy/scheduler-flags": "port" })), ["wrr ignores"]);
  t.strictSame(await told(web("ovf"), weighing(500, 2)), []);
});
