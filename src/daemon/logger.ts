import type { Log, LogFields } from "../support/log.js";
import { escapeControls } from "../support/text.js";

type Level = keyof Log;

export interface LoggerOptions {
  readonly format: "text" | "json";
  /** As kube-proxy's `-v`. */
  readonly verbosity: number;
  readonly write: (line: string) => void;
}

const BARE_WORD = /^[\w.,:/@+[\]-]+$/;
const DEBUG_VERBOSITY = 2;

/** One line per entry: `TIME LEVEL message key=value ...`, or JSON with kube-proxy's `ts` and `msg` keys. */
export function createLogger({ format, verbosity, write }: LoggerOptions): Log {
  const render = format === "json" ? jsonLine : textLine;
  const at =
    (level: Level) =>
    (fields: LogFields, message: string): void =>
      write(`${escapeControls(render(level, fields, message))}\n`);
  return {
    debug: verbosity >= DEBUG_VERBOSITY ? at("debug") : () => undefined,
    info: at("info"),
    warn: at("warn"),
    error: at("error"),
  };
}

function jsonLine(level: Level, fields: LogFields, msg: string): string {
  const head = { ts: Date.now(), level, msg };
  // `head` is spread twice: ts, level and msg come first in the line, and no field may overwrite them.
  return JSON.stringify({ ...head, ...fields, ...head }, (_key, value) => plain(value));
}

function textLine(level: Level, fields: LogFields, message: string): string {
  let line = `${new Date().toISOString()} ${level.toUpperCase().padEnd(5)} ${message}`;
  for (const [key, raw] of Object.entries(fields)) {
    const value = plain(raw);
    if (value === undefined) continue;
    const bare = typeof value === "string" && BARE_WORD.test(value);
    line += ` ${key}=${bare ? value : JSON.stringify(value, (_key, inner) => plain(inner))}`;
  }
  return line;
}

/** An error gives only its message: its other properties can hold a request, and so a token. */
function plain(value: unknown): unknown {
  if (value instanceof Error) return value.message;
  return typeof value === "bigint" ? String(value) : value;
}
