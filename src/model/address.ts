export type Family = "IPv4" | "IPv6";
export const FAMILIES: readonly Family[] = ["IPv4", "IPv6"];

/** An IP address in its one spelling: dotted decimal, or RFC 5952. Equal addresses are equal strings. */
export type Address = string;

/** `address/length`, with the host bits cleared. */
export type Cidr = string;

const OCTET = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const V4_PATTERN = String.raw`(?:${OCTET}\.){3}${OCTET}`;
const CANONICAL_V4 = new RegExp(`^${V4_PATTERN}$`);
const DOT = 46;
const ZERO = 48;
/** Reused, to spare `isInAny` an allocation. */
const compared = new Uint8Array(16);
/** Every Service's addresses are compared with the node's few ranges. */
const parsedNetworks = new Map<Cidr, Network>();
const MOST_PARSED_NETWORKS = 4096;

interface Network {
  readonly bytes: Uint8Array;
  readonly length: number;
}

/** The family of a canonical address or CIDR. */
export function familyOf(address: string): Family {
  return address.includes(":") ? "IPv6" : "IPv4";
}

export function hostPrefixLength(family: Family): number {
  return family === "IPv4" ? 32 : 128;
}

/** Reads an address as Kubernetes does: leading zeros are decimal, and an IPv4-mapped address is IPv4. */
export function parseAddress(text: string): Address | undefined {
  if (CANONICAL_V4.test(text)) return text;
  if (!text.includes(":")) return parseOctets(text)?.join(".");
  const groups = parseGroups(text);
  if (groups === undefined) return undefined;
  const mapped = groups[5] === 0xffff && groups.slice(0, 5).every((group) => group === 0);
  return mapped
    ? groups
        .slice(6)
        .flatMap((group) => [group >> 8, group & 255])
        .join(".")
    : formatGroups(groups);
}

/**
 * Reads an address for the kernel, to which an IPv4-mapped address is IPv6. An octet with a leading zero is refused,
 * since some tools read it as octal.
 */
export function respellAddress(text: string): Address | undefined {
  if (text.includes(".") && !CANONICAL_V4.test(text.slice(text.lastIndexOf(":") + 1))) return undefined;
  if (!text.includes(":")) return text.includes(".") ? text : undefined;
  const groups = parseGroups(text);
  return groups && formatGroups(groups);
}

/** Part of a regular expression that matches only canonical addresses: all of IPv4's, and the usual ones of IPv6. */
export function plainAddressPattern(family: Family): string {
  if (family === "IPv4") return V4_PATTERN;
  const group = "[1-9a-f][0-9a-f]{0,3}";
  // A zero group stands only between two others, so `::` is the one run of zeros.
  const groups = `${group}(?::(?:0:)?${group})*`;
  const colons = (count: string): string => `(?=(?:[0-9a-f]*:){${count}}[0-9a-f]*(?![0-9a-f:]))`;
  return `(?:${colons("2,6")}${groups}::(?:${groups})?|${colons("7")}${groups})`;
}

export function parseCidr(text: string): Cidr | undefined {
  const [, host = "", digits = ""] = /^([^/]+)\/(\d{1,3})$/.exec(text) ?? [];
  const address = parseAddress(host);
  if (address === undefined) return undefined;
  const family = familyOf(address);
  const length = Number(digits) - (familyOf(host) === family ? 0 : 96);
  return length < 0 || length > hostPrefixLength(family) ? undefined : networkOf(address, length);
}

/** The network of the given length that holds `address`. */
export function networkOf(address: Address, length: number): Cidr {
  const bytes = new Uint8Array(16);
  const size = writeAddress(address, bytes, 0);
  const masked = bytes.map((byte, index) => byte & maskOfByte(length, index));
  return `${readAddress(size === 4 ? "IPv4" : "IPv6", masked, 0)}/${length}`;
}

export function prefixLengthOf(cidr: Cidr): number {
  return Number(cidr.slice(cidr.indexOf("/") + 1));
}

export function cidrContains(cidr: Cidr, address: Address): boolean {
  return isInAny([cidr], address);
}

export function isInAny(ranges: readonly Cidr[], address: Address): boolean {
  if (ranges.length === 0) return false;
  const size = writeAddress(address, compared, 0);
  return ranges.some((range) => {
    const { bytes, length } = parsedNetworks.get(range) ?? parseNetwork(range);
    const matches = (byte: number, at: number): boolean => ((compared[at] ?? 0) & maskOfByte(length, at)) === byte;
    return bytes.length === size && bytes.every(matches);
  });
}

function parseNetwork(cidr: Cidr): Network {
  const network = { bytes: new Uint8Array(hostPrefixLength(familyOf(cidr)) / 8), length: prefixLengthOf(cidr) };
  writeAddress(cidr.slice(0, cidr.indexOf("/")), network.bytes, 0);
  if (parsedNetworks.size >= MOST_PARSED_NETWORKS) parsedNetworks.clear();
  parsedNetworks.set(cidr, network);
  return network;
}

/** Keeps the bits that are set in `mask`, which need not be a prefix. */
export function maskAddress(address: Address, mask: Address): Address {
  const bytes = new Uint8Array(32);
  const length = writeAddress(address, bytes, 0);
  writeAddress(mask, bytes, 16);
  const kept = bytes.subarray(0, length).map((byte, index) => byte & (bytes[16 + index] ?? 0));
  return readAddress(familyOf(address), kept, 0);
}

export function isLoopback(address: Address): boolean {
  return address === "::1" || address.startsWith("127.");
}

export function isIpv6LinkLocal(address: Address): boolean {
  return /^fe[89ab][0-9a-f]:/.test(address);
}

export function isUnspecified(address: Address): boolean {
  return address === "0.0.0.0" || address === "::";
}

/** Writes a canonical address in network order, and returns its size: 4 or 16. */
export function writeAddress(address: Address, target: Uint8Array, offset: number): number {
  if (address.includes(":")) {
    parseGroups(address)?.forEach((group, index) => {
      target[offset + 2 * index] = group >> 8;
      target[offset + 2 * index + 1] = group & 255;
    });
    return 16;
  }
  // Runs once per real server and set member, so it allocates nothing.
  let octet = 0;
  let position = offset;
  for (let index = 0; index < address.length; index++) {
    const code = address.charCodeAt(index);
    if (code === DOT) {
      target[position++] = octet;
      octet = 0;
    } else {
      octet = octet * 10 + code - ZERO;
    }
  }
  target[position] = octet;
  return 4;
}

export function readAddress(family: Family, source: Uint8Array, offset: number): Address {
  if (family === "IPv4") return [source[offset], source[offset + 1], source[offset + 2], source[offset + 3]].join(".");
  const groups: number[] = [];
  for (let at = offset; at < offset + 16; at += 2) groups.push(((source[at] ?? 0) << 8) | (source[at + 1] ?? 0));
  return formatGroups(groups);
}

/** `10.0.0.1:80` or `[fd00::1]:80`. */
export function formatHostPort(address: Address, port: number): string {
  return address.includes(":") ? `[${address}]:${port}` : [address, port].join(":");
}

export function parseHostPort(text: string): { address: Address; port: number } | undefined {
  const [, bracketed, plain, digits] = /^(?:\[([^\]]+)\]|([^:]+)):(\d{1,5})$/.exec(text) ?? [];
  const address = parseAddress(bracketed ?? plain ?? "");
  const port = Number(digits);
  return address === undefined || port > 65535 ? undefined : { address, port };
}

function maskOfByte(prefixLength: number, index: number): number {
  return 0xff00 >> Math.max(0, Math.min(8, prefixLength - 8 * index));
}

function parseOctets(text: string): number[] | undefined {
  if (!/^\d+\.\d+\.\d+\.\d+$/.test(text)) return undefined;
  const octets = text.split(".").map(Number);
  return octets.every((octet) => octet <= 255) ? octets : undefined;
}

function parseGroups(text: string): number[] | undefined {
  let hex = text;
  if (text.includes(".")) {
    const tailAt = text.lastIndexOf(":") + 1;
    const octets = parseOctets(text.slice(tailAt));
    if (octets === undefined) return undefined;
    const [a = 0, b = 0, c = 0, d = 0] = octets;
    hex = `${text.slice(0, tailAt)}${((a << 8) | b).toString(16)}:${((c << 8) | d).toString(16)}`;
  }
  const [head = [], tail, extra] = hex.split("::").map((half) => (half === "" ? [] : half.split(":")));
  const missing = 8 - head.length - (tail?.length ?? 0);
  if (extra !== undefined || (tail === undefined ? missing !== 0 : missing < 1)) return undefined;
  const groups = [...head, ...Array<string>(missing).fill("0"), ...(tail ?? [])];
  if (!groups.every((group) => /^[0-9a-fA-F]{1,4}$/.test(group))) return undefined;
  return groups.map((group) => parseInt(group, 16));
}

function formatGroups(groups: readonly number[]): Address {
  let longestEnd = 0;
  let longest = 1;
  let run = 0;
  groups.forEach((group, index) => {
    run = group === 0 ? run + 1 : 0;
    if (run > longest) [longest, longestEnd] = [run, index + 1];
  });
  const hex = groups.map((group) => group.toString(16));
  if (longest === 1) return hex.join(":");
  return `${hex.slice(0, longestEnd - longest).join(":")}::${hex.slice(longestEnd).join(":")}`;
}
