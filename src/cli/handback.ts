import { handback } from "../sync/teardown.js";
import type { Command } from "./command.js";
import { runTeardown } from "./teardown.js";

export const command: Command = {
  description:
    "Puts the node in the form that kube-proxy expects, without stopping traffic. Run it after stopping ipvs-proxy\n" +
    "and before starting kube-proxy. If it cannot, it says why and exits 1. It refuses while a proxy is running.",
  run: (invocation) => runTeardown(invocation, handback, "The node is ready for kube-proxy."),
};
