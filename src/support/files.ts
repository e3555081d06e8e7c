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
  return toUtf8(await readBytes(path, limit)).toString();
}

export async function readBytes(path: string, limit = MAX_FILE_BYTES): Promise<Buffer> {
  return (await checkedSize(path, limit)) === undefined ? collectBytes(createReadStream(path), limit) : readFile(path);
}

/** Nothing for a pipe or a device, which tells no size and can be read only once. */
export async function checkedSize(path: string, limit = MAX_FILE_BYTES): Promise<number | undefined> {
  const stats = await stat(path);
  if (stats.size > limit) throw tooLarge(limit);
  return stats.isFile() ? stats.size : undefined;
}

export async function collectBytes(stream: AsyncIterable<Buffer | string>, limit = MAX_FILE_BYTES): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    if ((size += chunk.length) > limit) throw tooLarge(limit);
    chunks.push(typeof chunk === "string" ? Buffer.from(chunk) : chunk);
  }
  return Buffer.concat(chunks);
}

function tooLarge(limit: number): InputError {
  return new InputError(`larger than the limit of ${limit >> 20} MiB`);
}

/**
 * Drops a byte order mark, and converts UTF-16, which is what PowerShell's `>` writes. Every format that we read
 * starts with ASCII, so UTF-16 shows as a zero byte even without a mark.
 */
export function toUtf8(bytes: Buffer): Buffer {
  const [first, second, third] = bytes;
  if (first === 0xef && second === 0xbb && third === 0xbf) return bytes.subarray(3);
  const bigEndian = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  const littleEndian = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  if (!bigEndian && !littleEndian) return bytes;
  if (bytes.length % 2 !== 0) throw new InputError("expected UTF-8 or UTF-16 text");
  const units = bigEndian ? Buffer.from(bytes).swap16() : bytes;
  return Buffer.from(units.toString("utf16le").replace(/^\uFEFF/, ""));
}
