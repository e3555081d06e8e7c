// The text that `ip -o address` prints.
import { familyOf, hostPrefixLength, parseAddress } from "../../model/address.js";
import type { InterfaceAddress, Link } from "../../model/network.js";
import { forEachRow, joinLines, parseNumber, wordAfter } from "../text.js";

export interface SavedLinks {
  readonly links: readonly Link[];
  readonly addresses: readonly InterfaceAddress[];
}

export function parseIpAddress(text: string, source: string): SavedLinks {
  const links = new Map<string, Link>();
  const addresses: InterfaceAddress[] = [];
  forEachRow(text, source, (words, expected) => {
    const [number = "", device = "", kind, cidr = ""] = words;
    if (!/^\d+:$/.test(number) || (kind !== "inet" && kind !== "inet6")) {
      expected("`INDEX: DEVICE inet ADDRESS/LENGTH`, as `ip -o address` prints it");
    }
    const [host = "", ownLength] = cidr.split("/");
    const address = parseAddress(host) ?? expected("an IP address");
    // A point-to-point address has its length on the peer.
    const prefixLength = parseNumber(ownLength ?? wordAfter(words, "peer")?.split("/")[1]) ?? Infinity;
    if (prefixLength > hostPrefixLength(familyOf(host))) expected("a prefix length that suits the address");
    links.set(device, { name: device, index: parseInt(number, 10) });
    const isDeprecated = kind === "inet6" && words.includes("deprecated");
    addresses.push({ device, address, prefixLength, ...(isDeprecated && { deprecated: true }) });
  });
  return { links: [...links.values()], addresses };
}

export function formatIpAddress({ links, addresses }: SavedLinks): string {
  const indexes = new Map(links.map((link) => [link.name, link.index]));
  return joinLines(
    addresses.map(({ device, address, prefixLength, deprecated }) => {
      const kind = familyOf(address) === "IPv4" ? "inet" : "inet6";
      return `${indexes.get(device) ?? 0}: ${device}    ${kind} ${address}/${prefixLength}${deprecated ? " deprecated" : ""}`;
    }),
  );
}
