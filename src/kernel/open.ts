import { FAMILIES } from "../model/address.js";
import type { Log } from "../support/log.js";
import { requireLinux } from "./channel.js";
import { NetlinkConntrack } from "./conntrack/netlink.js";
import { KernelError } from "./errors.js";
import { openIpset } from "./ipset/netlink.js";
import { openIptables, type CommandIptables } from "./iptables/command.js";
import { openIpvs, type NetlinkIpvs } from "./ipvs/netlink.js";
import type { Kernel } from "./kernel.js";
import { NetlinkLinks } from "./links/netlink.js";
import { loadModules, usualModules } from "./modules.js";
import { NetlinkMonitor } from "./monitor/netlink.js";
import { NetlinkNftables } from "./nftables/netlink.js";
import { NetlinkRouting } from "./routing/netlink.js";
import type { SysctlReader } from "./sysctl/interface.js";
import { ProcSysctl } from "./sysctl/proc.js";
import { socketTcp } from "./tcp/socket.js";

export interface KernelOptions {
  readonly iptablesBackend?: "auto" | "legacy" | "nft" | undefined;
  /** A writable mount of /proc/sys/net, where that itself is read-only. */
  readonly netSysctls?: string | undefined;
  readonly log?: Log | undefined;
}

/** Opens this host's kernel. If it cannot be used, throws `unsupported` or `permission` with one line of advice. */
export async function openKernel({ iptablesBackend, netSysctls, log }: KernelOptions = {}): Promise<Kernel> {
  requireLinux();
  const opening = [openIpvs(), openIpset(), openIptables({ backend: iptablesBackend, log })] as const;
  const outcomes = await Promise.allSettled(opening);
  const monitor = new NetlinkMonitor();
  const links = new NetlinkLinks({}, monitor.ignoreDevice);
  const routing = new NetlinkRouting();
  const conntrack = new NetlinkConntrack();
  const sysctl = new ProcSysctl("/", netSysctls);
  const nftables = new NetlinkNftables();
  const close = (): void => {
    for (const outcome of outcomes) if (outcome.status === "fulfilled") outcome.value.close();
    for (const facility of [links, routing, conntrack, monitor]) facility.close();
  };
  try {
    // Without the privilege no module can be loaded, so whatever else seems to be missing may not be.
    for (const outcome of outcomes) if (outcome.status === "rejected" && isDenial(outcome.reason)) throw outcome.reason;
    const [ipvs, ipset, iptables] = await Promise.all(opening);
    const off = await whyIpv6IsOff(sysctl);
    const whyNoIpv6 = off === undefined ? await whatIpv6Lacks(ipvs, iptables) : undefined;
    const reason = off ?? whyNoIpv6;
    if (reason !== undefined) log?.[off === undefined ? "warn" : "info"]({ reason }, "serving IPv4 only");
    const families = reason === undefined ? FAMILIES : (["IPv4"] as const);
    const preloadModules = (): Promise<void> => loadModules(usualModules(iptables.backend, families));
    return {
      families,
      whyNoIpv6,
      ipvs,
      ipset,
      iptables,
      links,
      routing,
      conntrack,
      monitor,
      tcp: socketTcp,
      sysctl,
      nftables,
      preloadModules,
      close,
    };
  } catch (error) {
    close();
    throw error;
  }
}

function isDenial(error: unknown): boolean {
  return error instanceof KernelError && error.code === "permission";
}

async function whyIpv6IsOff(sysctl: SysctlReader): Promise<string | undefined> {
  const disabled = await sysctl.read("net.ipv6.conf.all.disable_ipv6");
  if (disabled === undefined) return "this kernel has no IPv6";
  return disabled === "0" ? undefined : "net.ipv6.conf.all.disable_ipv6 is set";
}

async function whatIpv6Lacks(ipvs: NetlinkIpvs, iptables: CommandIptables): Promise<string | undefined> {
  if (!iptables.families.includes("IPv6")) return "this host has no ip6tables";
  const [inIpvs, refusal] = await Promise.all([ipvs.supportsIpv6(), iptables.whyUnusable("IPv6")]);
  if (!inIpvs) return "this kernel's IPVS was built without IPv6";
  return refusal && `the IPv6 nat and filter tables cannot be used (${refusal})`;
}
