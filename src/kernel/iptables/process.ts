import { spawn } from "node:child_process";
import { basename } from "node:path";
import { KernelError, type KernelErrorCode } from "../errors.js";

export interface RunOptions {
  readonly input?: string;
  readonly deadlineMs: number;
  readonly signal?: AbortSignal;
}

/** The tools have few exit codes, so their messages are all there is to go by. The first match counts. */
const CAUSES: readonly (readonly [RegExp, KernelErrorCode])[] = [
  [/xtables lock|temporarily unavailable/i, "busy"],
  [/permission denied|not permitted|must be root/i, "permission"],
  [/is incompatible|parsing nftables rule failed/i, "failed"],
  // The first is how iptables-nft fails on a kernel without nf_tables.
  [/generation id: invalid argument|(?:table|chain)_add failed/i, "unsupported"],
  [/not supported|(?:can't|cannot|unable to) initialize|table does not exist|missing kernel module/i, "unsupported"],
  [/resource busy|too many links|chain_(?:user_)?del/i, "in-use"],
  [/does(?:n't| not) exist|no chain\/target|couldn't (?:load|find) target|matching rule|no such file/i, "not-found"],
  [/bad argument|unknown option|invalid|not applicable|not found|bad value/i, "invalid"],
  // The legacy tools only say which line failed.
  [/line \d+ failed \(-X /, "in-use"],
  [/line \d+ failed \(-[DI] /, "not-found"],
];

const NEWER_OPTION = /(?:unknown|unrecognized|invalid) option.{1,8}(?:random-fully|wait)/i;
const TOO_OLD = "this iptables is too old: install version 1.6.2 or later";

/** Why a process could not be started. A machine that is short of processes or descriptors may recover. */
const START_FAILURES: Readonly<Record<string, KernelErrorCode>> = {
  ENOENT: "unsupported",
  EAGAIN: "busy",
  EMFILE: "busy",
  ENFILE: "busy",
};

/** Runs one of the iptables tools and returns what it printed. Every way of failing is a `KernelError`. */
export function runTool(path: string, args: readonly string[], options: RunOptions): Promise<string> {
  const operation = [basename(path), ...args].join(" ");
  return new Promise((resolve, reject) => {
    const child = spawn(path, args, { env: { ...process.env, LC_ALL: "C" } });
    const stdout: Buffer[] = [];
    const stderr: Buffer[] = [];
    const release = (): void => {
      clearTimeout(timer);
      options.signal?.removeEventListener("abort", onAbort);
    };
    const fail = (code: KernelErrorCode, detail: string): void => {
      release();
      reject(new KernelError(code, operation, detail));
    };
    const abandon = (code: KernelErrorCode, detail: string): void => {
      child.kill("SIGKILL");
      // A child stuck in the kernel, or one of its own children, could hold the pipes open for ever.
      for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
      child.unref();
      fail(code, detail);
    };
    const onAbort = (): void => abandon("interrupted", "stopped before it finished");
    const timer = setTimeout(
      () => abandon("timeout", `killed after ${options.deadlineMs / 1000} s without an answer`),
      options.deadlineMs,
    );
    options.signal?.addEventListener("abort", onAbort);

    child.on("error", (error: NodeJS.ErrnoException) => {
      fail(START_FAILURES[error.code ?? ""] ?? "failed", `could not be started: ${error.message}`);
    });
    child.on("close", (status, signal) => {
      if (status === 0) {
        release();
        resolve(Buffer.concat(stdout).toString());
        return;
      }
      const message = withFailedLine(summarize(Buffer.concat(stderr).toString()), options.input);
      const code = CAUSES.find(([pattern]) => pattern.test(message))?.[1] ?? "failed";
      if (NEWER_OPTION.test(message)) fail("unsupported", `${TOO_OLD} (${message})`);
      else fail(code, message || `ended with ${signal ?? `status ${String(status)}`}`);
    });
    // Without a pid there are no pipes, as when descriptors have run out; the "error" event follows.
    if (child.pid === undefined) return;
    child.stdout.on("data", (chunk: Buffer) => stdout.push(chunk));
    child.stderr.on("data", (chunk: Buffer) => stderr.push(chunk));
    // A tool that gives up early closes its input. Its exit status tells why.
    child.stdin.on("error", () => undefined).end(options.input);
  });
}

function summarize(stderr: string): string {
  const lines = stderr.split("\n").map((line) => line.trim());
  return lines.filter((line) => line !== "" && !/^(?:Try `|# Warning)/.test(line)).join(" ");
}

/** The tools name a line of their input, which the reader of a log has never seen. */
function withFailedLine(message: string, input: string | undefined): string {
  const number = /line:? (\d+)/.exec(message)?.[1];
  const line = number === undefined ? undefined : input?.split("\n")[Number(number) - 1];
  return line === undefined || line === "COMMIT" ? message : `${message} (${line})`;
}
