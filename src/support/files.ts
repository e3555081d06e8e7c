// Reading the files that a user names: within a limit, and in whatever encoding they were saved.
import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { InputError, messageOf } from "./errors.js";
import { escapeControls } from "./text.js";

export const MAX_FILE_BYTES = 256 * 1024 * 1024;

const FILE_PROBLEMS: Readonly<Record<string, string>> = {
  ENOENT: "no such file or directory",
  EACCES: "permission denied",
  EISDIR: "expected a file, found a directory",
};

/** Puts a file's name in front of whatever went wrong with it. */
export function fileError(path: string, error: unknown): InputError {
  const problem = FILE_PROBLEMS[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
  return new InputError(`${escapeControls(path)}: ${problem}`, { cause: error });
}

export async function readText(path: string, limit = MAX_FILE_BYTES): Promise<string> {
  const size = await checkedSize(path, limit);
  return size === undefined ? readStream(createReadStream(path), limit) : decode(await readFile(path));
}

/** Nothing for a pipe or a device, which tells no size and can be read only once. */
export async function checkedSize(path: string, limit = MAX_FILE_BYTES): Promise<number | undefined> {
  const stats = await stat(path);
  if (stats.size > limit) throw tooLarge(limit);
  return stats.isFile() ? stats.size : undefined;
}

export async function readStream(stream: AsyncIterable<Buffer | string>, limit = MAX_FILE_BYTES): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    if ((size += chunk.length) > limit) throw tooLarge(limit);
    chunks.push(typeof chunk === "string" ? Buffer.from(chunk) : chunk);
  }
  return decode(Buffer.concat(chunks));
}

function tooLarge(limit: number): InputError {
  return new InputError(`larger than the limit of ${limit >> 20} MiB`);
}

/** PowerShell's `>` writes UTF-16. It shows in the byte order mark, or in the zero half of a first ASCII character. */
function decode(bytes: Buffer): string {
  const [first, second] = bytes;
  const encoding = first === 0xfe || first === 0 ? "utf-16be" : first === 0xff || second === 0 ? "utf-16le" : "utf-8";
  if (encoding !== "utf-8" && bytes.length % 2 !== 0) throw new InputError("expected UTF-8 or UTF-16 text");
  return new TextDecoder(encoding).decode(bytes);
}
