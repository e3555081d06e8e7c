// Go's duration syntax, which kube-proxy's flags and file use.

const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1e3,
  m: 6e4,
  h: 36e5,
};
const TERM = /(\d+(?:\.\d*)?|\.\d+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h)/gy;
/** Go counts nanoseconds in 63 bits. */
const LONGEST_MS = 2 ** 63 / 1e6;

/** `1h30m`, `1.5s` or `0`, in milliseconds. No setting takes a negative duration, so none is read. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.replace(/^\+|^-(?=[^1-9]*$)/, "");
  if (unsigned === "0") return 0;
  let total = 0;
  let consumed = 0;
  for (const [term, amount, unit = ""] of unsigned.matchAll(TERM)) {
    total += Number(amount) * (UNIT_MS[unit] ?? 0);
    consumed += term.length;
  }
  return consumed > 0 && consumed === unsigned.length && total < LONGEST_MS ? total : undefined;
}

export function formatDuration(ms: number): string {
  const decimal = (value: number): string => value.toFixed(6).replace(/\.?0+$/, "");
  if (ms > 0 && ms < 1000) return `${decimal(ms)}ms`;
  const hours = Math.floor(ms / 36e5);
  const minutes = Math.floor((ms % 36e5) / 6e4);
  return `${hours > 0 ? `${hours}h` : ""}${ms >= 6e4 ? `${minutes}m` : ""}${decimal((ms % 6e4) / 1000)}s`;
}
