// Our iptables rules as records, and their text. `netfilter.ts` evaluates the same records.
import { familyOf, formatHostPort, hostPrefixLength, type Address, type Cidr } from "../model/address.js";
import type { Rule } from "../model/iptables.js";
import { PROTOCOL_NUMBERS, type Protocol, type VirtualId } from "../model/ipvs.js";
import type { KnownSet } from "./sets.js";

export type ConnectionState = "INVALID" | "NEW" | "RELATED" | "ESTABLISHED" | "DNAT";

/** Which of the packet's addresses and ports a set is asked about. */
export type SetFields = "src" | "dst" | "src,dst" | "dst,dst" | "dst,dst,src" | "dst,dst,dst";

export type Match = { readonly negated?: boolean } & (
  | { readonly kind: "source"; readonly cidr: Cidr }
  | { readonly kind: "destination"; readonly cidr: Cidr }
  /** `mask` may have any bits, and `bits` none outside it. */
  | { readonly kind: "destination-bits"; readonly bits: Address; readonly mask: Address }
  /** A name that ends in `+` is a prefix. */
  | { readonly kind: "in-interface"; readonly name: string }
  | { readonly kind: "protocol"; readonly protocol: Protocol }
  /** The outer packet of an IPIP tunnel. */
  | { readonly kind: "ipip"; readonly protocol: number }
  | { readonly kind: "syn" }
  | { readonly kind: "port"; readonly protocol: Protocol; readonly port: number }
  | { readonly kind: "set"; readonly set: KnownSet; readonly fields: SetFields }
  | { readonly kind: "local"; readonly side: "src" | "dst" }
  /** A connection is confirmed once its first packet has been let through. */
  | { readonly kind: "state"; readonly states: readonly ConnectionState[]; readonly confirmed?: boolean }
  | { readonly kind: "mark"; readonly mask: number }
  | { readonly kind: "bridged" }
  /** IPVS has balanced the packet: by this virtual server, if one is named. */
  | { readonly kind: "ipvs"; readonly virtual?: VirtualId }
);

export type Target =
  | { readonly kind: "ACCEPT" | "DROP" | "RETURN" }
  | { readonly kind: "REJECT"; readonly reply: "icmp-port-unreachable" | "icmp6-port-unreachable" | "tcp-reset" }
  | { readonly kind: "jump"; readonly chain: string }
  /** Clears the bits of `mask`, then flips those of `value`. */
  | { readonly kind: "MARK"; readonly value: number; readonly mask: number }
  | { readonly kind: "MASQUERADE"; readonly randomFully: boolean }
  /** With no port, the packet keeps its own. */
  | { readonly kind: "DNAT"; readonly to: { readonly address: Address; readonly port?: number } }
  | { readonly kind: "SET"; readonly action: "add" | "del"; readonly set: KnownSet; readonly side: "src" | "dst" };

/** Matches are listed in the order in which iptables-save prints them: `-s`, `-d`, `-i`, `-p`, then the modules. */
export interface RuleSpec {
  readonly matches: readonly Match[];
  readonly target: Target;
  readonly comment?: string | undefined;
}

export const ACCEPT: Target = { kind: "ACCEPT" };
export const DROP: Target = { kind: "DROP" };
export const RETURN: Target = { kind: "RETURN" };

export function jumpTo(chain: string): Target {
  return { kind: "jump", chain };
}

export function not(match: Match): Match {
  return { ...match, negated: true };
}

export function hostCidr(address: Address): Cidr {
  return `${address}/${hostPrefixLength(familyOf(address))}`;
}

/** Exactly as iptables-save prints it, so that a rule which is read back compares equal. */
export function printRule({ matches, target, comment }: RuleSpec): Rule {
  const words = matches.map(printMatch);
  const firstModule = words.findIndex((word) => word.startsWith("-m "));
  if (comment !== undefined) {
    words.splice(firstModule < 0 ? words.length : firstModule, 0, `-m comment --comment "${comment}"`);
  }
  return [...words, printTarget(target)].join(" ");
}

function printMatch(match: Match): string {
  const bang = match.negated ? "! " : "";
  switch (match.kind) {
    case "source":
      return `${bang}-s ${match.cidr}`;
    case "destination":
      return `${bang}-d ${match.cidr}`;
    case "destination-bits":
      return `${bang}-d ${match.bits}/${match.mask}`;
    case "in-interface":
      return `${bang}-i ${match.name}`;
    case "protocol":
      return `${bang}-p ${match.protocol.toLowerCase()}`;
    case "ipip":
      return `${bang}-p ${match.protocol}`;
    case "syn":
      return `-m tcp ${bang}--tcp-flags FIN,SYN,RST,ACK SYN`;
    case "port":
      return `-m ${match.protocol.toLowerCase()} ${bang}--dport ${match.port}`;
    case "set":
      return `-m set ${bang}--match-set ${match.set.name} ${match.fields}`;
    case "local":
      return `-m addrtype ${bang}--${match.side}-type LOCAL`;
    case "state":
      return `-m conntrack ${bang}--ctstate ${match.states.join()}${match.confirmed ? " --ctstatus CONFIRMED" : ""}`;
    case "mark":
      return `-m mark ${bang}--mark ${hex(match.mask)}/${hex(match.mask)}`;
    case "bridged":
      return `-m physdev ${bang}--physdev-is-in`;
    case "ipvs": {
      if (match.virtual === undefined) return `-m ipvs ${bang}--ipvs`;
      const { protocol, address, port } = match.virtual;
      return `-m ipvs ${bang}--vproto ${PROTOCOL_NUMBERS[protocol]} --vaddr ${address} --vport ${port}`;
    }
  }
}

export function printTarget(target: Target): string {
  switch (target.kind) {
    case "ACCEPT":
    case "DROP":
    case "RETURN":
      return `-j ${target.kind}`;
    case "REJECT":
      return `-j REJECT --reject-with ${target.reply}`;
    case "jump":
      return `-j ${target.chain}`;
    case "MARK":
      return `-j MARK --set-xmark ${hex(target.value)}/${hex(target.mask)}`;
    case "MASQUERADE":
      return target.randomFully ? "-j MASQUERADE --random-fully" : "-j MASQUERADE";
    case "DNAT": {
      const { address, port } = target.to;
      return `-j DNAT --to-destination ${port === undefined ? address : formatHostPort(address, port)}`;
    }
    case "SET":
      return `-j SET --${target.action}-set ${target.set.name} ${target.side}${target.action === "add" ? " --exist" : ""}`;
  }
}

function hex(value: number): string {
  return `0x${value.toString(16)}`;
}
