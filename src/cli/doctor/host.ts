// What only a live kernel can answer. Each facility is opened by itself, so that one missing hides no other.
import type { Config } from "../../config/config.js";
import { probeScheduler } from "../../daemon/host.js";
import { Proc } from "../../daemon/proc.js";
import { KNOWN_SETS } from "../../desired/sets.js";
import { KernelError } from "../../kernel/errors.js";
import { openIpset } from "../../kernel/ipset/netlink.js";
import { openIptables, type CommandIptables } from "../../kernel/iptables/command.js";
import { openIpvs } from "../../kernel/ipvs/netlink.js";
import type { KernelReader } from "../../kernel/kernel.js";
import { CONNECTION_TABLE_BITS } from "../../kernel/modules.js";
import { attempt, failure, GRANT_PRIVILEGES, ok, warning, type Finding } from "./finding.js";

const LOAD_IPVS = `load ip_vs on the host, with conn_tab_bits=${CONNECTION_TABLE_BITS} in /etc/modprobe.d, and list it in /etc/modules-load.d`;

export async function checkThisHost(config: Config): Promise<{ findings: Finding[]; usable: boolean }> {
  if (process.platform !== "linux") {
    const fix = "run it on a Linux node; here, --backend fake and --state work";
    return { usable: false, findings: [failure("ipvs", "only Linux has IPVS", fix)] };
  }
  if (new Proc().status("self")?.netAdmin === false) {
    return { usable: false, findings: [failure("privileges", "this process lacks CAP_NET_ADMIN", GRANT_PRIVILEGES)] };
  }
  const findings = [
    ok("privileges", "this process has CAP_NET_ADMIN"),
    ...(await attempt("ipvs", () => checkIpvs(config), LOAD_IPVS)),
    ...(await attempt("set-types", checkSetTypes, "load ip_set on the host, and list it in /etc/modules-load.d")),
    ...(await attempt(
      "iptables",
      () => checkIptables(config),
      "install iptables with the host's back end, or choose one with --iptables-backend",
    )),
  ];
  return { findings, usable: findings.every(({ level, check }) => level !== "fail" || check === "scheduler") };
}

async function checkIpvs({ proxy: { scheduler } }: Config): Promise<Finding[]> {
  const ipvs = await openIpvs();
  const probe = async (): Promise<Finding[]> => {
    await probeScheduler(ipvs, scheduler);
    return [ok("scheduler", `the kernel has ${scheduler}`)];
  };
  try {
    const fix = "load the scheduler's module on the host, or choose another with --ipvs-scheduler";
    return [ok("ipvs", "the kernel has IPVS"), ...(await attempt("scheduler", probe, fix))];
  } finally {
    ipvs.close();
  }
}

async function checkSetTypes(): Promise<Finding[]> {
  const ipset = await openIpset();
  const types = [...new Set(Array.from(KNOWN_SETS.values(), ({ spec }) => spec.type))].sort();
  const supported = await Promise.all(types.map((type) => ipset.supportsType(type))).finally(() => ipset.close());
  const missing = types.filter((_, index) => supported[index] !== true);
  if (missing.length === 0) return [ok("set-types", `the kernel has ${types.join(" ")}`)];
  const modules = missing.map((type) => `ip_set_${type.replace(":", "_").replaceAll(",", "")}`);
  return [
    failure("set-types", `the kernel lacks ${missing.join(" ")}`, `run "modprobe -a ${modules.join(" ")}" on the host`),
  ];
}

async function checkIptables({ iptablesBackend }: Config): Promise<Finding[]> {
  const iptables = await openIptables({ backend: iptablesBackend });
  const chosen = `the ${iptables.backend} back end, for ${iptables.families.join(" and ")}: ${iptables.evidence}`;
  try {
    await iptables.tryTables("IPv4", ["nat", "filter"]);
    await iptables.readTable("IPv4", "nat");
    return [ok("iptables", chosen), ...(await checkOptionalTables(iptables))];
  } finally {
    iptables.close();
  }
}

const WITHOUT_TABLE = [
  ["raw", "--node-failover and --direct-return cannot work", "do without both"],
  ["mangle", "an address that has source ranges or needs a spare port is not served", "use --semantics compatible"],
] as const;

async function checkOptionalTables(iptables: CommandIptables): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const family of iptables.families) {
    for (const [table, loss, otherwise] of WITHOUT_TABLE) {
      await iptables.tryTables(family, [table]).catch((error: unknown) => {
        if (!(error instanceof KernelError && error.code === "unsupported")) throw error;
        const fix = `load ${family === "IPv4" ? "iptable" : "ip6table"}_${table} on the host, or ${otherwise}`;
        findings.push(warning("tables", `without the ${family} ${table} table, ${loss} (${error.message})`, fix));
      });
    }
  }
  return findings;
}

export function checkIpv6({ whyNoIpv6 }: KernelReader): Finding[] {
  if (whyNoIpv6 === undefined) return [];
  const fix = "nothing in an IPv4 cluster; otherwise install ip6tables, and a kernel with IPv6 in IPVS and in NAT";
  return [warning("ipv6", `no IPv6 Service is served: ${whyNoIpv6}`, fix)];
}
