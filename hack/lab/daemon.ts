import { spawn } from "node:child_process";
import { closeSync, openSync, readFileSync } from "node:fs";

/** A background program beside the node. It ends with the lab's PID namespace at the latest. */
export interface Daemon {
  readonly exited: Promise<void>;
  /** Its last lines of output. */
  tail(lines?: number): string;
  /** Kills it and all that it started. */
  kill(): Promise<void>;
}

export const lastLines = (path: string, count = 15): string =>
  readFileSync(path, "utf8").trimEnd().split("\n").slice(-count).join("\n");

export function startDaemon(log: string, command: string, args: string[]): Daemon {
  const fd = openSync(log, "a");
  const child = spawn(command, args, { stdio: ["ignore", fd, fd], detached: true });
  closeSync(fd);
  child.unref();
  const exited = new Promise<void>((resolve) => child.once("exit", () => resolve()));
  return {
    exited,
    tail: (lines) => lastLines(log, lines),
    kill() {
      child.ref();
      if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGKILL");
      return exited;
    },
  };
}
