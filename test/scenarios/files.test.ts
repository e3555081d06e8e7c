// Plays every file in files/. With --update, it writes their expected states anew.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { ROOT } from "../../hack/root.js";
import { FakeKernel } from "../../src/kernel/fake.js";
import { stateOf } from "./runner/kernel-state.js";
import { Player } from "./runner/play.js";
import { readScenario, writeStates } from "./runner/scenario-file.js";

const FOLDER = join(ROOT, "test", "scenarios", "files");
const EVERY_NODE = "every-node.yaml";
const updates = process.argv.includes("--update");

const sharedObjects = readScenario(join(FOLDER, EVERY_NODE)).steps.filter(([name]) => name === "apply");
let usual = await stateOf(new FakeKernel());

for (const file of new Set([EVERY_NODE, ...readdirSync(FOLDER).filter((name) => name.endsWith(".yaml"))])) {
  const { title, steps } = readScenario(join(FOLDER, file));
  await t.test(`${file}: ${title}`, async (t) => {
    const player = new Player(t, usual, !updates);
    await player.play([...sharedObjects, ...steps]);
    if (updates) writeStates(join(FOLDER, file), player.states);
    if (file === EVERY_NODE) usual = await stateOf(player.node.kernel);
  });
}
