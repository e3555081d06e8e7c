// YAML as Kubernetes reads it. The parser is loaded on use, as JSON from the API server never needs it.
import type { Type } from "js-yaml";
import { InputError } from "./errors.js";
import { escapeControls } from "./text.js";

export const MAX_NESTING = 100;
/** How many values aliases and merge keys may add to a file. */
export const MAX_ALIASED_VALUES = 1_000_000;

/** What pasting leaves behind. The parser's own words for these name no cause. */
const PASTED: readonly (readonly [RegExp, string])[] = [
  [/^\s*```/, "remove the Markdown fence"],
  [/^\s*\/[/*]/, "a comment begins with #, and JSON has none"],
  [/^[ -]*(?:[^#:]+: *)?[^\S \t\r\n]/, "a no-break or other special space stands for a plain one"],
  [/^ *\t/, "indent with spaces, not tabs"],
];

/** Unlike the parser's own error, it does not quote the lines around the fault, which may hold a secret. */
export class YamlError extends InputError {
  constructor(
    readonly line: number,
    readonly atTopLevel: boolean,
    readonly reason: string,
    /** The likely cause as the end of a message, or nothing. Unlike `reason`, it never quotes the file. */
    readonly hint = "",
  ) {
    super(`line ${line}: ${reason}`);
  }
}

/** Reads every document. A repeated key keeps its last value, unless `onRepeatedKey`, told of the first, throws. */
export async function parseYaml(text: string, onRepeatedKey: (error: YamlError) => void): Promise<unknown[]> {
  const yaml = await import("js-yaml");
  const { merge } = (yaml as unknown as { types: { merge: Type } }).types;
  // The core schema leaves times and IPv6 addresses as text.
  const schema = yaml.CORE_SCHEMA.extend({ implicit: [merge] });
  const load = (lastKeyWins: boolean): unknown[] => {
    const options = { schema, json: lastKeyWins, maxDepth: MAX_NESTING, maxTotalMergeKeys: MAX_ALIASED_VALUES };
    try {
      return yaml.loadAll(text, null, options);
    } catch (thrown) {
      if (!(thrown instanceof yaml.YAMLException)) throw thrown;
      const { line, column } = thrown.mark;
      const isRepeat = thrown.reason === "duplicated mapping key";
      const hint = isRepeat ? "" : hintAt(text, line);
      const error = new YamlError(line + 1, column === 0, escapeControls(thrown.reason) + hint, hint);
      if (!isRepeat) throw error;
      // The parser either refuses a repeated key or says nothing of it, so a warning takes a second pass.
      onRepeatedKey(error);
      return load(true);
    }
  };
  return load(false);
}

/** The parser notices a fault on its line, or a little later. */
function hintAt(text: string, line: number): string {
  const first = Math.max(0, line - 3);
  for (const [index, each] of text
    .split("\n", line + 1)
    .slice(first)
    .entries()) {
    const advice = PASTED.find(([pattern]) => pattern.test(each))?.[1];
    if (advice) return `; on line ${first + index + 1}, ${advice}`;
  }
  return "";
}
