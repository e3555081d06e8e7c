// Sets the sysctls and IPVS timeouts, and puts them back. It reads first, so a restart writes nothing.
import type { Config } from "../config/config.js";
import { isTransient, KernelError } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import { sleep, untilNext } from "../support/clock.js";
import type { Log } from "../support/log.js";
import type { RunContext } from "./objects.js";
import { comparer, CONNTRACK_MAX, IPV6_FORWARDING, setTunable, type Compare, type Mismatch } from "./tunables.js";

/** Most sysctls have no notification. Those that Services need are read this often: `ip_forward=0` stops every remote endpoint. */
const PERIOD_MS = 2000;

export interface KeepOptions extends Pick<RunContext, "clock" | "signal"> {
  readonly hasIpv6Services: () => boolean;
  /** Something else has changed a setting. */
  readonly onDamage: () => void;
}

export class Tuner {
  /** By name, the settings that could not be set. */
  readonly failing = new Map<string, { readonly essential: boolean; readonly error: KernelError }>();
  private compare: Compare | undefined;
  private hasSaidNoForwarding = false;

  constructor(
    private readonly kernel: Kernel,
    private readonly config: Config,
    private readonly log: Log,
  ) {}

  /**
   * Sets all that can be set, and throws only if the kernel is slow to answer. With `onDamage`, what was right at the
   * last call and is not now counts as damage.
   */
  async tune(onDamage?: () => void): Promise<void> {
    const { kernel, log, failing } = this;
    this.compare ??= await comparer(kernel, this.config);
    // A conntrack limit that has been raised under us may be all that keeps the table from overflowing.
    const suffices = ({ name, isSize, found, value }: Mismatch): boolean =>
      isSize === true && Number(found) > value && (name !== CONNTRACK_MAX || onDamage !== undefined);
    const mismatches = (await this.compare()).filter((each) => !suffices(each));
    for (const name of failing.keys()) if (!mismatches.some((each) => each.name === name)) failing.delete(name);

    for (const mismatch of mismatches) {
      const { name, value, essential, found: was } = mismatch;
      const isNews = !failing.has(name);
      if (onDamage && isNews) {
        // It was right at the last look, and could not be read at this one.
        if (was === undefined) continue;
        log.warn({ name, value, was }, "Something else changed a kernel setting; putting it back");
        onDamage();
      }
      try {
        await setTunable(kernel, mismatch);
        failing.delete(name);
        log.info({ name, value, was }, name.startsWith("ipvs.") ? "Set an IPVS timeout" : "Set a sysctl");
      } catch (error) {
        if (!(error instanceof KernelError) || isTransient(error)) throw error;
        failing.set(name, { essential, error });
        if (isNews && essential) log.error({ name, was, error }, "Cannot set a sysctl that Services need");
        else if (isNews) log.warn({ name, was, error }, "Cannot tune the kernel; keeping its value");
      }
    }
  }

  /** Tunes again and again, until the signal aborts. */
  async keep({ clock, signal, hasIpv6Services, onDamage }: KeepOptions): Promise<void> {
    const { syncPeriodMs } = this.config;
    for (let tunedAt = clock.now(); ;) {
      await sleep(clock, untilNext(clock, Math.min(PERIOD_MS, syncPeriodMs)), signal);
      if (signal.aborted) return;
      if (clock.now() + PERIOD_MS > tunedAt + syncPeriodMs || (await this.compare?.("essential"))?.length !== 0) {
        tunedAt = clock.now();
        await this.tune(onDamage).catch((error: unknown) => {
          if (!isTransient(error)) throw error;
        });
      }
      if (hasIpv6Services()) await this.checkIpv6Forwarding();
    }
  }

  /** It is not ours to set: with it, the kernel ignores router advertisements, and may lose its default route. */
  private async checkIpv6Forwarding(): Promise<void> {
    const isOff = (await this.kernel.sysctl.read(IPV6_FORWARDING).catch(() => undefined)) === "0";
    if (isOff && !this.hasSaidNoForwarding)
      this.log.error(
        { name: IPV6_FORWARDING },
        "IPv6 forwarding is off, so IPv6 Services cannot reach pods; set it to 1",
      );
    this.hasSaidNoForwarding = isOff;
  }
}

/** For `--init-only`, whose whole job this is. Throws for a setting that Services need. */
export async function tuneHost(kernel: Kernel, config: Config, log: Log): Promise<void> {
  const tuner = new Tuner(kernel, config, log);
  await tuner.tune();
  for (const { essential, error } of tuner.failing.values()) if (essential) throw error;
}
