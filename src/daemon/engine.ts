// Settings of the JavaScript engine. They affect the whole process, so only the `run` command applies them.
import { setFlagsFromString } from "node:v8";
import type { Clock } from "../support/clock.js";

/** A daemon that is not ready by then may never be, and would decode and plan unoptimised for as long as it runs. */
const LONGEST_START_MS = 30_000;

export interface EngineTuning {
  readonly onLoaded: () => void;
  readonly onReady: () => void;
}

export function engineTuning(clock: Clock, setFlag: (flag: string) => void = setFlagsFromString): EngineTuning {
  let cancelDeadline: (() => void) | undefined;
  const startOptimising = (): void => {
    cancelDeadline?.();
    setFlag("--opt");
  };
  return {
    // No sooner, since any change of flags voids the precompiled code of Node's own modules.
    onLoaded() {
      // Optimising code that runs only at start-up costs more CPU and memory than it saves.
      setFlag("--no-opt");
      // By default the heap may grow to four times what is live before it is collected.
      setFlag("--heap-growing-percent=60");
      cancelDeadline = clock.after(LONGEST_START_MS, startOptimising);
    },
    onReady: startOptimising,
  };
}
