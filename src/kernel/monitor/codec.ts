// Which rtnetlink notifications we take. A socket filter drops the rest in the kernel, where they cost no system call
// and cannot overflow the socket: binding 20,000 addresses sends 40,000 of them.
import { dropping, equals, hasAttribute, masked, not } from "../../netlink/filter.js";
import { FAMILY_NUMBERS, MESSAGE_HEADER_SIZE as BODY } from "../../netlink/wire.js";
import { NEXT_HOP_FIELDS, ROUTE_HEADER_SIZE } from "../routing/codec.js";
import type { NetworkChange } from "./interface.js";

/** Links, then the addresses and routes of IPv4 and of IPv6. */
export const GROUPS = 0x1 | 0x10 | 0x40 | 0x100 | 0x400;

const Type = { newLink: 16, deleteLink: 17, newAddress: 20, deleteAddress: 21, newRoute: 24, deleteRoute: 25 } as const;
const TYPE = { offset: 4, size: 2 } as const;
/** Each type for a deletion is one more than the type for an addition. */
const NEW_OR_DELETE = 0xfffe;
const Address = {
  family: { offset: BODY, size: 1 },
  scope: { offset: BODY + 3, size: 1 },
  device: { offset: BODY + 4, size: 4 },
} as const;
const Link = { flags: { offset: BODY + 8, size: 4 }, changedFlags: { offset: BODY + 12, size: 4 } } as const;
const LINK_SCOPE = 253;
const UP = 0x1;
/** How the kernel marks a device that has just been created. */
const EVERY_FLAG = 0xffffffff;

export function changeOf(type: number): NetworkChange {
  if (type === Type.newAddress || type === Type.deleteAddress) return "addresses";
  return type === Type.newRoute || type === Type.deleteRoute ? "routes" : "link";
}

/** `ignoredDevice` is the index of kube-ipvs0, or 0. */
export function encodeFilter(ignoredDevice: number): Uint8Array {
  const isAddress = masked(TYPE, NEW_OR_DELETE, Type.newAddress);
  const isRoute = masked(TYPE, NEW_OR_DELETE, Type.newRoute);
  const isNewLink = equals(TYPE, Type.newLink);
  return dropping([
    [isAddress, equals(Address.device, ignoredDevice)],
    [isAddress, equals(Address.family, FAMILY_NUMBERS.IPv6), equals(Address.scope, LINK_SCOPE)],
    [isRoute, ...NEXT_HOP_FIELDS.map((field) => not(hasAttribute(BODY + ROUTE_HEADER_SIZE, field)))],
    [isNewLink, equals(Link.changedFlags, EVERY_FLAG)],
    [isNewLink, masked(Link.changedFlags, UP, 0)],
    [isNewLink, masked(Link.flags, UP, UP)],
  ]);
}
