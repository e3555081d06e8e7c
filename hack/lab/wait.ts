import { setTimeout as sleep } from "node:timers/promises";

/** Only a failing test waits this long, so it can be generous enough for a loaded machine. */
export const PATIENCE_MS = 60_000;

export interface WaitOptions {
  readonly limitMs?: number;
  readonly pauseMs?: number;
}

/** Reads until `accept` is content or time is up, and returns the last value either way, for the test to assert on. */
export async function poll<T>(
  read: () => T | Promise<T>,
  accept: (value: T) => boolean,
  { limitMs = PATIENCE_MS, pauseMs = 100 }: WaitOptions = {},
): Promise<T> {
  const deadline = performance.now() + limitMs;
  for (;;) {
    const value = await read();
    if (accept(value) || performance.now() > deadline) return value;
    await sleep(pauseMs);
  }
}

/** Waits for a precondition, and throws if it never holds. */
export async function until(what: string, holds: () => unknown, options?: WaitOptions): Promise<void> {
  if (!(await poll(holds, Boolean, options))) throw new Error(`gave up waiting until ${what}`);
}
