// `make simulate`: many histories on every core, in batches whose seeds are printed so that a failure can be replayed.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import fc from "fast-check";
import { range, wholeNumber } from "../../hack/bench/figures.js";
import { history } from "./history.js";
import { simulate } from "./simulate.js";

const BATCH = 2500;

interface Batch {
  readonly seed: number;
  readonly numRuns: number;
}

interface Outcome {
  readonly passed: number;
  readonly failure: string | undefined;
}

async function play(batch: Batch): Promise<Outcome> {
  const property = fc.asyncProperty(history, async (each) => void (await simulate(each)));
  const { failed, numRuns, errorInstance, counterexample } = await fc.check(property, batch);
  const failure = failed ? `${String(errorInstance)}\n${JSON.stringify(counterexample?.[0])}` : undefined;
  return { passed: numRuns - Number(failed), failure };
}

async function main(): Promise<number> {
  const { values } = parseArgs({
    options: {
      runs: { type: "string", default: "100000" },
      seed: { type: "string", default: String(Date.now() % 1e9) },
      jobs: { type: "string", default: String(availableParallelism()) },
      narrate: { type: "string" },
    },
  });
  if (values.narrate !== undefined) {
    await simulate(JSON.parse(readFileSync(values.narrate, "utf8")), (event) => console.log(JSON.stringify(event)));
    return 0;
  }
  const [runs, seed] = [wholeNumber("runs", values.runs), wholeNumber("seed", values.seed, 0)];
  const batches = range(Math.ceil(runs / BATCH))
    .map((index): Batch => ({ seed: seed + index, numRuns: Math.min(BATCH, runs - index * BATCH) }))
    .values();
  let [passed, failed] = [0, 0];
  async function work(): Promise<void> {
    for (const batch of batches) {
      const [outcome] = (await once(new Worker(new URL(import.meta.url), { workerData: batch }), "message")) as [
        Outcome,
      ];
      passed += outcome.passed;
      failed += Number(outcome.failure !== undefined);
      console.log(`--seed ${batch.seed} --runs ${batch.numRuns}: ${outcome.failure ?? "ok"}`);
    }
  }
  await Promise.all(range(wholeNumber("jobs", values.jobs)).map(work));
  console.log(`${passed} passed, ${failed} failed`);
  return Number(failed > 0);
}

if (isMainThread) process.exitCode = await main();
else parentPort?.postMessage(await play(workerData as Batch));
