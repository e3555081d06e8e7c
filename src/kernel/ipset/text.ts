// The text that `ipset save` prints and `ipset restore` reads.
import type { Member, SetHeader } from "../../model/ipset.js";
import { forEachRow, joinLines, parseNumber, wordAfter, type Expected } from "../text.js";
import { canonicalMember } from "./canonical.js";

export interface SetEntry {
  readonly header: SetHeader;
  readonly members: Member[];
}

/** Good members that we never write: those with another protocol, such as ICMP, or an IPv4-mapped address. */
const FOREIGN_MEMBER = /^[\da-f.:]+,(?!tcp:|udp:|sctp:)[\w-]+:|::ffff:/;

/** Options of a set or a member that we never use, such as timeouts and comments, are dropped. */
export function parseIpsetSave(text: string, source: string): Map<string, SetEntry> {
  const sets = new Map<string, SetEntry>();
  forEachRow(text, source, (words, expected) => {
    const [command, name = "", value] = words;
    if (value === undefined || (command !== "create" && command !== "add")) {
      expected("`create NAME TYPE` or `add NAME MEMBER`, as `ipset save` prints them");
    } else if (command === "create") {
      if (sets.has(name)) expected("each set once");
      sets.set(name, { header: parseHeader(name, value, words.slice(3), expected), members: [] });
    } else {
      const { header, members } = sets.get(name) ?? expected("a member of a set that is created above");
      const member = canonicalMember(header, value) ?? (FOREIGN_MEMBER.test(value) ? value : undefined);
      members.push(member ?? expected(`a member of ${[header.family, header.type].join(" ").trim()}`));
    }
  });
  return sets;
}

export function formatIpsetSave(sets: Iterable<SetEntry>): string {
  return joinLines(
    [...sets].flatMap(({ header, members }) => [
      formatHeader(header),
      ...members.map((member) => `add ${header.name} ${member}`),
    ]),
  );
}

function parseHeader(name: string, type: string, options: readonly string[], expected: Expected): SetHeader {
  if (!/^\w+:[\w,]+$/.test(type)) expected("a set type, such as hash:ip,port");
  if (!type.startsWith("hash:")) return { name, type };
  const family = wordAfter(options, "family") ?? "inet";
  if (family !== "inet" && family !== "inet6") expected("family inet or inet6");
  const maxElements = parseNumber(wordAfter(options, "maxelem") ?? "65536") ?? expected("a number after maxelem");
  return { name, type, family: family === "inet" ? "IPv4" : "IPv6", maxElements };
}

function formatHeader({ name, type, family, maxElements }: SetHeader): string {
  const words = ["create", name, type];
  // A header does not hold a bitmap's range, and the tool insists on one.
  if (type.startsWith("bitmap:")) words.push("range", type === "bitmap:port" ? "0-65535" : "0.0.0.0/16");
  if (type.startsWith("hash:") && type !== "hash:mac") words.push("family", family === "IPv6" ? "inet6" : "inet");
  if (maxElements !== undefined) words.push("hashsize 1024 maxelem", String(maxElements));
  return words.join(" ");
}
