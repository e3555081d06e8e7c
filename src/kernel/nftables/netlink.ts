import { FAMILIES, type Family } from "../../model/address.js";
import { Bus, FAMILY_NUMBERS } from "../../netlink/wire.js";
import type { MessageWriter } from "../../netlink/writer.js";
import { Channel, type NetlinkOptions } from "../channel.js";
import { unless } from "../errors.js";

const GET_TABLE = (10 << 8) | 1;
const TABLE_NAME = 1;

/** The families that have an nftables table of this name. A kernel without nftables has none. */
export async function familiesWithTable(name: string, options: NetlinkOptions = {}): Promise<Family[]> {
  const channel = new Channel(Bus.netfilter, options);
  const encode = (writer: MessageWriter, family: Family): void => {
    writer.begin(GET_TABLE);
    writer.headerBytes(FAMILY_NUMBERS[family]);
    writer.string(TABLE_NAME, name);
  };
  try {
    // The first request may load the module.
    const lookup = channel.lookUp(`get nftables table ${name}`, FAMILIES, {
      encode,
      decode: () => true,
      isSlow: () => true,
    });
    // EINVAL is how nfnetlink says that it has no such subsystem.
    const found = await unless("invalid", [], lookup);
    return FAMILIES.filter((_, index) => found[index]);
  } finally {
    channel.close();
  }
}
