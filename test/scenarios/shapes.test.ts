// Whatever a Service's fields multiply to, it stays within its budget. Each shape runs in a thread with a capped heap.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import fc from "fast-check";
import t from "tap";
import { DEFAULT_SETTINGS } from "../../src/model/settings.js";
import type { Outcome, Shape } from "../support/shaped-service.js";

t.setTimeout(300_000);
/** A fiftieth of the default. The cap has room for Node itself, the objects, and two nodes with their fake kernels. */
const BUDGET = DEFAULT_SETTINGS.serviceBudget / 50;
const HEAP_MB = 48;

async function outcomeOf(workerData: Shape): Promise<Outcome> {
  const resourceLimits = { maxOldGenerationSizeMb: HEAP_MB };
  const worker = new Worker(new URL("../support/shaped-service.js", import.meta.url), { workerData, resourceLimits });
  return (await once(worker, "message"))[0];
}

const count = (least: number) => fc.constantFrom(least, least, 2, 7, 40, 300, 2000);
const shapes: fc.Arbitrary<Shape> = fc.record(
  {
    ports: count(1),
    balancers: count(0),
    externalIps: count(0),
    sourceRanges: count(0),
    endpoints: fc.constantFrom(1, 10, 500, 20_000),
    slices: fc.constantFrom(1, 20, 500),
    hasNodePorts: fc.boolean(),
    podsAreHere: fc.boolean(),
    policy: fc.constantFrom("Cluster", "Local"),
    annotations: fc.constantFrom({}, { "ipvs-proxy/scheduler": "mh" }, { "ipvs-proxy/scheduler": "sh" }),
    settings: fc.record({ serviceBudget: fc.constant(BUDGET), semantics: fc.constantFrom("strict", "compatible") }),
  },
  { noNullPrototype: true },
);

/** Each slice lists every port. The budget bounds what objects multiply to, and not the objects themselves. */
const modest = shapes.filter(({ slices, ports }) => slices * ports <= 40_000);

await t.test("no shape of Service hurts the node", async (t) => {
  for (const shape of fc.sample(modest, { seed: 13, numRuns: 20, unbiased: true })) {
    const { entries, ...outcome } = await outcomeOf(shape);
    t.strictSame(
      { ...outcome, isInBudget: entries < BUDGET },
      {
        neighbour: ["10.244.2.5:8080"],
        pastSourceRanges: [],
        faults: [],
        nodesAgree: true,
        diff: [],
        isInBudget: true,
      },
      JSON.stringify(shape),
    );
  }
});

await t.test("without the budget, the cap is reached", async (t) => {
  const [shape] = fc.sample(shapes, { seed: 1, numRuns: 1 });
  const settings = { serviceBudget: Infinity, semantics: "strict" } as const;
  await t.rejects(outcomeOf({ ...shape!, ports: 2000, externalIps: 2000, settings }), {
    code: "ERR_WORKER_OUT_OF_MEMORY",
  });
});
