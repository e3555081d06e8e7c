// Follows a connection's first packet through iptables rules. It knows the matches that our own rules use.
import { cidrContains, parseHostPort, type Address } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { withoutComments, type Rule, type TableName } from "../model/iptables.js";
import { PROTOCOL_NUMBERS, type RealId, type VirtualId } from "../model/ipvs.js";
import { KNOWN_SETS, portMember } from "./sets.js";

/** One family's rules and sets, desired or real. */
export interface Netfilter {
  chain(table: TableName, name: string): readonly Rule[] | undefined;
  hasMember(set: string, member: Member): boolean;
  members(set: string): Iterable<Member>;
  isLocal(address: Address): boolean;
}

export interface Packet {
  readonly source: Address;
  destination: VirtualId;
  /** The interface it came in on, if known. */
  readonly device: string | undefined;
  /** The virtual server that balanced it, once one has. */
  balancedBy: VirtualId | undefined;
  mark: number;
}

/** A rule that decided something. Where it was reached through a set match, that rule is the one named. */
export interface Cause {
  readonly table: TableName;
  readonly chain: string;
  readonly rule: Rule;
  readonly set: string | undefined;
}

export interface Findings {
  stoppedBy?: Cause;
  /** The rule that let it through a source-range check. */
  admittedBy?: Cause;
  markedBy?: Cause;
  masqueradedBy?: Cause;
  /** Where DNAT may send it. */
  readonly translations: RealId[];
}

// prettier-ignore
const OPTIONS = [
  "-s", "-d", "-i", "-p", "--dport", "--match-set", "--src-type", "--dst-type", "--ctstate", "--mark",
  "--physdev-is-in", "--ipvs", "--vaddr", "--vport", "--vproto",
] as const;

interface Condition {
  readonly option: (typeof OPTIONS)[number];
  readonly value: string;
  /** Which of the packet's fields a set is asked about. */
  readonly fields: string;
  readonly negated: boolean;
}

interface ParsedRule {
  readonly rule: Rule;
  readonly conditions: readonly Condition[];
  readonly set: string | undefined;
  readonly target: string;
  readonly argument: string;
  /** It takes only some of the packets that meet its conditions. */
  readonly byChance: boolean;
}

const parsedChains = new WeakMap<readonly Rule[], readonly ParsedRule[]>();

/** Runs one built-in chain, changing the packet's mark and adding to the findings. */
export function traverse(
  netfilter: Netfilter,
  table: TableName,
  hook: string,
  packet: Packet,
  findings: Findings,
): void {
  const run = (chain: string, caller: Cause | undefined): "return" | "end" => {
    for (const { rule, conditions, set, target, argument, byChance } of parseChain(
      netfilter.chain(table, chain) ?? [],
    )) {
      if (!conditions.every((condition) => holds(condition, packet, netfilter) !== condition.negated)) continue;
      const cause = set === undefined && caller?.set !== undefined ? caller : { table, chain, rule, set };
      if (target === "RETURN") {
        if (KNOWN_SETS.get(set ?? "")?.role.startsWith("source")) findings.admittedBy = cause;
        return "return";
      }
      if (target === "MARK") {
        const [value = 0, mask = 0] = argument.split("/").map(Number);
        const before = packet.mark;
        packet.mark = ((before & ~mask) ^ value) >>> 0;
        if (table === "nat" && packet.mark > before) findings.markedBy = cause;
      } else if (target === "DNAT") {
        findings.translations.push(parseHostPort(argument) ?? packet.destination);
        if (!byChance) return "end";
      } else if (target === "MASQUERADE") {
        findings.masqueradedBy = set === undefined ? (findings.markedBy ?? cause) : cause;
        return "end";
      } else if (target === "DROP" || target === "REJECT") {
        findings.stoppedBy ??= cause;
        return "end";
      } else if (target === "ACCEPT" || run(target, cause) === "end") return "end";
    }
    return "return";
  };
  run(hook, undefined);
}

function parseChain(rules: readonly Rule[]): readonly ParsedRule[] {
  const parsed = parsedChains.get(rules) ?? rules.map((rule) => parseRule(withoutComments(rule)));
  parsedChains.set(rules, parsed);
  return parsed;
}

function parseRule(rule: Rule): ParsedRule {
  const [matches = "", action = ""] = rule.split(/(?:^| )-j /);
  const words = matches.split(" ");
  const conditions = words.flatMap((word, index) => {
    const option = OPTIONS.find((each) => each === word);
    const [value = "", fields = ""] = words.slice(index + 1);
    return option ? { option, value, fields, negated: words[index - 1] === "!" } : [];
  });
  const [target = "", , argument = ""] = action.split(" ");
  const set = conditions.find(({ option, negated }) => option === "--match-set" && !negated)?.value;
  return { rule, conditions, set, target, argument, byChance: /--probability|--update/.test(matches) };
}

function holds({ option, value, fields }: Condition, packet: Packet, netfilter: Netfilter): boolean {
  const { source, destination, device, balancedBy } = packet;
  switch (option) {
    case "-s":
      return cidrContains(value, source);
    case "-d":
      return cidrContains(value, destination.address);
    case "-i":
      return device !== undefined && (value.endsWith("+") ? device.startsWith(value.slice(0, -1)) : device === value);
    case "-p":
      return value === destination.protocol.toLowerCase();
    case "--dport":
      return Number(value) === destination.port;
    case "--match-set":
      return isMember(value, fields, packet, netfilter);
    case "--src-type":
      return netfilter.isLocal(source);
    case "--dst-type":
      return netfilter.isLocal(destination.address);
    case "--ctstate":
      return value.split(",").includes("NEW");
    case "--mark":
      return (packet.mark & Number(value.split("/")[0])) !== 0;
    case "--physdev-is-in":
      return false;
    case "--ipvs":
      return balancedBy !== undefined;
    case "--vaddr":
      return value === balancedBy?.address;
    case "--vport":
      return Number(value) === balancedBy?.port;
    case "--vproto":
      return balancedBy !== undefined && Number(value) === PROTOCOL_NUMBERS[balancedBy.protocol];
  }
}

function isMember(set: string, fields: string, { source, destination }: Packet, netfilter: Netfilter): boolean {
  const port = portMember(fields.startsWith("src") ? { ...destination, address: source } : destination);
  switch (KNOWN_SETS.get(set)?.spec.type) {
    case "bitmap:port":
      return netfilter.hasMember(set, String(destination.port));
    case "hash:ip":
      return netfilter.hasMember(set, destination.address);
    case "hash:ip,port":
      return netfilter.hasMember(set, port);
    case "hash:ip,port,ip":
      return netfilter.hasMember(set, `${port},${source}`);
    case "hash:ip,port,net":
      return [...netfilter.members(set)]
        .filter((member) => member.startsWith(`${port},`))
        .map((member) => member.slice(port.length + 1))
        .some((range) => (range.includes("/") ? cidrContains(range, source) : range === source));
    case undefined:
      return false;
  }
}
