import { BlockList, isIPv6 } from "node:net";
import fc from "fast-check";
import t from "tap";
import * as ip from "../../src/model/address.js";
import { parseVirtualKey } from "../../src/model/ipvs.js";

const seeded = { seed: 1, numRuns: 500 };

await t.test("one spelling for each address", async (t) => {
  const spellings = {
    "010.0.0.001": "10.0.0.1",
    "FD00:0:0:0:0:0:0:1": "fd00::1",
    "1:0:0:2:0:0:0:3": "1:0:0:2::3",
    "1:0:0:2:3:0:0:4": "1::2:3:0:0:4",
    "1:2:3:4:5:6:7::": "1:2:3:4:5:6:7:0",
    "::ffff:10.0.0.1": "10.0.0.1",
    "64:ff9b::10.0.0.1": "64:ff9b::a00:1",
    "::": "::",
  };
  for (const [text, canonical] of Object.entries(spellings)) t.equal(ip.parseAddress(text), canonical, text);
  for (const text of [
    "",
    "10.0.0",
    "10.0.0.256",
    "10.0.0.1\n",
    " 10.0.0.1",
    "1::2::3",
    ":::",
    "fe80::1%eth0",
    "12345::",
    "::1.2.3",
  ]) {
    t.equal(ip.parseAddress(text), undefined, JSON.stringify(text));
  }
});

await t.test("networks lose their host bits", async (t) => {
  t.strictSame(["10.1.2.3/20", "fd00:ffff::1/17", "1.2.3.4/0", "::ffff:10.1.2.3/104"].map(ip.parseCidr), [
    "10.1.0.0/20",
    "fd00:8000::/17",
    "0.0.0.0/0",
    "10.0.0.0/8",
  ]);
  for (const text of ["10.0.0.0", "10.0.0.0/33", "::/129", "10.0.0.0/-1", "/8"])
    t.equal(ip.parseCidr(text), undefined, text);
});

await t.test("addresses survive the wire, and containment agrees with Node's", async (t) => {
  const property = fc.property(
    fc.boolean(),
    fc.uint8Array({ minLength: 16, maxLength: 16 }),
    fc.nat(127),
    fc.nat(128),
    (six, bytes, flip, size) => {
      const [family, bits] = six ? (["IPv6", 128] as const) : (["IPv4", 32] as const);
      bytes[0]! |= 0x21;
      const address = ip.readAddress(family, bytes, 0);
      const written = new Uint8Array(16);
      ip.writeAddress(address, written, 0);
      bytes[(flip % bits) >> 3]! ^= 0x80 >> (flip % 8);
      const neighbour = ip.readAddress(family, bytes, 0);
      const list = new BlockList();
      list.addSubnet(address, size % (bits + 1), six ? "ipv6" : "ipv4");
      return (
        ip.readAddress(family, written, 0) === address &&
        ip.parseAddress(address) === address &&
        ip.cidrContains(ip.networkOf(address, size % (bits + 1)), neighbour) ===
          list.check(neighbour, six ? "ipv6" : "ipv4")
      );
    },
  );
  t.doesNotThrow(() => fc.assert(property, seeded));
});

await t.test("an address is in any of some ranges just if one of them contains it", async (t) => {
  const address = fc.constantFrom("10.0.0.1", "10.0.1.1", "10.128.0.1", "0.0.0.0", "a00:1::", "fd00::1", "fd00:1::1");
  const range = fc
    .tuple(address, fc.nat(128))
    .map(([each, length]) => ip.networkOf(each, length % (ip.hostPrefixLength(ip.familyOf(each)) + 1)));
  const property = fc.property(fc.array(range, { maxLength: 3 }), fc.array(address), (ranges, addresses) =>
    addresses.every((each) => ip.isInAny(ranges, each) === ranges.some((cidr) => ip.cidrContains(cidr, each))),
  );
  t.doesNotThrow(() => fc.assert(property, seeded));
});

await t.test("any text is either refused or read to a fixed point", async (t) => {
  const texts = fc.string({ unit: fc.constantFrom(..."0019afF:::.../[] ", "TCP ", "::", "1.2.3.4"), maxLength: 16 });
  const property = fc.property(texts, (text) => {
    const [address, cidr] = [ip.parseAddress(text), ip.parseCidr(text)];
    parseVirtualKey(text);
    if (isIPv6(text) && address === undefined) return false;
    return (
      (address === undefined || ip.parseAddress(address) === address) &&
      (cidr === undefined || ip.parseCidr(cidr) === cidr)
    );
  });
  t.doesNotThrow(() => fc.assert(property, { ...seeded, numRuns: 5000 }));
});
