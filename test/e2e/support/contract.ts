import { join } from "node:path";
import type { Test } from "tap";
import type { Lab } from "../../../hack/lab/lab.js";

/** Runs the suite that the fakes pass, or one facility's part of it, on the node's kernel, and replays its TAP output here. */
export async function keepsTheContract(t: Test, lab: Lab, facility = ""): Promise<void> {
  const output = join(lab.dir, "contract.tap");
  const { status, stderr } = await lab.node.run(`node dist/test/contract/real.js ${facility} >${output}`);
  await t.spawn("cat", [output], "the contract suite");
  t.equal(status, 0, "it ran to its end", { stderr });
}
