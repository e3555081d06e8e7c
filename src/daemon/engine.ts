// Settings of the JavaScript engine. They affect the whole process, so they are for whoever owns it to ask for.
import { setFlagsFromString } from "node:v8";
import type { DaemonOptions } from "./daemon.js";

export const ENGINE_TUNING: Pick<DaemonOptions, "onLoaded" | "onReady"> = {
  // No sooner, since any change of flags voids the precompiled code of Node's own modules.
  onLoaded() {
    // Optimising code that runs only at start-up costs more CPU and memory than it saves.
    setFlagsFromString("--no-opt");
    // By default the heap may grow to four times what is live before it is collected.
    setFlagsFromString("--heap-growing-percent=60");
  },
  onReady() {
    setFlagsFromString("--opt");
  },
};
