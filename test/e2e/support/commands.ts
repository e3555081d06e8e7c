import type { Test } from "tap";
import type { Lab } from "../../../hack/lab/lab.js";
import { poll } from "../../../hack/lab/wait.js";

/** Asserts that `diff` finds the node as the cluster wants it: at once, or given `limitMs`, in time. */
export async function hasNoChanges(t: Test, lab: Lab, flags = "", limitMs = 0): Promise<void> {
  const diff = () => lab.cli("diff", flags);
  const result = await poll(diff, ({ status }) => status !== 1, { limitMs });
  t.match(result, { status: 0, stdout: /No changes/ }, "diff finds no changes", { ...result });
}

export async function succeeds(t: Test, lab: Lab, command: string, flags = ""): Promise<void> {
  const result = await lab.cli(command, flags);
  t.equal(result.status, 0, `${command} succeeds`, { ...result });
}
