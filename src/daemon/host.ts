// What is set once at start. Everything is read first, so a restart, or a run after --init-only, writes nothing.
import { readFileSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import type { Config } from "../config/config.js";
import { defaultTcpTimeout } from "../desired/timeouts.js";
import { isTransient, KernelError } from "../kernel/errors.js";
import type { Ipvs } from "../kernel/ipvs/interface.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Sysctl } from "../kernel/sysctl/interface.js";
import { SCHEDULERS, type VirtualServer } from "../model/ipvs.js";
import { InputError } from "../support/errors.js";
import type { Log } from "../support/log.js";

export interface WantedSysctl {
  readonly name: string;
  readonly value: number;
  /** Services break without it. The others only tune conntrack, which a nested node may not do. */
  readonly essential: boolean;
  /** A larger value will do. */
  readonly atLeast?: true;
}

/** As in kube-proxy, many CPUs raise the limit no further than this. `conntrack.min` can. */
const CONNTRACK_CAP = 1_048_576;

const seconds = (ms: number): number => Math.floor(ms / 1000);

export function wantedSysctls(config: Config, kernelRelease: string, cpuCount: number): WantedSysctl[] {
  const wanted: WantedSysctl[] = [];
  const need = (name: string, value: number): void => void wanted.push({ name, value, essential: true });
  const tune = (name: string, value: number): void => {
    if (value > 0) wanted.push({ name: `net.netfilter.nf_conntrack_${name}`, value, essential: false });
  };
  need("net.ipv4.vs.conntrack", 1);
  need("net.ipv4.vs.expire_nodest_conn", 1);
  need("net.ipv4.vs.expire_quiescent_template", 1);
  need("net.ipv4.ip_forward", 1);
  // Before 5.9, rescheduling a reused source port costs the client a second.
  const [major = 0, minor = 0] = kernelRelease.split(".").map((part) => parseInt(part, 10));
  if ((major === 4 && minor >= 1) || (major === 5 && minor < 9)) need("net.ipv4.vs.conn_reuse_mode", 0);
  if (config.strictArp) {
    need("net.ipv4.conf.all.arp_ignore", 1);
    need("net.ipv4.conf.all.arp_announce", 2);
  }
  if (config.conntrackMaxPerCore > 0) {
    const max = Math.max(Math.min(config.conntrackMaxPerCore * cpuCount, CONNTRACK_CAP), config.conntrackMin);
    tune("max", max);
    wanted.push({ name: "module.nf_conntrack.hashsize", value: Math.floor(max / 4), essential: false, atLeast: true });
  }
  tune("tcp_timeout_established", seconds(config.conntrackEstablishedMs));
  tune("tcp_timeout_close_wait", seconds(config.conntrackCloseWaitMs));
  tune("udp_timeout", seconds(config.conntrackUdpMs));
  tune("udp_timeout_stream", seconds(config.conntrackUdpStreamMs));
  tune("tcp_be_liberal", Number(config.conntrackBeLiberal));
  return wanted;
}

/** Throws for a setting that Services need. The others get a warning. */
export async function tuneHost(kernel: Kernel, config: Config, log: Log): Promise<void> {
  const tolerate = (error: unknown): void => {
    if (!(error instanceof KernelError) || isTransient(error)) throw error;
    log.warn({ error }, "Cannot tune the kernel; keeping its value");
  };
  const release = (await kernel.sysctl.read("kernel.osrelease")) ?? "";
  for (const wanted of wantedSysctls(config, release, cpus().length)) {
    const setting = ensureSysctl(kernel.sysctl, wanted, log);
    await (wanted.essential ? setting : setting.catch(tolerate));
  }
  await ensureTimeouts(kernel.ipvs, config, log).catch(tolerate);
}

async function ensureSysctl(sysctl: Sysctl, { name, value, atLeast }: WantedSysctl, log: Log): Promise<void> {
  const was = await sysctl.read(name);
  if (was === String(value) || (atLeast && Number(was) > value)) return;
  await sysctl.write(name, String(value));
  log.info({ name, value, was }, "Set a sysctl");
}

async function ensureTimeouts(ipvs: Ipvs, config: Config, log: Log): Promise<void> {
  const current = await ipvs.getTimeouts();
  const wanted = {
    tcp: seconds(config.tcpTimeoutMs) || defaultTcpTimeout(current.tcp, config.semantics),
    tcpFin: seconds(config.tcpFinTimeoutMs),
    udp: seconds(config.udpTimeoutMs),
  };
  const given = (["tcp", "tcpFin", "udp"] as const).filter((name) => wanted[name] > 0);
  if (given.every((name) => current[name] === wanted[name])) return;
  await ipvs.setTimeouts(wanted);
  log.info(Object.fromEntries(given.map((name) => [name, wanted[name]])), "Set the IPVS timeouts");
}

/** A documentation address. The odd persistence marks the entry as ours, should a crash leave it behind. */
const PROBE = { protocol: "TCP", address: "198.51.100.0", flags: 0, persistenceSeconds: 18790 } as const;
const FIRST_PROBE_PORT = 20001;

/**
 * Only using a scheduler shows that the kernel has it: it may be built in, or a module not yet loaded.
 * Returns the virtual servers that the kernel holds afterwards.
 */
export async function probeScheduler(ipvs: Ipvs, scheduler: string): Promise<VirtualServer[]> {
  const virtuals = await ipvs.listVirtuals();
  const neighbours = virtuals.filter(({ address }) => address === PROBE.address);
  const probes = neighbours.filter(({ persistenceSeconds }) => persistenceSeconds === PROBE.persistenceSeconds);
  let refusal: KernelError | undefined;
  if (!virtuals.some((virtual) => virtual.scheduler === scheduler)) {
    let port = FIRST_PROBE_PORT;
    while (neighbours.some((virtual) => virtual.port === port)) port++;
    const virtual: VirtualServer = { ...PROBE, port, scheduler };
    refusal = (await ipvs.apply([{ kind: "add-virtual", virtual }]))[0]?.error;
    // After any other failure, such as a timeout, the virtual server may exist and must be deleted.
    if (refusal?.code !== "exists" && refusal?.code !== "unknown-scheduler") probes.push(virtual);
  }
  const [stuck] = await ipvs.apply(probes.map((virtual) => ({ kind: "delete-virtual", virtual })));
  if (refusal?.code === "unknown-scheduler") {
    const advice = SCHEDULERS.includes(scheduler)
      ? `run "modprobe ip_vs_${scheduler}" on the host, or choose another`
      : `Linux ships ${SCHEDULERS.join(", ")}`;
    throw new InputError(`this kernel has no IPVS scheduler "${scheduler}": ${advice}`);
  }
  const error = refusal ?? stuck?.error;
  if (error !== undefined) throw error;
  return virtuals.filter((virtual) => !probes.includes(virtual));
}

export function setOomScore(score: number, log: Log, path = "/proc/self/oom_score_adj"): void {
  try {
    if (Number(readFileSync(path, "latin1")) !== score) writeFileSync(path, String(score));
  } catch (error) {
    log.info({ error, score }, "Cannot set the OOM score; keeping the inherited one");
  }
}
