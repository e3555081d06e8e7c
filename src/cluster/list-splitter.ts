import type { Raw } from "../support/data.js";
import { InputError } from "../support/errors.js";

/** For one object in a list or a watch. etcd refuses objects over 1.5 MiB, which JSON can make a few times longer. */
export const MAX_OBJECT_LENGTH = 16 * 1024 * 1024;

const ITEMS_OPENING = /"items"\s*:\s*\[/y;
const GAP = /\s*([,\]])/y;
const SEPARATOR = /\}\s*,\s*\{\s*"\w+"/y;
const NOT_SPACE = /\S/g;
const SCALAR_END = /[\s,\]}]/g;
const STRUCTURE = /["{}[\]]/g;

/** Never quotes the text, which may be huge or secret. */
export class MalformedJson extends InputError {}

/**
 * Yields the `items` of a JSON list while its text is still arriving, so that a large list is never held whole.
 *
 * Finding where items end takes a scan, which is slow in JavaScript. So only the first item is scanned, to learn what
 * stands between two items, such as `},{"metadata"`. After that the text is cut at the last such separator and given
 * to `JSON.parse`, which succeeds only if the cut really lies between two items. If it fails, that batch is scanned.
 */
export class ListSplitter {
  private pending = "";
  private head: string | undefined;
  private closed = false;
  private awaitsItem = false;
  private separator: string | undefined;
  private drainAt: number;

  /** `maxDepth` spares a deep value its parsing where it is scanned anyway. It is no full check. */
  constructor(
    private readonly batchLength = 64 * 1024,
    private readonly maxDepth = Infinity,
  ) {
    this.drainAt = batchLength;
  }

  push(text: string): unknown[] {
    this.pending += text;
    if (this.pending.length < this.drainAt) return [];
    const items = this.drain(false);
    if (this.pending.length > MAX_OBJECT_LENGTH) {
      throw new MalformedJson(`an object is longer than the limit of ${MAX_OBJECT_LENGTH >> 20} MiB`);
    }
    // Doubling keeps the work linear when one item spans many batches.
    this.drainAt = Math.min(MAX_OBJECT_LENGTH + 1, Math.max(this.batchLength, 2 * this.pending.length));
    return items;
  }

  /** Gives the last items, and the list's other fields. An object that is no list comes back whole as the envelope. */
  end(): { items: unknown[]; envelope: Raw } {
    const items = this.drain(true);
    if (this.head !== undefined && !this.closed) throw new MalformedJson("the list ends before its last item");
    const envelope = parseJson((this.head ?? "") + this.pending) as Raw;
    return { items, envelope };
  }

  private drain(last: boolean): unknown[] {
    if (this.head === undefined && !this.takeHead()) return [];
    const items: unknown[] = [];
    if (this.separator === undefined) this.scan(items, true);
    const guessed = this.guess();
    if (!guessed || last) this.scan(guessed ?? items, false);
    return guessed ? items.concat(guessed) : items;
  }

  private takeHead(): boolean {
    const text = this.pending;
    let at = find(NOT_SPACE, text, 0) + 1;
    if (at > 0 && text[at - 1] !== "{") throw new MalformedJson("expected a JSON object");
    while (at > 0 && (at = find(STRUCTURE, text, at)) >= 0) {
      const opening = matchAt(ITEMS_OPENING, text, at)?.[0];
      if (opening !== undefined) {
        this.head = text.slice(0, at + opening.length);
        this.pending = text.slice(this.head.length);
        return true;
      }
      at = endOfValue(text, at, this.maxDepth);
    }
    return false;
  }

  private guess(): unknown[] | undefined {
    const cut = this.closed || this.separator === undefined ? -1 : this.pending.lastIndexOf(this.separator);
    if (cut < 0) return undefined;
    try {
      const items = JSON.parse(`[${this.pending.slice(0, cut + 1)}]`) as unknown[];
      this.pending = this.pending.slice(this.pending.indexOf(",", cut) + 1);
      return items;
    } catch {
      return undefined;
    }
  }

  private scan(items: unknown[], onlyToLearn: boolean): void {
    while (!this.closed && !(onlyToLearn && this.separator !== undefined)) {
      const text = this.pending;
      const start = find(NOT_SPACE, text, 0);
      if (start < 0) return;
      if (text[start] === "]" && !this.awaitsItem) {
        this.closed = true;
        return;
      }
      const end = endOfValue(text, start, this.maxDepth);
      if (end < 0 || find(NOT_SPACE, text, end) < 0) return;
      const gap = matchAt(GAP, text, end);
      if (!gap) throw new MalformedJson("expected a comma between items");
      items.push(parseJson(text.slice(0, end)));
      this.separator = matchAt(SEPARATOR, text, end - 1)?.[0] ?? this.separator;
      this.awaitsItem = gap[1] === ",";
      this.pending = text.slice(this.awaitsItem ? end + gap[0].length : end);
    }
  }
}

export function tooDeep(limit: number): InputError {
  return new InputError(`values nest deeper than the limit of ${limit} levels`);
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new MalformedJson("not valid JSON");
  }
}

/** Where the JSON value that begins at `start` ends, or -1 if the text ends first. It checks no syntax. */
export function endOfValue(text: string, start: number, maxDepth = Infinity): number {
  if (!'"{['.includes(text.charAt(start))) return find(SCALAR_END, text, start + 1);
  let depth = 0;
  for (let at = start; (at = find(STRUCTURE, text, at)) >= 0; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else depth += char === "{" || char === "[" ? 1 : -1;
    if (at < 0) break;
    if (depth > maxDepth) throw tooDeep(maxDepth);
    if (depth === 0) return at + 1;
  }
  return -1;
}

function closingQuote(text: string, opening: number): number {
  for (let at = opening; (at = text.indexOf('"', at + 1)) >= 0;) {
    let backslashes = 0;
    while (text[at - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return -1;
}

/** The position of the next character that `pattern` matches, or -1. */
function find(pattern: RegExp, text: string, from: number): number {
  pattern.lastIndex = from;
  return pattern.test(text) ? pattern.lastIndex - 1 : -1;
}

function matchAt(pattern: RegExp, text: string, at: number): RegExpExecArray | null {
  pattern.lastIndex = at;
  return pattern.exec(text);
}
