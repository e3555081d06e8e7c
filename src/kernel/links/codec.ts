// Links and addresses over rtnetlink: linux/if_link.h and linux/if_addr.h.
import { familyOf, hostPrefixLength, type Address, type Family } from "../../model/address.js";
import type { Link } from "../../model/network.js";
import type { LinkWrite } from "../../model/writes.js";
import type { Message } from "../../netlink/reader.js";
import { FAMILY_NUMBERS, familyNumbered, RequestFlag } from "../../netlink/wire.js";
import type { MessageWriter } from "../../netlink/writer.js";

const Type = { newLink: 16, deleteLink: 17, getLink: 18, newAddress: 20, deleteAddress: 21, getAddress: 22 } as const;
const LinkField = { name: 3, info: 18, extras: 29 } as const;
const AddressField = { peer: 1, local: 2 } as const;
const INFO_KIND = 1;
const SKIP_STATISTICS = 0x8;
const LINK_HEADER_SIZE = 16;
const ADDRESS_HEADER_SIZE = 8;
const CREATE_NEW = RequestFlag.create | RequestFlag.exclusive;

export interface IndexedAddress {
  readonly index: number;
  readonly address: Address;
  readonly prefixLength: number;
}

function beginLink(writer: MessageWriter, type: number, flags?: number): void {
  writer.begin(type, flags);
  for (let size = 0; size < LINK_HEADER_SIZE; size += 4) writer.headerU32(0);
}

/** With no name, it lists every link. */
export function encodeLinkQuery(writer: MessageWriter, name: string | undefined): void {
  beginLink(writer, Type.getLink, name === undefined ? RequestFlag.dump : 0);
  if (name !== undefined) writer.string(LinkField.name, name);
  writer.u32(LinkField.extras, SKIP_STATISTICS);
}

export function decodeLink(message: Message): Link {
  return { name: message.attributes(LINK_HEADER_SIZE).string(LinkField.name), index: message.u32(4) };
}

/** `index` is that of the write's device, and matters only for addresses. */
export function encodeWrite(writer: MessageWriter, write: LinkWrite, index: number): void {
  if (write.kind === "create-device") {
    beginLink(writer, Type.newLink, CREATE_NEW);
    writer.string(LinkField.name, write.device);
    const info = writer.openNest(LinkField.info);
    writer.string(INFO_KIND, "dummy");
    writer.closeNest(info);
  } else if (write.kind === "delete-device") {
    beginLink(writer, Type.deleteLink);
    writer.string(LinkField.name, write.device);
  } else {
    const family = familyOf(write.address);
    const binds = write.kind === "bind-address";
    writer.begin(binds ? Type.newAddress : Type.deleteAddress, binds ? CREATE_NEW : 0);
    writer.headerBytes(FAMILY_NUMBERS[family], binds ? hostPrefixLength(family) : write.prefixLength);
    writer.headerU32(index);
    writer.address(AddressField.local, write.address);
    // Without this, an IPv4 delete ignores the prefix length.
    writer.address(AddressField.peer, write.address);
  }
}

/** One family at a time: a dump of all forgets that it was interrupted when it moves on to the next. */
export function encodeListAddresses(writer: MessageWriter, family: Family): void {
  writer.begin(Type.getAddress, RequestFlag.dump);
  writer.headerBytes(FAMILY_NUMBERS[family]);
  writer.headerU32(0);
}

export function decodeAddresses(message: Message, addresses: IndexedAddress[]): void {
  const family = familyNumbered(message.u8(0));
  if (!family) return;
  const fields = message.attributes(ADDRESS_HEADER_SIZE);
  // IPv6 gives a local address only when there is a peer to tell it from.
  const address = fields.address(fields.has(AddressField.local) ? AddressField.local : AddressField.peer, family);
  addresses.push({ index: message.u32(4), address, prefixLength: message.u8(1) });
}
