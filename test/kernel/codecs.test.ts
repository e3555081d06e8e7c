import fc from "fast-check";
import t from "tap";
import { decodeFlows, encodeDelete } from "../../src/kernel/conntrack/codec.js";
import * as ipset from "../../src/kernel/ipset/codec.js";
import * as ipvs from "../../src/kernel/ipvs/codec.js";
import * as links from "../../src/kernel/links/codec.js";
import * as routing from "../../src/kernel/routing/codec.js";
import { familyOf, hostPrefixLength, readAddress, type Family } from "../../src/model/address.js";
import { PROTOCOLS, SCHEDULERS } from "../../src/model/ipvs.js";
import { Errno, NetlinkError } from "../../src/netlink/errors.js";
import { refusalIn, type Message } from "../../src/netlink/reader.js";
import type { MessageWriter } from "../../src/netlink/writer.js";
import { virtual } from "../contract/case.js";
import { acknowledge, encoded, messagesIn, reply } from "../netlink/scripted.js";
import { dns, flow, pod, putFlow } from "./netlink-flow.js";

const SEEDED = { seed: 1, numRuns: 200 };
const family = fc.constantFrom<Family>("IPv4", "IPv6");
const addressIn = (of: Family) =>
  fc.uint8Array({ minLength: 16, maxLength: 16 }).map((bytes) => readAddress(of, bytes, 0));
const address = family.chain(addressIn);
const port = fc.nat(65535);
const u32 = fc.integer({ min: 1, max: 2 ** 32 - 1 });
const encoder = new ipvs.IpvsEncoder(40);

function echo(encode: (writer: MessageWriter) => void): Message {
  return messagesIn(encoded(encode))[0] as Message;
}

function collect<T, Q>(decode: (message: Message, into: T[], query: Q) => void, message: Message, query?: Q): T[] {
  const entries: T[] = [];
  decode(message, entries, query as Q);
  return entries;
}

void t.test("what is encoded decodes to the same", async (t) => {
  const holds = <T>(title: string, values: fc.Arbitrary<T>, roundTrip: (value: T) => unknown): void => {
    const samples = fc.sample(values, SEEDED);
    t.equal(JSON.stringify(samples.map(roundTrip)), JSON.stringify(samples), title);
  };
  const server = fc.record({
    protocol: fc.constantFrom(...PROTOCOLS),
    address,
    port,
    scheduler: fc.constantFrom(...SCHEDULERS),
    flags: fc.nat(15).map((bits) => bits << 2),
    persistenceSeconds: fc.nat(86400),
  });
  holds("virtual servers", server, (one) =>
    ipvs.decodeVirtual(echo((writer) => encoder.write(writer, { kind: "add-virtual", virtual: one }))),
  );
  holds("timeouts", fc.record({ tcp: u32, tcpFin: u32, udp: u32 }), (timeouts) =>
    ipvs.decodeTimeouts(echo((writer) => encoder.setTimeouts(writer, timeouts))),
  );
  const header = fc.record({
    name: fc.string({ unit: "grapheme", maxLength: 7 }).filter((name) => !name.includes("\0")),
    type: fc.constant("hash:ip" as const),
    family,
    maxElements: u32,
  });
  holds(
    "sets",
    header,
    (spec) =>
      collect(
        ipset.decodeSets,
        echo((writer) => ipset.encodeWrite(writer, { kind: "create-set", spec }, 0)),
      )[0],
  );
  const member = family.chain((of) =>
    fc
      .tuple(
        addressIn(of),
        fc.constantFrom("tcp", "udp", "sctp", "47"),
        port,
        addressIn(of),
        fc.integer({ min: 1, max: hostPrefixLength(of) - 1 }),
      )
      .chain(([ip, protocol, number, ip2, length]) => {
        const pair = `${ip},${protocol}:${number}`;
        return fc.constantFrom(`${number}`, ip, pair, `${pair},${ip2}`, `${pair},${ip2}/${length}`);
      }),
  );
  holds("members", member, (text) => {
    const request = echo((writer) => ipset.encodeWrite(writer, { kind: "add-member", set: "A", member: text }, 0));
    return ipset.readMember(request.attributes(4).nested(7));
  });
  holds("addresses", fc.record({ index: u32, address, prefixLength: fc.nat(32) }), ({ index, ...rest }) => {
    const request = echo((writer) =>
      links.encodeWrite(writer, { kind: "unbind-address", device: "d", ...rest }, index),
    );
    return collect<links.IndexedAddress, undefined>(
      (message, found) => links.decodeAddresses(message, found, { family: familyOf(rest.address) }),
      request,
    )[0];
  });
  holds(
    "rules",
    fc.record({ family, priority: u32, mark: u32, table: u32 }),
    (rule) =>
      collect(
        routing.decodeMarkRules,
        echo((writer) => routing.encodeWrite(writer, { kind: "add-mark-rule", rule })),
        rule,
      )[0],
  );
  holds("routes", address, (one) => {
    const request = echo((writer) => routing.encodeWrite(writer, { kind: "add-local-route", table: 5, address: one }));
    return collect(routing.decodeLocalRoutes, request, { family: familyOf(one), table: 5 })[0];
  });
});

void t.test("a damaged reply gives a typed error, never a crash or a hang", async (t) => {
  const listed = (type: number, body: (writer: MessageWriter) => void): Buffer =>
    reply({ sequence: 1, flags: 0 }, body, 0, type);
  const nest = (writer: MessageWriter, type: number, fill: () => void): void => {
    const mark = writer.openNest(type);
    fill();
    writer.closeNest(mark);
  };
  const web = virtual("10.96.0.1");
  const query = { family: "IPv4", table: 254 } as const;
  const seeds = [
    ...acknowledge({ sequence: 1, flags: 0 }, Errno.EINVAL, "why"),
    encoded((writer) => encoder.write(writer, { kind: "add-virtual", virtual: web })),
    encoded((writer) => encoder.write(writer, { kind: "add-real", virtual: web, real: { ...pod, weight: 1 } })),
    encoded((writer) => ipset.encodeWrite(writer, { kind: "create-set", spec: { name: "A", type: "hash:ip" } }, 0)),
    encoded((writer) => links.encodeWrite(writer, { kind: "create-device", device: "d" }, 0)),
    encoded((writer) => links.encodeWrite(writer, { kind: "bind-address", device: "d", address: "::5" }, 2)),
    encoded((writer) => routing.encodeWrite(writer, { kind: "add-local-route", table: 254, address: dns.address })),
    encoded((writer) =>
      routing.encodeWrite(writer, { kind: "add-mark-rule", rule: { ...query, priority: 1, mark: 1 } }),
    ),
    encoded((writer) => encodeDelete(writer, flow)),
    listed(256, (writer) => putFlow(writer, flow)),
    // A set's member, and a default route with one next hop in a list.
    listed(1543, (writer) => {
      writer.headerBytes(2);
      nest(writer, 8, () => nest(writer, 7, () => nest(writer, 1, () => writer.address(1, dns.address))));
    }),
    listed(24, (writer) => {
      writer.headerBytes(2);
      for (const word of [0, 0]) writer.headerU32(word);
      writer.u32(15, 254);
      nest(writer, 9, () =>
        nest(writer, 0, () => {
          writer.headerU32(2);
          writer.address(5, dns.address);
        }),
      );
    }),
  ];
  const scan = { family: "IPv4", protocol: "UDP", destinations: new Map([[53, new Set([dns.address])]]) } as const;
  const decoders: ((message: Message) => unknown)[] = [
    refusalIn,
    ipvs.decodeFamilyId,
    ipvs.decodeVirtual,
    ipvs.decodeCounters,
    ipvs.decodeTimeouts,
    (message) => ipvs.decodeReal(message, "IPv6"),
    ipset.decodeLowestRevision,
    links.decodeLink,
    ...[ipset.decodeSets, ipset.decodeMembers].map((decode) => (message: Message) => decode(message, [])),
    ...[routing.decodeMarkRules, routing.decodeLocalRoutes].map(
      (decode) => (message: Message) => decode(message, [], query),
    ),
    (message) => links.decodeAddresses(message, [], query),
    (message) => routing.decodeNextHops(message, [], query.family),
    (message) => decodeFlows(message, [], scan),
  ];
  let refused = 0;
  const tolerate = (action: () => unknown): void => {
    try {
      action();
    } catch (error) {
      if (!(error instanceof NetlinkError && error.fault === "malformed")) throw error;
      refused++;
    }
  };
  const damage = fc.array(fc.tuple(fc.nat(255), fc.oneof(fc.nat(20), fc.nat(255))), { maxLength: 4 });
  const property = fc.property(fc.constantFrom(...seeds), damage, (seed, edits) => {
    const bytes = Buffer.from(seed);
    for (const [at, value] of edits) bytes[at % bytes.length] = value;
    // Memory of its own, so that a read past the end throws.
    const datagram = Buffer.from(Uint8Array.from(bytes).buffer);
    tolerate(() =>
      messagesIn(datagram).forEach((message) => decoders.forEach((decode) => tolerate(() => decode(message)))),
    );
  });
  fc.assert(property, { seed: 1, numRuns: 1500 });
  t.ok(refused > 0);
});
