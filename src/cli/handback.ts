import { InputError } from "../support/errors.js";
import { handback } from "../teardown/run.js";
import type { Command } from "./command.js";
import { runTeardown } from "./teardown.js";
import { note, print } from "./terminal.js";

export const command: Command = {
  description:
    "Puts the node in the form that kube-proxy's IPVS mode expects, without stopping traffic. Run it after stopping\n" +
    "ipvs-proxy and before starting kube-proxy. If it cannot, it says why and exits 1. It refuses while a proxy is running.",
  async run(invocation) {
    const problems = await runTeardown(invocation, (kernel, { mode, proxy }) => {
      if (mode === "ipvs") return handback(kernel, proxy);
      throw new InputError(
        `nothing was changed, because kube-proxy's ${mode} mode does not take over IPVS entries: drain the node and run cleanup`,
      );
    });
    for (const problem of problems) note(`ipvs-proxy: ${problem}`);
    if (problems.length > 0) return 1;
    print("The node is ready for kube-proxy's IPVS mode. For another mode, or an empty one, run cleanup.");
    return 0;
  },
};
