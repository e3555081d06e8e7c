// From the text of a file to plain data, whether it is YAML or JSON.
import type { Raw } from "../../support/data.js";
import { InputError, messageOf } from "../../support/errors.js";
import { MAX_ALIASED_VALUES, MAX_NESTING, parseYaml } from "../../support/yaml.js";
import { endOfValue, tooDeep } from "../list-splitter.js";

/** Broken JSON up to this length is tried as YAML, which is slower but takes comments and points at the fault. */
const YAML_RETRY_LENGTH = 4 * 1024 * 1024;

class BrokenJson extends InputError {}

/** Reads YAML documents or JSON values, one after another. An empty document is `null`. */
export async function parseDocuments(text: string, note?: (message: string) => void): Promise<unknown[]> {
  if (/^\s*[{[]/.test(text)) {
    try {
      return parseJsonValues(text);
    } catch (error) {
      if (!(error instanceof BrokenJson)) throw error;
      if (text.length > YAML_RETRY_LENGTH && !text.includes("\n---")) throw error;
    }
  }
  const documents = await parseYaml(text, (repeated) => {
    // Charts often repeat a label, which kubectl allows. At the top level it means a forgotten `---`.
    if (!note || repeated.atTopLevel) throw repeated;
    note(`${repeated.message}; the last value is used`);
  });
  if (text.includes("*")) checkAliases(documents, text.length + MAX_ALIASED_VALUES);
  return documents;
}

/** Values in a row, as `jq` prints them, are neither one JSON text nor YAML. */
function parseJsonValues(text: string): unknown[] {
  const values: unknown[] = [];
  const next = /\S/g;
  for (let start; (start = next.exec(text)?.index) !== undefined;) {
    const end = endOfValue(text, start, MAX_NESTING);
    try {
      values.push(JSON.parse(text.slice(start, end < 0 ? undefined : end)));
    } catch (error) {
      const position = /at position (\d+)/.exec(messageOf(error))?.[1];
      if (position === undefined) throw new BrokenJson(`the JSON that begins on line ${lineAt(text, start)} is broken`);
      throw new BrokenJson(`line ${lineAt(text, start + Number(position))}: expected valid JSON`);
    }
    next.lastIndex = end < 0 ? text.length : end;
  }
  return values;
}

/** For what is parsed in batches, where nothing has counted the levels. */
export function checkNesting(value: unknown, depth: number): void {
  if (typeof value !== "object" || value === null) return;
  if (depth > MAX_NESTING) throw tooDeep(MAX_NESTING);
  if (Array.isArray(value)) for (const item of value) checkNesting(item, depth + 1);
  else for (const key in value) checkNesting((value as Raw)[key], depth + 1);
}

function lineAt(text: string, position: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at >= 0 && at < position; at = text.indexOf("\n", at + 1)) line++;
  return line;
}

/** Aliases share their value, so they cost nothing until something walks them. Walk them once, on a budget. */
function checkAliases(documents: unknown[], budget: number): void {
  const visit = (value: unknown, depth: number): void => {
    if (--budget < 0) throw new InputError(`aliases expand past the limit of ${MAX_ALIASED_VALUES} values`);
    if (typeof value !== "object" || value === null) return;
    if (depth > MAX_NESTING) throw new InputError(`aliases nest deeper than the limit of ${MAX_NESTING} levels`);
    for (const child of Object.values(value)) visit(child, depth + 1);
  };
  visit(documents, 0);
}
