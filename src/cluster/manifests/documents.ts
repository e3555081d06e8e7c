// From the bytes of a file to plain data, in whatever encoding and syntax it was saved.
import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { InputError, messageOf } from "../../support/errors.js";
import { printable } from "../decode/fields.js";
import { endOfValue } from "../list-splitter.js";

export const MAX_FILE_BYTES = 256 * 1024 * 1024;
export const MAX_NESTING = 100;
/** How many values YAML aliases may add to a file. */
export const MAX_ALIASED_VALUES = 1_000_000;

/** Broken JSON up to this length is tried as YAML, which is slower but takes comments and points at the fault. */
const YAML_RETRY_LENGTH = 4 * 1024 * 1024;

const FILE_PROBLEMS: Readonly<Record<string, string>> = {
  ENOENT: "no such file or directory",
  EACCES: "permission denied",
  EISDIR: "expected a file, found a directory",
};

/** Puts a file's name in front of whatever went wrong with it. */
export function fileError(path: string, error: unknown): InputError {
  const problem = FILE_PROBLEMS[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
  return new InputError(`${printable(path)}: ${problem}`, { cause: error });
}

/** Nothing for a pipe or a device, which tells no size and can be read only once. */
export async function checkedSize(path: string): Promise<number | undefined> {
  const stats = await stat(path);
  if (stats.size > MAX_FILE_BYTES) throw tooLarge();
  return stats.isFile() ? stats.size : undefined;
}

export async function readBytes(path: string): Promise<Buffer> {
  return (await checkedSize(path)) === undefined ? collectBytes(createReadStream(path)) : readFile(path);
}

export async function collectBytes(stream: AsyncIterable<Buffer | string>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    if ((size += chunk.length) > MAX_FILE_BYTES) throw tooLarge();
    chunks.push(typeof chunk === "string" ? Buffer.from(chunk) : chunk);
  }
  return Buffer.concat(chunks);
}

function tooLarge(): InputError {
  return new InputError(`larger than the limit of ${MAX_FILE_BYTES >> 20} MiB`);
}

/** Drops a byte order mark, and converts UTF-16, which is what PowerShell's `>` writes. */
export function toUtf8(bytes: Buffer): Buffer {
  const [first, second, third] = bytes;
  if (first === 0xef && second === 0xbb && third === 0xbf) return bytes.subarray(3);
  const bigEndian = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  const littleEndian = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  if (!bigEndian && !littleEndian) return bytes;
  if (bytes.length % 2 !== 0) throw new InputError("expected UTF-8 or UTF-16 text");
  const units = bigEndian ? Buffer.from(bytes).swap16() : bytes;
  return toUtf8(Buffer.from(units.toString("utf16le")));
}

/** Reads YAML documents or JSON values, one after another. An empty document is `null`. */
export async function parseDocuments(text: string, note?: (message: string) => void): Promise<unknown[]> {
  if (/^\s*[{[]/.test(text)) {
    try {
      return parseJsonValues(text);
    } catch (error) {
      if (text.length > YAML_RETRY_LENGTH && !text.includes("\n---")) throw error;
    }
  }
  return parseYaml(text, note);
}

function parseJsonValues(text: string): unknown[] {
  const values: unknown[] = [];
  const next = /\S/g;
  for (let start; (start = next.exec(text)?.index) !== undefined;) {
    const end = endOfValue(text, start);
    try {
      values.push(JSON.parse(text.slice(start, end < 0 ? undefined : end)));
    } catch (error) {
      const position = /at position (\d+)/.exec(messageOf(error))?.[1];
      if (position === undefined) throw new InputError(`the JSON that begins on line ${lineAt(text, start)} is broken`);
      throw new InputError(`line ${lineAt(text, start + Number(position))}: expected valid JSON`);
    }
    next.lastIndex = end < 0 ? text.length : end;
  }
  return values;
}

function lineAt(text: string, position: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at >= 0 && at < position; at = text.indexOf("\n", at + 1)) line++;
  return line;
}

async function parseYaml(text: string, note: ((message: string) => void) | undefined): Promise<unknown[]> {
  const yaml = await import("js-yaml");
  const { merge } = (yaml as unknown as { types: { merge: InstanceType<typeof yaml.Type> } }).types;
  // The core schema leaves times and IPv6 addresses as text.
  const schema = yaml.CORE_SCHEMA.extend({ implicit: [merge] });

  const load = (lastKeyWins: boolean): unknown[] => {
    const options = { schema, json: lastKeyWins, maxDepth: MAX_NESTING, maxTotalMergeKeys: MAX_ALIASED_VALUES };
    try {
      return yaml.loadAll(text, null, options);
    } catch (error) {
      if (!(error instanceof yaml.YAMLException)) throw error;
      // The error's own message quotes the lines around the fault, which may hold a secret.
      const problem = `line ${error.mark.line + 1}: ${printable(error.reason)}`;
      // Charts often repeat a label, which kubectl allows. At the top level it means a forgotten `---`.
      if (!note || error.reason !== "duplicated mapping key" || error.mark.column === 0) throw new InputError(problem);
      note(`${problem}; the last value is used`);
      return load(true);
    }
  };
  const documents = load(false);
  if (text.includes("*")) checkAliases(documents, text.length + MAX_ALIASED_VALUES);
  return documents;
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
