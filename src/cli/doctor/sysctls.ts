import { cpus } from "node:os";
import type { Config } from "../../config/config.js";
import { wantedSysctls } from "../../daemon/host.js";
import type { Node } from "../inspect/sources.js";
import { failure, ok, skipped, warning, type Finding } from "./finding.js";

/** All that the daemon may set and `doctor` reads. A snapshot saves these. */
export const SYSCTL_NAMES: readonly string[] = [
  "kernel.osrelease",
  "module.nf_conntrack.hashsize",
  "net.bridge.bridge-nf-call-iptables",
  "net.ipv4.ip_forward",
  "net.ipv6.conf.all.forwarding",
  ...["arp_announce", "arp_ignore", "rp_filter"].map((name) => `net.ipv4.conf.all.${name}`),
  ...["conn_reuse_mode", "conntrack", "expire_nodest_conn", "expire_quiescent_template"].map(
    (name) => `net.ipv4.vs.${name}`,
  ),
  ...[
    "count",
    "max",
    "tcp_be_liberal",
    "tcp_timeout_close_wait",
    "tcp_timeout_established",
    "udp_timeout",
    "udp_timeout_stream",
  ].map((name) => `net.netfilter.nf_conntrack_${name}`),
];

const NEARLY_FULL = 0.8;

export async function checkSysctls({ sysctl, knows }: Node, config: Config): Promise<Finding[]> {
  if (knows?.sysctls === false) return [skipped("sysctls", "the saved node has none")];
  const wanted = wantedSysctls(config, (await sysctl.read("kernel.osrelease")) ?? "", cpus().length);
  // The conntrack limits are not checked: they depend on the node's CPU count, which a saved node does not record.
  const essential = wanted.filter((each) => each.essential);
  const values = await Promise.all(essential.map(({ name }) => sysctl.read(name)));
  const absent = essential.filter((_, index) => values[index] === undefined);
  if (absent.length > 0) {
    const names = absent.map(({ name }) => name).join(", ");
    return [
      failure("sysctls", `this kernel has no ${names}`, "load nf_conntrack, and use a kernel with CONFIG_IP_VS_NFCT"),
    ];
  }
  const differing = essential.filter(({ value }, index) => values[index] !== String(value));
  if (differing.length === 0) return [ok("sysctls", "all that Services need are set")];
  const assignments = differing.map(({ name, value }) => `${name}=${value}`).join(" ");
  const fix = "the daemon sets them as it starts; where its /proc/sys is read-only, run `ipvs-proxy --init-only` first";
  return [warning("sysctls", `not set yet: ${assignments}`, fix)];
}

export async function checkConntrack({ sysctl }: Node): Promise<Finding[]> {
  const used = Number(await sysctl.read("net.netfilter.nf_conntrack_count"));
  const most = Number(await sysctl.read("net.netfilter.nf_conntrack_max"));
  if (!(most > 0 && used >= 0)) return [skipped("conntrack", "the table's size is unknown")];
  const usage = `${used} of ${most} entries are in use`;
  if (used < NEARLY_FULL * most) return [ok("conntrack", usage)];
  const fix = `raise the limit, as with --conntrack-min ${2 * most} (conntrack.min in the configuration file)`;
  return [warning("conntrack", `the table is nearly full, and a full one drops new connections: ${usage}`, fix)];
}
