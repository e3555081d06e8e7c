import { cleanup } from "../teardown/run.js";
import type { Command } from "./command.js";
import { runTeardown } from "./teardown.js";
import { note, print } from "./terminal.js";

export const command: Command = {
  description:
    "Removes our virtual servers, addresses, sets, rules and routes in both families, which stops Service traffic.\n" +
    "Whatever else is on the node stays, and so do the sysctls. It refuses while a proxy is running.",
  async run(invocation) {
    // A set or chain that another program's rules refer to is kept. That is no failure: a rerun would keep it too.
    const kept = await runTeardown(invocation, (kernel, { proxy }) => cleanup(kernel, proxy));
    for (const reason of kept) note(`warning: ${reason}`);
    if (kept.length === 0) print("Nothing of ours is left on this node.");
    return 0;
  },
};
