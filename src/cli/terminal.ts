import type { Paint } from "../print/text.js";
import { escapeControls } from "../support/text.js";

/** Results go to standard output. */
export function print(text: string): void {
  process.stdout.write(text.endsWith("\n") ? text : `${text}\n`);
}

/** One line of diagnostics, on standard error. */
export function note(line: string): void {
  process.stderr.write(`${escapeControls(line)}\n`);
}

export function useColour(stream: { readonly isTTY?: boolean } = process.stdout, env = process.env): boolean {
  return stream.isTTY === true && !env.NO_COLOR && env.TERM !== "dumb";
}

const STYLES = { bold: 1, red: 31, green: 32, yellow: 33 };
const PLAN_STYLES = { heading: "bold", add: "green", change: "yellow", remove: "red" } as const;

/** Leaves the text as it is unless standard output wants colour. */
export function paint(style: keyof typeof STYLES, text: string): string {
  return useColour() ? `\u001b[${STYLES[style]}m${text}\u001b[0m` : text;
}

export const paintPlan: Paint = (part, text) => paint(PLAN_STYLES[part], text);
