import { spawn } from "node:child_process";
import { once } from "node:events";
import { dump } from "js-yaml";
import { Parser, type Result } from "tap-parser";
import { ROOT } from "./root.js";

export interface FileOptions {
  /** Runs only the top-level tests whose name matches this regular expression. */
  readonly grep: string | undefined;
  /** Passes the file's output through as it comes. */
  readonly verbose: boolean;
  readonly limitSeconds: number;
}

/** The counts are of assertions. A crash, a hang or a file that asserts nothing is one failure. */
export interface FileResult {
  passed: number;
  failed: number;
  skipped: number;
  seconds: number;
  /** Everything there is to show about the failures. */
  readonly failures: string[];
}

/** Lets a file's own timeout fire first, as that names the test which hangs. */
const GRACE_SECONDS = 10;

export async function runTestFile(path: string, options: FileOptions): Promise<FileResult> {
  const started = performance.now();
  const result: FileResult = { passed: 0, failed: 0, skipped: 0, seconds: 0, failures: [] };
  const child = spawn(process.execPath, [path], {
    cwd: ROOT,
    stdio: ["ignore", "pipe", "pipe"],
    env: { ...process.env, TAP_TIMEOUT: String(options.limitSeconds), ...(options.grep && { TAP_GREP: options.grep }) },
    timeout: (options.limitSeconds + Math.min(GRACE_SECONDS, options.limitSeconds)) * 1000,
    killSignal: "SIGKILL",
  });

  const parser = new Parser();
  parser.on("pass", (assertion: Result) => {
    // The line that closes a test with no assertions reads as one that passed.
    if (!assertion.closingTestPoint) result.passed++;
  });
  parser.on("skip", () => result.skipped++);
  parser.on("todo", () => result.skipped++);
  parser.on("fail", (assertion: Result) => {
    result.failed++;
    result.failures.push(
      `not ok: ${assertion.fullname}\n${dump(assertion.diag, { skipInvalid: true, lineWidth: -1 })}`,
    );
  });

  let [output, errors] = ["", ""];
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    output += text;
    parser.write(text);
    if (options.verbose) process.stdout.write(text);
  });
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    errors += text;
    if (options.verbose) process.stderr.write(text);
  });
  const [status, signal] = (await once(child, "close")) as [number | null, string | null];
  parser.end();

  const silent = result.passed + result.skipped === 0 && !options.grep;
  if (result.failed === 0 && (status !== 0 || !parser.ok || silent)) {
    result.failed++;
    const ending = status === 0 ? "its TAP output is empty or incomplete" : `it ended with ${signal ?? status}`;
    result.failures.push(`${path}: ${ending}\n${output}`);
  }
  if (result.failed > 0 && errors) result.failures.push(`standard error:\n${errors}`);
  result.seconds = (performance.now() - started) / 1000;
  return result;
}
