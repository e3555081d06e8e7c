import { inert } from "../daemon/logger.js";
import type { Paint } from "../plan/text.js";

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

const PLAN_COLOURS = { add: 32, change: 33, remove: 31, heading: 1 };

/** Colours a plan, if standard output wants colour. */
export function painter(): Paint | undefined {
  return useColour() ? (part, text) => `\u001b[${PLAN_COLOURS[part]}m${text}\u001b[0m` : undefined;
}
