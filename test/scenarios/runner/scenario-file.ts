// Reads a scenario file, and writes its expected states anew. docs/testing.md has the format.
import { readFileSync, writeFileSync } from "node:fs";
import { load } from "js-yaml";

/** `apply` stands for manifests that follow one another. */
export type Step = readonly [name: string, argument: unknown];

export interface Scenario {
  readonly title: string;
  readonly steps: readonly Step[];
}

const STATE_BLOCK = /^(- (?:kernel|changes):).*\n(?: {4}.*\n)*/gm;

const read = (path: string): string => readFileSync(path, "utf8").replaceAll("\r\n", "\n");

export function readScenario(path: string): Scenario {
  const text = read(path);
  const title = /^# (.+)/.exec(text)?.[1];
  if (title === undefined) throw new Error(`${path} must begin with a comment that says what it shows`);
  const steps: Step[] = [];
  for (const source of text.split(/^---\n/m)) {
    const document = load(source, { filename: path });
    const last = steps.at(-1);
    if (Array.isArray(document)) steps.push(...document.flatMap((step: object) => Object.entries(step)));
    else if (last?.[0] === "apply") steps[steps.length - 1] = ["apply", `${String(last[1])}---\n${source}`];
    else steps.push(["apply", source]);
  }
  return { title, steps };
}

/** Replaces the text of each `kernel` and `changes` step, in order, and leaves the rest as it was written. */
export function writeStates(path: string, states: readonly string[]): void {
  const remaining = [...states];
  const block = (_: string, key: string): string => `${key} |\n${remaining.shift()?.replace(/^(?=.)/gm, "    ")}`;
  writeFileSync(path, read(path).replace(STATE_BLOCK, block));
}
