import type { DesiredState } from "../desired/state.js";
import type { KernelReader } from "../kernel/kernel.js";
import { FAMILIES, type Family } from "../model/address.js";
import type { Clock } from "../support/clock.js";
import type { SyncStatus } from "../sync/observer.js";

/** As much of the syncer as monitoring looks at. */
export interface SyncView {
  status(): SyncStatus;
  readonly desired: Pick<DesiredState, "ownerOf" | "withoutLocalEndpoints" | "nodePortAddresses">;
}

const WALL_TOLERANCE_MS = 50;

/** The parts that health and metrics report on. The ports answer before any of them exists. */
export class DaemonState {
  kernel: KernelReader | undefined;
  /** Absent too while another proxy has the node. */
  syncer: SyncView | undefined;
  source: { ages(): Record<string, number> } | undefined;
  waitingForOtherProxy = false;
  configChanged = false;
  private wallOffsetMs = 0;

  constructor(
    readonly clock: Clock,
    private readonly syncPeriodMs: number,
  ) {}

  get families(): readonly Family[] {
    return this.kernel?.families ?? FAMILIES;
  }

  /** False once work has waited for two sync periods. */
  get healthy(): boolean {
    const waitingSince = this.syncer?.status().waitingSince;
    return waitingSince === undefined || this.clock.now() - waitingSince < 2 * this.syncPeriodMs;
  }

  /** The clock never steps, so over months it parts from the calendar that others compare our times with. */
  wallTime(clockTime: number): number {
    const offset = Date.now() - this.clock.now();
    // Following every wobble would make one moment read differently at each scrape.
    if (Math.abs(offset - this.wallOffsetMs) > WALL_TOLERANCE_MS) this.wallOffsetMs = offset;
    return clockTime + this.wallOffsetMs;
  }
}
