import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";

export interface Finished {
  /** 128 or more if a signal ended it, as in a shell. */
  readonly status: number;
  readonly stdout: string;
  readonly stderr: string;
}

const statusOf = (code: number | null): number => code ?? 128;
const statuses = new Map<number, number>();

export async function run(script: string, input = ""): Promise<Finished> {
  const child = spawn("bash", ["-o", "pipefail", "-ec", script]);
  child.stdin.on("error", () => {}).end(input);
  const [stdout, stderr, [code]] = await Promise.all([
    child.stdout.setEncoding("utf8").toArray(),
    child.stderr.setEncoding("utf8").toArray(),
    once(child, "close"),
  ]);
  return { status: statusOf(code), stdout: stdout.join(""), stderr: stderr.join("") };
}

/** Starts one command in the background, with both its outputs in the file `log`, and returns its process id. */
export function start(command: string, log: string): number {
  const fd = openSync(log, "a");
  const child = spawn("bash", ["-c", `exec ${command}`], { stdio: ["ignore", fd, fd] });
  closeSync(fd);
  const pid = child.pid ?? 0;
  child.on("exit", (code) => statuses.set(pid, statusOf(code)));
  return pid;
}

/** Null while it runs. */
export const exitStatus = (pid: number): number | null => statuses.get(pid) ?? null;

export function signal(pid: number, name: NodeJS.Signals): void {
  if (!statuses.has(pid)) process.kill(pid, name);
}
