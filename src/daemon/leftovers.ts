// Ends a takeover from kube-proxy's iptables or nftables mode, whose rules see packets before IPVS does.
import { KernelError } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import { ObservedState } from "../plan/observed.js";
import { hasOurDispatch, IPTABLES_MODE_TABLES, otherModesIn, planOtherModeRemoval } from "../plan/other-modes.js";
import { readNftablesMode } from "../preview/other-modes.js";
import { sleep } from "../support/clock.js";
import { batchesOf, readTables } from "../sync/read.js";
import { retryDelay } from "../sync/retries.js";
import type { Syncer } from "../sync/syncer.js";
import { applyPlan, asKernelError } from "../sync/write.js";
import type { RunContext } from "./objects.js";

export interface Takeover extends RunContext {
  readonly kernel: Kernel;
  readonly syncer: Syncer;
  readonly onRefused: (error: KernelError) => void;
}

const POLL_MS = 100;
/** The time that iptables-nft takes grows with the square of the chains in a transaction. */
const WRITES_PER_TRANSACTION = 1000;

/** Call once the syncer is ready. The signal must abort as soon as another proxy runs. */
export async function removeOtherModes(takeover: Takeover): Promise<void> {
  const { kernel, syncer, config, clock, log, signal, onRefused } = takeover;
  const of = otherModesIn(syncer.observed.rules, kernel.families).join(" and ");
  if (of === "") return;
  // The old rules no longer follow the cluster, so one Service that we cannot serve must not keep them for all.
  const deadline = clock.now() + config.syncPeriodMs;
  while (!servesAll(syncer) && clock.now() < deadline && !signal.aborted) await sleep(clock, POLL_MS, signal);

  for (let attempts = 1; !signal.aborted; attempts++) {
    try {
      const writes = await remove(kernel, signal);
      syncer.observed.rules.nftablesMode = [];
      if (writes > 0) log.info({ of, writes }, "Removed the old rules; ours now serve");
      return;
    } catch (thrown) {
      const error = asKernelError(thrown, "remove the old rules");
      log.error({ of, error }, "Cannot remove the old rules, which can override ours; it will be retried");
      onRefused(error);
      await sleep(clock, retryDelay(attempts), signal);
    }
  }
}

function servesAll(syncer: Syncer): boolean {
  return syncer.status().failingObjects === 0 && syncer.blockedServices().size === 0;
}

/** Plans from a fresh read, since a failed attempt may have landed in part. Returns how many writes it made. */
async function remove(kernel: Kernel, signal: AbortSignal): Promise<number> {
  const observed = new ObservedState(kernel.families);
  await Promise.all([
    readNftablesMode(kernel, observed),
    ...kernel.families.map((family) => readTables(kernel, observed, family, IPTABLES_MODE_TABLES)),
  ]);
  const plans = kernel.families.map((family) => planOtherModeRemoval(observed.rules, family));
  let writes = 0;
  for (const batch of plans.flatMap((plan) => [...batchesOf(plan, WRITES_PER_TRANSACTION)])) {
    if (signal.aborted) break;
    await applyPlan(kernel, batch);
    writes += batch.length;
  }
  const lacking = kernel.families.find((family) => !hasOurDispatch(observed.rules, family));
  if (lacking) throw new KernelError("not-found", "remove the old rules", `our own ${lacking} rules are not in place`);
  return writes;
}
