// What every netlink family shares: linux/netlink.h.
import { endianness } from "node:os";
import type { Family } from "../model/address.js";

/** Headers, and numbers unless a family says otherwise, are in the host's byte order. */
export const LITTLE_ENDIAN = endianness() === "LE";

export const MESSAGE_HEADER_SIZE = 16;
export const ATTRIBUTE_HEADER_SIZE = 4;

export const Bus = { route: 0, netfilter: 12, generic: 16 } as const;
export const MessageType = { error: 2, done: 3, firstOfFamily: 16 } as const;
export const RequestFlag = {
  request: 0x1,
  acknowledge: 0x4,
  replace: 0x100,
  exclusive: 0x200,
  dump: 0x300,
  create: 0x400,
} as const;
export const ReplyFlag = { dumpInterrupted: 0x10, capped: 0x100, explained: 0x200 } as const;
export const AttributeFlag = { nested: 0x8000, networkOrder: 0x4000 } as const;

export const FAMILY_NUMBERS: Readonly<Record<Family, number>> = { IPv4: 2, IPv6: 10 };

export function familyNumbered(number: number): Family | undefined {
  if (number === FAMILY_NUMBERS.IPv4) return "IPv4";
  return number === FAMILY_NUMBERS.IPv6 ? "IPv6" : undefined;
}

export function align(size: number): number {
  return (size + 3) & ~3;
}
