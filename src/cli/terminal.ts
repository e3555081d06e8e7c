import { inert } from "../daemon/logger.js";

/** Results go to standard output. */
export function print(text: string): void {
  process.stdout.write(text.endsWith("\n") ? text : `${text}\n`);
}

/** One line of diagnostics, on standard error. */
export function note(line: string): void {
  process.stderr.write(`${inert(line)}\n`);
}

export function useColour(stream: { readonly isTTY?: boolean } = process.stdout, env = process.env): boolean {
  return stream.isTTY === true && !env.NO_COLOR && env.TERM !== "dumb";
}
