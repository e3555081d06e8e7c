import type { FlagSpec } from "../config/flags.js";

/** kube-proxy's flags that choose an action. main.ts must know that they take no value before it loads `run`. */
export const RUN_SWITCHES: readonly FlagSpec[] = [
  { flag: "cleanup", help: "The same as the cleanup command" },
  { flag: "init-only", help: "Set the sysctls and IPVS timeouts, which needs full privileges, and exit" },
];
