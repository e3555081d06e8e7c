/** What the benchmarks share: arithmetic, options and JSON output. */
import { cpus, totalmem } from "node:os";

/** Milliseconds on a clock that all processes of one machine share. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6;

export const megabytes = (bytes: number): number => bytes / 2 ** 20;

/** A field of /proc/PID/status. */
export const megabytesIn = (status: string, field: "VmHWM" | "VmRSS"): number =>
  Number(new RegExp(`^${field}:\\s*(\\d+)`, "m").exec(status)?.[1]) / 1024;

/** The sum of a metric's series, from the text of `/metrics`. */
export function metricIn(text: string, name: string): number {
  const series = [...text.matchAll(new RegExp(`^${name}(?:\\{.*\\})? (\\S+)$`, "gm"))];
  if (!text.includes(`# TYPE ${name.replace(/_(sum|count)$/, "")} `)) throw new Error(`there is no metric ${name}`);
  return series.reduce((sum, [, value]) => sum + Number(value), 0);
}

export const range = (count: number): number[] => Array.from({ length: count }, (_, index) => index);

function percentile(values: readonly number[], percent: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil((values.length * percent) / 100) - 1] ?? NaN;
}

export const median = (values: readonly number[]): number => percentile(values, 50);

export const spread = (values: readonly number[]) => ({
  median: median(values),
  p99: percentile(values, 99),
  max: percentile(values, 100),
});

export async function timed(work: () => unknown): Promise<number> {
  const startedAt = now();
  await work();
  return now() - startedAt;
}

export function wholeNumber(option: string, text: string, least = 1): number {
  if (/^\d+$/.test(text) && Number(text) >= least) return Number(text);
  return refuse(`--${option} takes a whole number of at least ${least}, not "${text}"`);
}

export function oneOf<Name extends string>(option: string, text: string, names: readonly Name[]): Name {
  return names.find((name) => name === text) ?? refuse(`--${option} takes ${names.join(", ")}, not "${text}"`);
}

export function someOf<Name extends string>(option: string, text: string, names: readonly Name[]): Name[] {
  return text.split(",").flatMap((each) => (each === "" ? [] : oneOf(option, each, names)));
}

function refuse(problem: string): never {
  console.error(problem);
  process.exit(2);
}

const rounded = (_key: string, value: unknown): unknown =>
  typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(3)) : value;

/** Shows one finished part on standard error, so that a long run that fails has not lost it. */
export function progress<Figures>(part: string, figures: Figures): Figures {
  console.error(`${part}: ${JSON.stringify(figures, rounded)}`);
  return figures;
}

export function publish(figures: object): void {
  const machine = { cpu: cpus()[0]?.model, cores: cpus().length, memoryMb: Math.round(megabytes(totalmem())) };
  console.log(JSON.stringify({ machine: { ...machine, node: process.version }, ...figures }, rounded, 2));
}
