// `make simulate`: many histories, from a seed that is printed so that a failure can be played again.
import { parseArgs } from "node:util";
import fc from "fast-check";
import { history } from "./history.js";
import { simulate } from "./simulate.js";

const { values } = parseArgs({ options: { runs: { type: "string", default: "100000" }, seed: { type: "string" } } });
const seed = Number(values.seed ?? Date.now() % 1e9);
let played = 0;

console.log(`seed ${seed}`);
const property = fc.asyncProperty(history, async (each) => {
  await simulate(each);
  if (++played % 5000 === 0) console.log(`${played} histories`);
});
const result = await fc.check(property, { seed, numRuns: Number(values.runs) });
if (result.failed) {
  const [shrunk] = result.counterexample ?? [];
  console.log(String(result.errorInstance), "\n", JSON.stringify(shrunk));
}
console.log(`${result.numRuns - Number(result.failed)} passed, ${Number(result.failed)} failed`);
process.exitCode = Number(result.failed);
