import { handback } from "../teardown/run.js";
import type { Command } from "./command.js";
import { runTeardown } from "./teardown.js";
import { note, print } from "./terminal.js";

export const command: Command = {
  description:
    "Puts the node in the form that kube-proxy expects, without stopping traffic. Run it after stopping ipvs-proxy\n" +
    "and before starting kube-proxy. If it cannot, it says why and exits 1. It refuses while a proxy is running.",
  async run(invocation) {
    const problems = await runTeardown(invocation, handback);
    for (const problem of problems) note(`ipvs-proxy: ${problem}`);
    if (problems.length > 0) return 1;
    print("The node is ready for kube-proxy.");
    return 0;
  },
};
