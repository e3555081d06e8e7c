// The optional files of a saved node, which no standard tool writes. docs/commands.md describes them.
import { FAMILIES, parseAddress, type Family } from "../../model/address.js";
import { realKey, type IpvsTimeouts } from "../../model/ipvs.js";
import type { Link, MarkRule, NextHop } from "../../model/network.js";
import { forEachLine, forEachRow, joinLines, parseNumber, type Expected } from "../text.js";
import type { NodeState, SavedRouting } from "./state.js";

const FORMAT_VERSION = "1";

export interface Summary {
  families?: Family[];
  semantics: NodeState["semantics"];
  timeouts?: IpvsTimeouts;
  /** Devices without an address, which `ip -o address` leaves out. */
  readonly links: Link[];
}

export function formatSummary({ families, semantics, timeouts, links, addresses }: NodeState): string {
  const addressed = new Set(addresses.map((entry) => entry.device));
  return joinLines([
    `version ${FORMAT_VERSION}`,
    `families ${families.join(" ")}`,
    ...(semantics === undefined ? [] : [`semantics ${semantics}`]),
    ...(timeouts === undefined ? [] : [`timeouts ${timeouts.tcp} ${timeouts.tcpFin} ${timeouts.udp}`]),
    ...links.filter((link) => !addressed.has(link.name)).map((link) => `device ${link.name} ${link.index}`),
  ]);
}

/** Lines of other kinds are passed over, so that adding one needs no new version. */
export function parseSummary(text: string, source: string): Summary {
  // Version 0.1 wrote no such line, and read every snapshot as compatible unless --semantics said otherwise.
  const summary: Summary = { semantics: "compatible", links: [] };
  forEachRow(text, source, ([kind, ...values], expected) => {
    const number = numberAt(values, expected);
    if (kind === "version" && values[0] !== FORMAT_VERSION) {
      expected(`version ${FORMAT_VERSION} (a later one needs a later ipvs-proxy)`);
    }
    if (kind === "families") summary.families = values.map((value) => parseFamily(value, expected));
    if (kind === "semantics") {
      summary.semantics =
        values[0] === "strict" || values[0] === "compatible" ? values[0] : expected("strict or compatible");
    }
    if (kind === "timeouts") summary.timeouts = { tcp: number(0), tcpFin: number(1), udp: number(2) };
    if (kind === "device") summary.links.push({ name: values[0] ?? "", index: number(1) });
  });
  return summary;
}

export function formatConnections(virtuals: NodeState["virtuals"]): string | undefined {
  const lines = [...virtuals].flatMap(([key, { reals }]) =>
    [...reals.values()]
      .filter((real) => real.activeConnections !== undefined)
      .map((real) => `${key} ${realKey(real)} ${real.activeConnections ?? 0} ${real.inactiveConnections ?? 0}`),
  );
  return lines.length === 0 ? undefined : joinLines(["# PROTOCOL VIRTUAL REAL ACTIVE INACTIVE", ...lines]);
}

/** Adds the counts to the real servers that they belong to. */
export function mergeConnections(text: string, source: string, virtuals: NodeState["virtuals"]): void {
  forEachRow(text, source, (words, expected) => {
    const [protocol = "", virtual = "", key = ""] = words;
    const number = numberAt(words, expected);
    const counts = { activeConnections: number(3), inactiveConnections: number(4) };
    const reals = virtuals.get(`${protocol} ${virtual}`)?.reals;
    const real = reals?.get(key);
    // A line may outlive its server, when someone edits the saved table to try something out.
    if (real !== undefined) reals?.set(key, { ...real, ...counts });
  });
}

export function formatRouting({ nextHops, rules, localRoutes }: SavedRouting): string {
  return joinLines([
    ...nextHops.map(({ address, isGateway }) => `${isGateway ? "gateway" : "next-hop"} ${address}`),
    ...rules.map((r) => `rule ${r.family} priority ${r.priority} fwmark 0x${r.mark.toString(16)} table ${r.table}`),
    ...localRoutes.map(({ address, table }) => `local ${address} table ${table}`),
  ]);
}

export function parseRouting(text: string, source: string): SavedRouting {
  const nextHops: NextHop[] = [];
  const rules: MarkRule[] = [];
  const localRoutes: SavedRouting["localRoutes"][number][] = [];
  forEachRow(text, source, (words, expected) => {
    const [kind, subject = ""] = words;
    const number = numberAt(words, expected);
    const address = (): string => parseAddress(subject) ?? expected("an IP address");
    if (kind === "gateway" || kind === "next-hop") nextHops.push({ address: address(), isGateway: kind === "gateway" });
    else if (kind === "local") localRoutes.push({ address: address(), table: number(3) });
    else if (kind !== "rule") expected("gateway, next-hop, rule or local");
    else rules.push({ family: parseFamily(subject, expected), priority: number(3), mark: number(5), table: number(7) });
  });
  return { nextHops, rules, localRoutes };
}

export function formatSysctls(sysctls: ReadonlyMap<string, string>): string {
  return joinLines(Array.from(sysctls, ([name, value]) => `${name} = ${value}`));
}

/** Takes the output of `sysctl -a` too. */
export function parseSysctls(text: string, source: string): Map<string, string> {
  const sysctls = new Map<string, string>();
  forEachLine(text, source, (line, expected) => {
    if (line.startsWith("#")) return;
    const at = line.indexOf("=");
    if (at < 1) expected("NAME = VALUE");
    sysctls.set(line.slice(0, at).trim(), line.slice(at + 1).trim());
  });
  return sysctls;
}

function numberAt(words: readonly string[], expected: Expected): (index: number) => number {
  return (index) => parseNumber(words[index]) ?? expected("a number");
}

function parseFamily(text: string, expected: Expected): Family {
  return FAMILIES.find((family) => family === text) ?? expected("IPv4 or IPv6");
}
