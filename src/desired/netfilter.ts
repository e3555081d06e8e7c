// Follows a connection's first packet through rule records.
import { cidrContains, maskAddress, type Address } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { TableName } from "../model/iptables.js";
import { virtualKey, type VirtualId } from "../model/ipvs.js";
import type { Match, RuleSpec, SetFields } from "./rule.js";
import { portMember, type KnownSet } from "./sets.js";

/** One family's rules and sets. */
export interface Netfilter {
  chain(table: TableName, name: string): readonly RuleSpec[] | undefined;
  hasMember(set: KnownSet, member: Member): boolean;
  members(set: KnownSet): Iterable<Member>;
  isLocal(address: Address): boolean;
}

/** A rule that decided something. Where it was reached through a set match, that rule is the one named. */
export interface Cause {
  readonly table: TableName;
  readonly chain: string;
  readonly rule: RuleSpec;
  readonly set: KnownSet | undefined;
}

/** A packet, and what the rules have done to it so far. */
export interface Packet {
  readonly source: Address;
  destination: VirtualId;
  /** The interface it came in on, if known. */
  readonly device: string | undefined;
  /** It carries another, and of its destination only the address counts. */
  readonly isIpip?: boolean;
  mark: number;
  /** The virtual server that balanced it, once one has. */
  balancedBy?: VirtualId;
  translatedBy?: Cause;
  stoppedBy?: Cause;
  /** The rule that let it through a source-range check. */
  admittedBy?: Cause;
  markedBy?: Cause;
  masqueradedBy?: Cause;
}

/** Runs one built-in chain on the packet. */
export function traverse(netfilter: Netfilter, table: TableName, hook: string, packet: Packet): void {
  const run = (chain: string, caller: Cause | undefined): "return" | "end" => {
    for (const rule of netfilter.chain(table, chain) ?? []) {
      if (rule.matches.some((match) => holds(match, packet, netfilter) === (match.negated ?? false))) continue;
      const set = rule.matches.find(isSetMatch)?.set;
      const cause = set === undefined && caller?.set !== undefined ? caller : { table, chain, rule, set };
      const { target } = rule;
      switch (target.kind) {
        case "ACCEPT":
          return "end";
        case "RETURN":
          if (set?.role === "sourceCidr" || set?.role === "sourceIp") packet.admittedBy = cause;
          return "return";
        case "DROP":
        case "REJECT":
          packet.stoppedBy ??= cause;
          return "end";
        case "jump":
          if (run(target.chain, cause) === "end") return "end";
          continue;
        case "MARK": {
          const before = packet.mark;
          packet.mark = ((before & ~target.mask) ^ target.value) >>> 0;
          if (packet.mark > before) packet.markedBy = cause;
          continue;
        }
        case "MASQUERADE":
          packet.masqueradedBy = set === undefined ? (packet.markedBy ?? cause) : cause;
          return "end";
        case "DNAT":
          packet.destination = { ...packet.destination, ...target.to };
          packet.translatedBy = cause;
          return "end";
        case "SET":
          continue;
        default:
          return target satisfies never;
      }
    }
    return "return";
  };
  run(hook, undefined);
}

function isSetMatch(match: Match): match is Extract<Match, { kind: "set" }> {
  return match.kind === "set" && !match.negated;
}

function holds(match: Match, packet: Packet, netfilter: Netfilter): boolean {
  const { source, destination, device, balancedBy } = packet;
  switch (match.kind) {
    case "source":
      return cidrContains(match.cidr, source);
    case "destination":
      return cidrContains(match.cidr, destination.address);
    case "destination-bits":
      return maskAddress(destination.address, match.mask) === match.bits;
    case "in-interface":
      return match.name.endsWith("+") ? device?.startsWith(match.name.slice(0, -1)) === true : device === match.name;
    case "protocol":
      return match.protocol === destination.protocol && !packet.isIpip;
    case "ipip":
      return packet.isIpip === true;
    case "syn":
      return true;
    case "port":
      return match.port === destination.port;
    case "set":
      return isMember(match.set, match.fields, packet, netfilter);
    case "local":
      return netfilter.isLocal(match.side === "src" ? source : destination.address);
    case "state":
      if (match.confirmed) return false;
      return match.states.includes("NEW") || (match.states.includes("DNAT") && packet.translatedBy !== undefined);
    case "mark":
      return (packet.mark & match.mask) !== 0;
    case "bridged":
      return false;
    case "ipvs":
      return balancedBy !== undefined && virtualKey(balancedBy) === virtualKey(match.virtual ?? balancedBy);
  }
}

function isMember(set: KnownSet, fields: SetFields, { source, destination }: Packet, netfilter: Netfilter): boolean {
  const id = fields.startsWith("src") ? { ...destination, address: source } : destination;
  switch (set.spec.type) {
    case "bitmap:port":
      return netfilter.hasMember(set, String(id.port));
    case "hash:ip":
      return netfilter.hasMember(set, id.address);
    case "hash:ip,port":
      return netfilter.hasMember(set, portMember(id));
    case "hash:ip,port,ip":
      return netfilter.hasMember(set, `${portMember(id)},${fields.endsWith("src") ? source : destination.address}`);
    case "hash:ip,port,net": {
      const prefix = `${portMember(id)},`;
      return [...netfilter.members(set)]
        .filter((member) => member.startsWith(prefix))
        .map((member) => member.slice(prefix.length))
        .some((range) => (range.includes("/") ? cidrContains(range, source) : range === source));
    }
  }
}
