// What a filter table's rules, as iptables-save prints them, do to a new connection.
import type { Verdict } from "../../../kernel/nftables/interface.js";
import { cidrContains, parseCidr, type Address } from "../../../model/address.js";
import { withoutComments, type Rule, type Table } from "../../../model/iptables.js";
import { PROTOCOL_NUMBERS } from "../../../model/ipvs.js";
import { allOf, CONTINUE, negatedIf, verdictsIf, type Answer, type Firewall, type Packet } from "./walk.js";

/** An option, perhaps negated, with the words up to the next. */
const OPTION = /(! )?(-[\w-]+)((?: [^-! ]\S*)*)/g;
/** The modules that match by their options alone. */
const PLAIN_MODULES = ["tcp", "udp", "sctp", "multiport", "conntrack", "state", "addrtype"];
const VERDICTS: Readonly<Record<string, Verdict>> = {
  ACCEPT: { code: "accept" },
  NFQUEUE: { code: "accept" },
  DROP: { code: "drop" },
  REJECT: { code: "drop" },
  RETURN: { code: "return" },
};

export function iptablesFirewall(table: Table): Firewall {
  const chains = Array.from(table, ([chain, rules]) => {
    const judged = rules.map((rule) => ({ name: `"-A ${chain} ${rule}"`, judge: judgeOf(rule, table) }));
    return [chain, judged] as const;
  });
  const droppingPolicy = table.dropping?.includes("INPUT") ? '"-P INPUT DROP"' : undefined;
  return { entry: "INPUT", chains: new Map(chains), droppingPolicy };
}

function judgeOf(rule: Rule, table: Table): (packet: Packet) => readonly Verdict[] {
  const [matches = "", how, target = ""] = withoutComments(rule).split(/(?:^| )-([jg]) (\S+)/);
  const options = [...matches.matchAll(OPTION)];
  const verdict: Verdict = table.has(target)
    ? { code: how === "g" ? "goto" : "jump", chain: target }
    : (VERDICTS[target] ?? CONTINUE);
  return (packet) => {
    const answers = options.map(([, bang, option = "", words = ""]) =>
      negatedIf(bang !== undefined, holds(option, words.trim(), packet)),
    );
    return verdictsIf(allOf(answers), [verdict]);
  };
}

function holds(option: string, value: string, { destination, source, device, translated }: Packet): Answer {
  const list = value.split(",");
  switch (option) {
    case "-m":
      return PLAIN_MODULES.includes(value) || undefined;
    case "-s":
      return isIn(value, source);
    case "-d":
      return isIn(value, destination.address);
    case "-i":
      if (device === undefined) return value === "lo" ? false : undefined;
      return value.endsWith("+") ? device.startsWith(value.slice(0, -1)) : device === value;
    case "-p":
      return [destination.protocol.toLowerCase(), String(PROTOCOL_NUMBERS[destination.protocol])].includes(value);
    case "--dport":
    case "--dports":
      return list.some((range) => {
        const [from = 0, to = from] = range.split(":").map(Number);
        return from <= destination.port && destination.port <= to;
      });
    case "--state":
    case "--ctstate":
      return list.includes("NEW") || (translated && list.includes("DNAT"));
    case "--dst-type":
      return list.includes("LOCAL");
    case "--tcp-flags": {
      const [examined = "", set] = value.split(" ");
      return set === (examined.includes("SYN") ? "SYN" : "NONE");
    }
    default:
      return undefined;
  }
}

function isIn(range: string, address: Address | undefined): Answer {
  const cidr = parseCidr(range);
  return cidr === undefined || address === undefined ? undefined : cidrContains(cidr, address);
}
