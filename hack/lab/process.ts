import { readFileSync } from "node:fs";
import { lastLines } from "./daemon.js";
import type { LabNode } from "./node.js";
import { poll, until, type WaitOptions } from "./wait.js";

/** A program that runs in the background on the node. */
export class NodeProcess {
  constructor(
    private readonly node: LabNode,
    readonly pid: number,
    private readonly logFile: string,
  ) {}

  /** All that it has written so far, on both outputs. */
  log(): string {
    return readFileSync(this.logFile, "utf8");
  }

  /** Returns the log once it matches, or time is up. */
  logOnceMatching(pattern: RegExp, options?: WaitOptions): Promise<string> {
    return poll(
      () => this.log(),
      (log) => pattern.test(log),
      options,
    );
  }

  async isRunning(): Promise<boolean> {
    return (await this.node.call("exitStatus", this.pid)) === null;
  }

  /** Like `until`, but gives up as soon as the program has ended, and shows its last words. */
  async runsUntil(what: string, holds: () => unknown, options?: WaitOptions): Promise<void> {
    const holdsWhileRunning = async (): Promise<unknown> => {
      if (!(await this.isRunning())) throw new Error(`the program ended before ${what}`);
      return holds();
    };
    await until(what, holdsWhileRunning, options).catch((error: Error) => {
      throw new Error(`${error.message}:\n${lastLines(this.logFile)}`);
    });
  }

  /** Waits for it to end, and returns its exit status. */
  async exited(): Promise<number | null> {
    await until(`process ${this.pid} ends`, async () => !(await this.isRunning()));
    return this.node.call("exitStatus", this.pid);
  }

  signal(name: NodeJS.Signals): Promise<void> {
    return this.node.call("signal", this.pid, name);
  }

  async stop(name: NodeJS.Signals = "SIGTERM"): Promise<number | null> {
    await this.signal(name);
    return this.exited();
  }
}
