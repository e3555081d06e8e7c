// What the parsers of the standard tools' text share.
import { InputError } from "../support/errors.js";

/** Abandons the parse, saying what should have been on this line. */
export type Expected = (what: string) => never;

const LONGEST_QUOTE = 80;

/** Visits each line that is not blank, trimmed. Takes a BOM and CRLF. Errors name `source` and the line. */
export function forEachLine(text: string, source: string, visit: (line: string, expected: Expected) => void): void {
  let number = 0;
  let line = "";
  const expected: Expected = (what) => {
    const quote = JSON.stringify(line.length > LONGEST_QUOTE ? `${line.slice(0, LONGEST_QUOTE)}...` : line);
    throw new InputError(`${source}:${number}: expected ${what}, but found ${quote}`);
  };
  for (const raw of text.split("\n")) {
    number++;
    line = raw.trim();
    if (line !== "") visit(line, expected);
  }
}

/** Visits the words of each line that is neither blank nor a `#` comment. */
export function forEachRow(text: string, source: string, visit: (words: string[], expected: Expected) => void): void {
  forEachLine(text, source, (line, expected) => {
    if (!line.startsWith("#")) visit(line.split(/\s+/), expected);
  });
}

/** The word that follows `keyword`. */
export function wordAfter(words: readonly string[], keyword: string): string | undefined {
  const index = words.indexOf(keyword);
  return index === -1 ? undefined : words[index + 1];
}

/** A whole number of 32 bits, in decimal or with `0x`. */
export function parseNumber(text: string | undefined): number | undefined {
  return text !== undefined && /^(?:\d+|0x[\da-f]+)$/i.test(text) && Number(text) < 2 ** 32 ? Number(text) : undefined;
}

export function joinLines(lines: readonly string[]): string {
  return lines.length === 0 ? "" : `${lines.join("\n")}\n`;
}
