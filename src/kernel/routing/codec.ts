// Routes and policy rules over rtnetlink: linux/rtnetlink.h and linux/fib_rules.h. Their headers have one layout.
import { familyOf, hostPrefixLength, type Address, type Family } from "../../model/address.js";
import { LOCAL_TABLE, type MarkRule, type NextHop } from "../../model/network.js";
import type { RoutingWrite } from "../../model/writes.js";
import { malformed } from "../../netlink/errors.js";
import type { Attributes, Message } from "../../netlink/reader.js";
import { align, FAMILY_NUMBERS, familyNumbered, RequestFlag } from "../../netlink/wire.js";
import type { MessageWriter } from "../../netlink/writer.js";

const Type = {
  "add-local-route": 24,
  "delete-local-route": 25,
  getRoute: 26,
  "add-mark-rule": 32,
  "delete-mark-rule": 33,
  getRule: 34,
} as const;
export const ROUTE_HEADER_SIZE = 12;
const Header = { family: 0, destinationLength: 1, sourceLength: 2, tos: 3, table: 4, kind: 7, flags: 8 } as const;
const Route = { destination: 1, device: 4, gateway: 5, metric: 6, nextHops: 9, table: 15, via: 18 } as const;
export const NEXT_HOP_FIELDS = [Route.gateway, Route.nextHops, Route.via];
const Rule = { priority: 6, mark: 10, table: 15, mask: 16 } as const;
/** Input and output device, user, protocol, and source and destination port. */
const OTHER_SELECTORS = [3, 17, 20, 22, 23, 24];
const LOOK_UP_TABLE = 1;
const INVERTED = 0x2;
const UNICAST_ROUTE = 1;
const LOCAL_ROUTE = 2;
const HOST_SCOPE = 254;
/** The origin that `ip route add` records. */
const ORIGIN_BOOT = 3;
/** systemd-networkd sweeps away routes that it did not make, unless they have this origin. */
const ORIGIN_KERNEL = 2;
/** Tells our routes in the local table from all others, and lets one stand beside the route of a bound address. */
const OUR_METRIC = 18790;
const LOOPBACK_INDEX = 1;
const NEXT_HOP_HEADER_SIZE = 8;

export const MAIN_TABLE = 254;

export interface TableQuery {
  readonly family: Family;
  readonly table: number;
}

/** A route names no source: IPv6 refuses one that is tentative, and keeps one that the host has lost. */
export function encodeWrite(writer: MessageWriter, write: RoutingWrite): void {
  const adds = write.kind === "add-mark-rule" || write.kind === "add-local-route";
  writer.begin(Type[write.kind], adds ? RequestFlag.create | RequestFlag.exclusive : 0);
  if ("rule" in write) {
    writer.headerBytes(FAMILY_NUMBERS[write.rule.family]);
    writer.headerBytes(0, 0, 0, LOOK_UP_TABLE);
    writer.headerU32(0);
    writer.u32(Rule.priority, write.rule.priority);
    writer.u32(Rule.mark, write.rule.mark);
    writer.u32(Rule.mask, write.rule.mark);
    writer.u32(Rule.table, write.rule.table);
  } else {
    const family = familyOf(write.address);
    writer.headerBytes(FAMILY_NUMBERS[family], hostPrefixLength(family));
    const origin = write.table === LOCAL_TABLE ? ORIGIN_KERNEL : ORIGIN_BOOT;
    writer.headerBytes(0, adds ? origin : 0, HOST_SCOPE, LOCAL_ROUTE);
    writer.headerU32(0);
    writer.address(Route.destination, write.address);
    writer.u32(Route.device, LOOPBACK_INDEX);
    writer.u32(Route.table, write.table);
    if (write.table === LOCAL_TABLE) writer.u32(Route.metric, OUR_METRIC);
  }
}

export function encodeRouteQuery(writer: MessageWriter, address: Address): void {
  const family = familyOf(address);
  writer.begin(Type.getRoute);
  writer.headerBytes(FAMILY_NUMBERS[family], hostPrefixLength(family));
  writer.headerU32(0);
  writer.headerU32(0);
  writer.address(Route.destination, address);
}

export function isLocalRoute(message: Message): boolean {
  return message.u8(Header.kind) === LOCAL_ROUTE;
}

export type FoundRoute = { readonly gateway: Address | undefined; readonly deviceIndex: number } | "local" | "none";

export function decodeFoundRoute(message: Message): FoundRoute {
  if (message.u8(Header.kind) !== UNICAST_ROUTE) return isLocalRoute(message) ? "local" : "none";
  const fields = message.attributes(ROUTE_HEADER_SIZE);
  const [gateway] = gatewayIn(fields, familyNumbered(message.u8(Header.family)) ?? "IPv4");
  return { gateway, deviceIndex: fields.has(Route.device) ? fields.u32(Route.device) : 0 };
}

function beginDump(writer: MessageWriter, type: number, family: Family, kind = 0): void {
  writer.begin(type, RequestFlag.dump);
  writer.headerBytes(FAMILY_NUMBERS[family]);
  writer.headerBytes(0, 0, 0, kind);
  writer.headerU32(0);
}

export function encodeListRules(writer: MessageWriter, { family }: TableQuery): void {
  beginDump(writer, Type.getRule, family);
}

/** The filters spare us the route that each address of kube-ipvs0 has. Old kernels send all anyway. */
export function encodeListRoutes(writer: MessageWriter, { family, table }: TableQuery): void {
  beginDump(writer, Type.getRoute, family);
  writer.u32(Route.table, table);
  if (table === LOCAL_TABLE) writer.u32(Route.device, LOOPBACK_INDEX);
}

/** Of every table. Asking for unicast routes spares us the local ones, but on old kernels. */
export function encodeListNextHops(writer: MessageWriter, family: Family): void {
  beginDump(writer, Type.getRoute, family, UNICAST_ROUTE);
}

/** The attributes of a route or rule, if it is of that family and table. */
function fieldsIn(message: Message, { family, table }: TableQuery): Attributes | undefined {
  if (message.u8(Header.family) !== FAMILY_NUMBERS[family]) return undefined;
  const fields = message.attributes(ROUTE_HEADER_SIZE);
  return fields.has(Route.table) && fields.u32(Route.table) === table ? fields : undefined;
}

export function decodeMarkRules(message: Message, rules: MarkRule[], query: TableQuery): void {
  const fields = fieldsIn(message, query);
  if (!fields?.has(Rule.mark) || !fields.has(Rule.mask) || message.u8(Header.kind) !== LOOK_UP_TABLE) return;
  const mark = fields.u32(Rule.mark);
  const selectsMore =
    [Header.destinationLength, Header.sourceLength, Header.tos].some((offset) => message.u8(offset) !== 0) ||
    OTHER_SELECTORS.some((type) => fields.has(type));
  if (selectsMore || fields.u32(Rule.mask) !== mark || message.u32(Header.flags) & INVERTED) return;
  const priority = fields.has(Rule.priority) ? fields.u32(Rule.priority) : 0;
  rules.push({ family: query.family, priority, mark, table: query.table });
}

export function decodeLocalRoutes(message: Message, addresses: Address[], query: TableQuery): void {
  const isHost = message.u8(Header.destinationLength) === hostPrefixLength(query.family);
  const fields = isHost && isLocalRoute(message) ? fieldsIn(message, query) : undefined;
  if (!fields?.has(Route.device) || fields.u32(Route.device) !== LOOPBACK_INDEX) return;
  const isOurs = query.table !== LOCAL_TABLE || (fields.has(Route.metric) && fields.u32(Route.metric) === OUR_METRIC);
  if (isOurs) addresses.push(fields.address(Route.destination, query.family));
}

export function decodeNextHops(message: Message, nextHops: NextHop[], family: Family): void {
  if (message.u8(Header.family) !== FAMILY_NUMBERS[family] || message.u8(Header.kind) !== UNICAST_ROUTE) return;
  const fields = message.attributes(ROUTE_HEADER_SIZE);
  const isGateway = message.u8(Header.destinationLength) === 0 && message.u8(Header.table) === MAIN_TABLE;
  const add = (hop: Attributes): void => {
    for (const address of gatewayIn(hop, family)) nextHops.push({ address, isGateway });
  };
  add(fields);
  if (!fields.has(Route.nextHops)) return;
  const hops = fields.payload(Route.nextHops);
  for (let at = 0; at < hops.size; at += align(hops.u16(at))) {
    if (hops.u16(at) < NEXT_HOP_HEADER_SIZE) throw malformed("a next hop has an impossible length");
    add(hops.slice(at, hops.u16(at)).attributes(NEXT_HOP_HEADER_SIZE));
  }
}

function gatewayIn(hop: Attributes, family: Family): Address[] {
  if (hop.has(Route.gateway)) return [hop.address(Route.gateway, family)];
  if (!hop.has(Route.via)) return [];
  // A next hop in the other family.
  const via = hop.payload(Route.via);
  const viaFamily = familyNumbered(via.u16(0));
  return viaFamily ? [via.address(2, viaFamily)] : [];
}
