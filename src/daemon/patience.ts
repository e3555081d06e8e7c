import { isTransient } from "../kernel/errors.js";
import { sleep } from "../support/clock.js";
import { retryDelay } from "../sync/retries.js";
import type { RunContext } from "./objects.js";

/** Repeats a step of start-up while its requests time out. A machine that is that starved would do no better after a restart. */
export async function patiently<Result>(
  { clock, log, signal }: Pick<RunContext, "clock" | "log" | "signal">,
  step: () => Promise<Result>,
): Promise<Result> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await step();
    } catch (error) {
      if (!isTransient(error)) throw error;
      if (!signal.aborted) log.warn({ error }, "The kernel is slow to answer; trying again");
      await sleep(clock, retryDelay(attempts), signal);
      if (signal.aborted) throw error;
    }
  }
}
