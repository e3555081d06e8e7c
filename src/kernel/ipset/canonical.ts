import {
  familyOf,
  hostPrefixLength,
  parseAddress,
  parseCidr,
  prefixLengthOf,
  type Family,
} from "../../model/address.js";
import type { Member, SetHeader, SetType } from "../../model/ipset.js";

type Part = "ip" | "port" | "net";

const HASH_PARTS = new Map<string, readonly Part[]>([
  ["hash:ip", ["ip"]],
  ["hash:ip,port", ["ip", "port"]],
  ["hash:ip,port,ip", ["ip", "port", "ip"]],
  ["hash:ip,port,net", ["ip", "port", "net"]],
]);

/** Whether we ever create sets of this type. */
export function isKnownSetType(type: string): type is SetType {
  return type === "bitmap:port" || HASH_PARTS.has(type);
}

/** A member as it reads back from such a set, or `undefined` if the kernel would refuse it. */
export function canonicalMember({ type, family = "IPv4" }: SetHeader, text: string): Member | undefined {
  if (type === "bitmap:port") return canonicalPort(text);
  const parts = HASH_PARTS.get(type);
  if (parts === undefined) return text;
  const fields = text.split(",");
  if (fields.length !== parts.length) return undefined;
  const canonical = parts.map((part, index) => canonicalPart(part, family, fields[index] ?? ""));
  if (canonical.includes(undefined)) return undefined;
  return canonical.every((field, index) => field === fields[index]) ? text : canonical.join(",");
}

function canonicalPart(part: Part, family: Family, text: string): string | undefined {
  if (part === "port") {
    const [, protocol, digits = ""] = /^(tcp|udp|sctp):(\d+)$/.exec(text) ?? [];
    const port = canonicalPort(digits);
    return protocol && port && `${protocol}:${port}`;
  }
  const value = part === "net" && text.includes("/") ? canonicalNetwork(text) : parseAddress(text);
  return value !== undefined && familyOf(value) === family ? value : undefined;
}

function canonicalNetwork(text: string): string | undefined {
  const cidr = parseCidr(text);
  if (cidr === undefined || prefixLengthOf(cidr) === 0) return undefined;
  return prefixLengthOf(cidr) === hostPrefixLength(familyOf(cidr)) ? cidr.slice(0, cidr.indexOf("/")) : cidr;
}

function canonicalPort(text: string): string | undefined {
  return /^\d{1,5}$/.test(text) && Number(text) <= 65535 ? String(Number(text)) : undefined;
}
