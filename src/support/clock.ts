export type Cancel = () => void;

export interface Clock {
  /** Milliseconds on a clock that never steps. It starts near the time since the epoch. */
  now(): number;
  after(delayMs: number, action: () => void): Cancel;
  /** Lets waiting I/O run. Long loops call this between slices of work. */
  yieldToEventLoop(): Promise<void>;
}

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.timeOrigin + performance.now(),
  after(delayMs, action) {
    const timer = setTimeout(action, Math.min(delayMs, LONGEST_TIMER_MS));
    return () => clearTimeout(timer);
  },
  yieldToEventLoop: () => new Promise((resolve) => setImmediate(resolve)),
};

/** A timer may fire this much before its time. */
const EARLY_MS = 10;

/** The time until a period next begins. A wake-up costs more than a poll, so polls wait for this and share one. */
export function untilNext(clock: Clock, periodMs: number): number {
  return periodMs + EARLY_MS - ((clock.now() + EARLY_MS) % periodMs);
}

/** Resolves after the delay, or as soon as the signal aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) {
      resolve();
      return;
    }
    const wake = (): void => {
      cancel();
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const cancel = clock.after(delayMs, wake);
    signal?.addEventListener("abort", wake);
  });
}
