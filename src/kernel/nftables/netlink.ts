import { FAMILIES, type Family } from "../../model/address.js";
import type { Requests } from "../../netlink/batch.js";
import type { Message } from "../../netlink/reader.js";
import { Bus, RequestFlag } from "../../netlink/wire.js";
import { Channel, type NetlinkOptions } from "../channel.js";
import { unless } from "../errors.js";
import { Command, decodeChain, decodeElements, decodeRule, ElementsAttribute, RuleAttribute } from "./codec.js";
import { decodeDormantTable, encodeBatchEdge, encodeRequest } from "./codec.js";
import type { Nftables, NftChain, NftElement, NftRule, NftTable } from "./interface.js";

/** It is seldom asked anything, so it keeps no socket between requests. */
export class NetlinkNftables implements Nftables {
  constructor(private readonly options: NetlinkOptions = {}) {}

  async familiesWithTable(name: string): Promise<Family[]> {
    const lookup = this.ask((channel) =>
      channel.lookUp(`get nftables table ${name}`, FAMILIES, {
        encode: (writer, family) => encodeRequest(writer, Command.getTable, { family, name }),
        decode: () => true,
        // The first request may load the module.
        isSlow: () => true,
      }),
    );
    const found = await orNoneWithoutNftables(lookup);
    return FAMILIES.filter((_, index) => found[index]);
  }

  listDormantTables(): Promise<NftTable[]> {
    return this.listAll("list nftables tables", Command.getTable, decodeDormantTable);
  }

  listChains(): Promise<NftChain[]> {
    return this.listAll("list nftables chains", Command.getChain, decodeChain);
  }

  listRules(table: NftTable): Promise<NftRule[]> {
    return this.ask((channel) =>
      channel.dump(`list the rules of nftables table ${table.name}`, table, {
        encode: (writer) => encodeRequest(writer, Command.getRule, table, RequestFlag.dump),
        decode: decodeRule,
      }),
    );
  }

  listElements(table: NftTable, set: string): Promise<NftElement[]> {
    return this.ask((channel) =>
      channel.dump(`list nftables set ${set}`, table, {
        encode(writer) {
          encodeRequest(writer, Command.getElement, table, RequestFlag.dump);
          writer.string(ElementsAttribute.set, set);
        },
        decode: decodeElements,
      }),
    );
  }

  deleteTable(table: NftTable): Promise<void> {
    const deletion = this.commit(`delete nftables table ${table.family} ${table.name}`, (writer) =>
      encodeRequest(writer, Command.deleteTable, table),
    );
    return unless("not-found", undefined, deletion);
  }

  deleteRule(table: NftTable, { chain, handle }: NftRule): Promise<void> {
    return this.commit(`delete-rule ${table.family} ${table.name} ${chain}`, (writer) => {
      encodeRequest(writer, Command.deleteRule, table);
      writer.string(RuleAttribute.chain, chain);
      writer.bigEndian64(RuleAttribute.handle, handle);
    });
  }

  private listAll<Entry>(
    operation: string,
    command: Parameters<typeof encodeRequest>[1],
    decode: (message: Message, entries: Entry[]) => void,
  ): Promise<Entry[]> {
    const listing = this.ask((channel) =>
      channel.dump(operation, undefined, {
        encode: (writer) => encodeRequest(writer, command, undefined, RequestFlag.dump),
        decode,
      }),
    );
    return orNoneWithoutNftables(listing);
  }

  /** nftables takes a write only as part of a transaction. */
  private commit(operation: string, encode: Requests<unknown>["encode"]): Promise<void> {
    return this.ask((channel) =>
      channel.send(operation, [undefined], { encode, enclose: encodeBatchEdge, isSlow: () => true }),
    );
  }

  private ask<Answer>(request: (channel: Channel) => Promise<Answer>): Promise<Answer> {
    const channel = new Channel(Bus.netfilter, this.options);
    return request(channel).finally(() => channel.close());
  }
}

/** EINVAL is how nfnetlink says that it has no such subsystem. */
function orNoneWithoutNftables<Entry>(read: Promise<Entry[]>): Promise<Entry[]> {
  return unless("unsupported", [], unless("invalid", [], read));
}
