import { ClusterStore } from "../cluster/store.js";
import { KernelError } from "../kernel/errors.js";
import type { KernelReader } from "../kernel/kernel.js";
import { formatPlan, type Paint } from "../print/text.js";
import { sleep } from "../support/clock.js";
import { preview } from "../preview/preview.js";
import { unlessAborted } from "./abort.js";
import { followObjects, type RunContext } from "./objects.js";
import { settingChanges } from "./tunables.js";

export interface DryRunOptions extends RunContext {
  readonly open: (store: ClusterStore) => Promise<KernelReader>;
  readonly print: (text: string) => void;
  readonly paint?: Paint | undefined;
}

/** Each plan reads the whole kernel, so changes are gathered for a moment first. */
const GATHER_MS = 200;

/** Prints the daemon's plan whenever it differs from the last. It takes no lock and no port, and cannot write. */
export async function dryRun(options: DryRunOptions): Promise<void> {
  const { config, clock, log, signal, print, paint } = options;
  const store = new ClusterStore(config.proxy.nodeName);
  const reader = await options.open(store);
  try {
    const feed = await followObjects(store, options);
    await unlessAborted(signal, feed.complete);
    const settings = await feed.settings;
    let change = new AbortController();
    store.onChange(() => change.abort());
    signal.addEventListener("abort", () => change.abort());
    let printed: string | undefined;
    while (!signal.aborted) {
      change = new AbortController();
      try {
        const { operations } = await preview(reader, store, settings);
        const text = formatPlan(operations, paint, await settingChanges(reader, config));
        if (text !== printed) print(`${printed === undefined ? "" : "\n"}${text}`);
        printed = text;
      } catch (error) {
        if (!(error instanceof KernelError)) throw error;
        log.error({ error }, "Cannot read the kernel; it will be tried again");
      }
      await sleep(clock, config.syncPeriodMs, change.signal);
      await sleep(clock, Math.max(GATHER_MS, config.minSyncPeriodMs), signal);
    }
  } finally {
    reader.close();
  }
}
