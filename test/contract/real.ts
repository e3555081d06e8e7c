// Runs the contract on this host's kernel, as root, and prints TAP. It empties every table between cases, so it
// always does so in a network namespace of its own. An argument, such as "iptables", picks one group of cases.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const program = fileURLToPath(new URL("real-cases.js", import.meta.url));
const { status, error } = spawnSync("unshare", ["--net", process.execPath, program, ...process.argv.slice(2)], {
  stdio: "inherit",
});
if (error) throw error;
process.exitCode = status ?? 1;
