/** Replacing the last release whose default was compatible, and whose strict semantics steered by packet marks. */
import type { Test } from "tap";
import type { Lab } from "../../../hack/lab/lab.js";
import { ECHO_PORT } from "../../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../../hack/lab/wait.js";
import { hasNoChanges, succeeds } from "../support/commands.js";
import { kernelChecks } from "../support/kernel.js";
import { eventuallySame } from "../support/packets.js";
import { acrossSwap, type Extent } from "./swaps.js";

export const OLD_RELEASE = "a55fbcc";

/** Its routing rule and table, its mark, and its DNAT straight to an endpoint. */
const OLD_WAYS = new RegExp(`fwmark|table 18790|0x8000|--to-destination \\S+:${ECHO_PORT}$`);

export async function upgradeFrom(t: Test, lab: Lab, oldProgram: string, extent: Extent): Promise<void> {
  const { everything } = kernelChecks(lab);
  const leftovers = async (): Promise<string[]> => (await everything()).filter((line) => OLD_WAYS.test(line));

  for (const semantics of ["compatible", "strict"]) {
    await t.test(`an upgrade from ${semantics} semantics leaves no connection hanging`, async (t) => {
      let running = await lab.startProxy(`--semantics ${semantics}`, oldProgram);
      await lab.ready(running);
      await acrossSwap(t, lab, "upgrade", running, extent, async () => {
        if (semantics === "strict") t.not((await leftovers()).length, 0, "the old release steers by marks");
        await running.stop();
        running = await lab.startProxy();
      });

      await running.stop();
      running = await lab.startProxy("--drain-timeout 1s");
      await hasNoChanges(t, lab, "", PATIENCE_MS);
      await eventuallySame(t, leftovers, [], "nothing of the old ways is left");
      await running.stop();
      await succeeds(t, lab, "cleanup");
    });
  }
}
