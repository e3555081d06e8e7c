// Connection tracking over nfnetlink: linux/netfilter/nfnetlink_conntrack.h.
import { familyOf, type Address, type Family } from "../../model/address.js";
import { PROTOCOL_NUMBERS, type Protocol, type RealId } from "../../model/ipvs.js";
import type { Attributes, Message } from "../../netlink/reader.js";
import { FAMILY_NUMBERS, RequestFlag } from "../../netlink/wire.js";
import type { MessageWriter } from "../../netlink/writer.js";
import type { Flow } from "./interface.js";

const SUBSYSTEM = 1 << 8;
const HEADER_SIZE = 4;
const Command = { get: 1, delete: 2 } as const;
const Top = { original: 1, reply: 2, status: 3, id: 12, zone: 18, filter: 25, statusMask: 26 } as const;
const Tuple = { addresses: 1, transport: 2, zone: 3 } as const;
const SOURCE_ADDRESS = { IPv4: 1, IPv6: 3 } as const;
const DESTINATION_ADDRESS = { IPv4: 2, IPv6: 4 } as const;
const Transport = { protocol: 1, sourcePort: 2, destinationPort: 3 } as const;
const SEEN_REPLY = 0x2;
const FILTER_ON_ORIGINAL = 1;
const Match = { destinationAddress: 0x2, protocol: 0x8, destinationPort: 0x20 } as const;

/** One pass over the table. */
export interface Scan {
  readonly family: Family;
  readonly protocol: Protocol;
  /** The wanted destinations: addresses by port. */
  readonly destinations: ReadonlyMap<number, ReadonlySet<Address>>;
  readonly unanswered?: boolean;
}

function putTuple(
  writer: MessageWriter,
  { family, protocol }: Pick<Scan, "family" | "protocol">,
  source: RealId | undefined,
  destination: Partial<RealId>,
): void {
  const tuple = writer.openNest(Top.original);
  const addresses = writer.openNest(Tuple.addresses);
  if (source) writer.address(SOURCE_ADDRESS[family], source.address);
  if (destination.address !== undefined) writer.address(DESTINATION_ADDRESS[family], destination.address);
  writer.closeNest(addresses);
  const transport = writer.openNest(Tuple.transport);
  writer.u8(Transport.protocol, PROTOCOL_NUMBERS[protocol]);
  if (source) writer.bigEndian16(Transport.sourcePort, source.port);
  if (destination.port !== undefined) writer.bigEndian16(Transport.destinationPort, destination.port);
  writer.closeNest(transport);
  writer.closeNest(tuple);
}

/** Asks the kernel to filter on whatever all destinations share. Before Linux 5.8 it sends everything regardless. */
export function encodeScan(writer: MessageWriter, scan: Scan): void {
  const port = only(scan.destinations.keys());
  // Some kernels have the comparison of IPv6 addresses backwards, and would send all flows but the wanted ones.
  const address = scan.family === "IPv4" ? only([...scan.destinations.values()].flatMap((set) => [...set])) : undefined;
  writer.begin(SUBSYSTEM | Command.get, RequestFlag.dump);
  writer.headerBytes(FAMILY_NUMBERS[scan.family]);
  putTuple(writer, scan, undefined, { address, port });
  const filter = writer.openNest(Top.filter);
  const byPort = port === undefined ? 0 : Match.destinationPort;
  writer.u32(FILTER_ON_ORIGINAL, Match.protocol | byPort | (address === undefined ? 0 : Match.destinationAddress));
  writer.closeNest(filter);
  if (!scan.unanswered) return;
  // Understood from Linux 5.15.
  writer.bigEndian32(Top.status, 0);
  writer.bigEndian32(Top.statusMask, SEEN_REPLY);
}

function only<T>(values: Iterable<T>): T | undefined {
  const distinct = [...new Set(values)];
  return distinct.length === 1 ? distinct[0] : undefined;
}

/** Filters whether or not the kernel did, on the cheapest fields first. */
export function decodeFlows(message: Message, flows: Flow[], scan: Scan): void {
  const { family, protocol, destinations } = scan;
  if (message.u8(0) !== FAMILY_NUMBERS[family]) return;
  const fields = message.attributes(HEADER_SIZE);
  const answered = (fields.bigEndian32(Top.status) & SEEN_REPLY) !== 0;
  if (answered && scan.unanswered) return;
  const original = fields.nested(Top.original);
  const transport = original.nested(Tuple.transport);
  if (transport.u8(Transport.protocol) !== PROTOCOL_NUMBERS[protocol]) return;
  // A kernel that does not track SCTP records it without ports.
  if (!transport.has(Transport.destinationPort)) return;
  const port = transport.bigEndian16(Transport.destinationPort);
  const wanted = destinations.get(port);
  if (!wanted) return;
  const address = original.nested(Tuple.addresses).address(DESTINATION_ADDRESS[family], family);
  if (!wanted.has(address)) return;
  flows.push({
    protocol,
    source: sourceOf(original, family),
    destination: { address, port },
    replySource: sourceOf(fields.nested(Top.reply), family),
    answered,
    zone: zoneIn(fields, Top.zone) ?? zoneIn(original, Tuple.zone) ?? 0,
    id: fields.bigEndian32(Top.id),
  });
}

function sourceOf(tuple: Attributes, family: Family): RealId {
  return {
    address: tuple.nested(Tuple.addresses).address(SOURCE_ADDRESS[family], family),
    port: tuple.nested(Tuple.transport).bigEndian16(Transport.sourcePort),
  };
}

function zoneIn(fields: Attributes, type: number): number | undefined {
  return fields.has(type) ? fields.bigEndian16(type) : undefined;
}

/** Always names a whole tuple: a delete without one empties the table. */
export function encodeDelete(writer: MessageWriter, flow: Flow): void {
  const family = familyOf(flow.destination.address);
  writer.begin(SUBSYSTEM | Command.delete);
  writer.headerBytes(FAMILY_NUMBERS[family]);
  putTuple(writer, { family, protocol: flow.protocol }, flow.source, flow.destination);
  writer.bigEndian32(Top.id, flow.id);
  // A kernel built without zones refuses even zone 0.
  if (flow.zone !== 0) writer.bigEndian16(Top.zone, flow.zone);
}
