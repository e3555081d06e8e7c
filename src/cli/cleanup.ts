import { cleanup } from "../sync/teardown.js";
import type { Command } from "./command.js";
import { runTeardown } from "./teardown.js";

export const command: Command = {
  description:
    "Removes our virtual servers, addresses, sets, rules and routes in both families, which stops Service traffic.\n" +
    "Whatever else is on the node stays, and so do the sysctls. It refuses while a proxy is running.",
  run: (invocation) => runTeardown(invocation, cleanup, "Nothing of ours is left on this node."),
};
