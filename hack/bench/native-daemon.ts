/** The process that the native benchmark measures: the real daemon, on a kernel that notes when it is written. */
import { readFileSync } from "node:fs";
import { parseCommandLine } from "../../src/config/flags.js";
import { loadConfig } from "../../src/config/load.js";
import { SETTING_FLAGS } from "../../src/config/table.js";
import { Daemon } from "../../src/daemon/daemon.js";
import { engineTuning } from "../../src/daemon/engine.js";
import { createLogger } from "../../src/daemon/logger.js";
import { FakeKernel } from "../../src/kernel/fake.js";
import type { Kernel } from "../../src/kernel/kernel.js";
import { systemClock } from "../../src/support/clock.js";
import { megabytes, megabytesIn, now } from "./figures.js";

const fakes = new FakeKernel();
const acceptAll = { apply: () => Promise.resolve([]) };

const KERNELS = {
  fakes: (): Kernel => fakes,
  /** Stores no Service state, so all memory is the daemon's own. It cannot be read back. */
  forgetful(): Kernel {
    for (const facility of [fakes.ipvs, fakes.ipset, fakes.links, fakes.iptables]) Object.assign(facility, acceptAll);
    return fakes;
  },
  async "real conntrack"(): Promise<Kernel> {
    const { NetlinkConntrack } = await import("../../src/kernel/conntrack/netlink.js");
    return Object.assign(fakes, { conntrack: new NetlinkConntrack() });
  },
  async "real netfilter"(): Promise<Kernel> {
    const { openIpset } = await import("../../src/kernel/ipset/netlink.js");
    const { openIptables } = await import("../../src/kernel/iptables/command.js");
    return Object.assign(fakes, { ipset: await openIpset(), iptables: await openIptables() });
  },
};

const addedAt = new Map<string, number>();

const questions = {
  cpuMs(): number {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1000;
  },
  // `resourceUsage` would count the parent's memory at the fork.
  peakMb: () => megabytesIn(readFileSync("/proc/self/status", "utf8"), "VmHWM"),
  liveHeapMb(): number {
    globalThis.gc?.();
    return megabytes(process.memoryUsage().heapUsed);
  },
  /** When each real server was added, by its address, since this was last asked. */
  additions(): [string, number][] {
    fakes.requests.afterWrite ??= ({ write }) => write?.kind === "add-real" && addedAt.set(write.real.address, now());
    const additions = [...addedAt];
    addedAt.clear();
    return additions;
  },
};

export type KernelName = keyof typeof KERNELS;
export type Questions = typeof questions;

const [kernelName, ...flags] = process.argv.slice(2);
process.on("message", (question: keyof Questions) => process.send?.(questions[question]()));
process.on("disconnect", () => process.exit());
const { config } = await loadConfig(parseCommandLine(flags, SETTING_FLAGS).flags, {});
const log = createLogger({ format: "text", verbosity: 0, write: (line) => void process.stdout.write(line) });
const kernel = await KERNELS[kernelName as KernelName]();
await new Daemon({
  ...engineTuning(systemClock),
  config,
  log,
  kernel,
  clock: systemClock,
  signal: new AbortController().signal,
}).run();
