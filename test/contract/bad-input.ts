// Input that no compiler has seen. A sample is a good write, and the values that each of its fields must not have.
import fc from "fast-check";
import type { KernelError } from "../../src/kernel/errors.js";
import { FakeKernel } from "../../src/kernel/fake.js";
import type { Kernel } from "../../src/kernel/kernel.js";
import { SET_TYPES } from "../../src/model/ipset.js";
import { serverKey } from "../../src/model/ipvs.js";
import { FWMARK_TABLE as table, SERVICE_DEVICE as device } from "../../src/model/network.js";
import { given, virtual, type Cases } from "./case.js";
import { listFlows } from "./network.js";

type Facility = "ipvs" | "ipset" | "links" | "routing" | "iptables";
type Sample = readonly [Facility, good: object, bad: Record<string, readonly unknown[]>];

const NOT_TEXT = [undefined, null, 7, {}, ["TCP"], Symbol("s")];
const NOT_NUMBERS = [undefined, null, "80", NaN, Infinity, -1, 33.3, 80n, true, 2 ** 32 + 80];
const ADDRESSES = [
  ...[
    "192.0.2.300",
    "192.0.2.1/32",
    "192.0.2",
    "192.0.2.1.1",
    "192.0.2.010",
    "192.0.2.1:80",
    " 192.0.2.1",
    "192.0.2.1\n",
  ],
  ...["", "localhost", "0x7f.0.0.1", "3221225985", "fd00::1::2", "fd00::g", "[fd00::1]", "fe80::1%lo", "fd00::12345"],
  ...NOT_TEXT,
];
const PORTS = [...NOT_NUMBERS, 65536];
const NAMES = [...NOT_TEXT, "N".repeat(32), "é".repeat(16), "A\0B"];
const FAMILY_NAMES = [null, "ipv4", "inet", 4];

const web = virtual("10.96.0.20");
const marked = { fwmark: 7, family: "IPv4", scheduler: "rr", flags: 0, persistenceSeconds: 0 } as const;
const pod = { address: "10.244.1.5", port: 8080, weight: 1 };
const ID = { "virtual.address": ADDRESSES, "virtual.port": PORTS, "virtual.protocol": [...NOT_TEXT, "tcp", "ICMP"] };
const SETTINGS = {
  "virtual.scheduler": [...NOT_TEXT, "rr\0", "sixteen-letters0"],
  "virtual.flags": [...NOT_NUMBERS, 1, 2, 0x40],
  "virtual.persistenceSeconds": [...NOT_NUMBERS, 2 ** 31],
};
const REAL_ID = { real: [undefined, null, "10.244.1.5:8080"], "real.address": ADDRESSES, "real.port": PORTS };
const REAL = {
  ...REAL_ID,
  "real.weight": [...NOT_NUMBERS, 2 ** 31],
  "real.forwarding": [null, "dr", "NAT", "local", 3],
};
const MEMBERS = [...ADDRESSES, "10.0.0.0/24", "10.0.0.1-10.0.0.9", "10.0.0.1,tcp:80", "fd00::1", "80", "0.0.0.0"];
const DEVICES = [...NAMES, "", "..", "a b", "a/b", "a:b", "a%d", "sixteen-letters0"];
const rule = { family: "IPv4", priority: 100, mark: 0x8000, table };
const chain = { family: "IPv4", table: "filter", chain: "CONTRACT-BAD" };

export const SAMPLES: readonly Sample[] = [
  [
    "ipvs",
    { kind: "add-virtual", virtual: web },
    { virtual: [undefined, null, "TCP 10.96.0.20:80"], ...ID, ...SETTINGS },
  ],
  ["ipvs", { kind: "update-virtual", virtual: web }, { ...ID, ...SETTINGS }],
  ["ipvs", { kind: "add-real", virtual: web, real: pod }, { ...ID, ...REAL }],
  ["ipvs", { kind: "update-real", virtual: web, real: pod }, REAL],
  ["ipvs", { kind: "delete-real", virtual: web, real: pod }, REAL_ID],
  ["ipvs", { kind: "delete-virtual", virtual: web }, ID],
  [
    "ipvs",
    { kind: "add-virtual", virtual: marked },
    {
      "virtual.fwmark": [0, ...NOT_NUMBERS.slice(1)],
      "virtual.family": FAMILY_NAMES,
      "virtual.address": ["10.96.0.1"],
    },
  ],
  [
    "ipset",
    { kind: "create-set", spec: { name: "A", type: "hash:ip", family: "IPv4" } },
    {
      "spec.name": [...NAMES, ""],
      "spec.family": FAMILY_NAMES,
      "spec.maxElements": [0, ...NOT_NUMBERS.slice(1)],
      "spec.type": NOT_TEXT,
    },
  ],
  ["ipset", { kind: "add-member", set: "A", member: "10.0.0.1" }, { set: NAMES, member: MEMBERS }],
  ["ipset", { kind: "swap-sets", set: "A", other: "A" }, { set: NAMES, other: NAMES }],
  ["ipset", { kind: "delete-member", set: "A", member: "10.0.0.1" }, { set: NAMES, member: MEMBERS }],
  // A request that names no set destroys them all.
  ["ipset", { kind: "destroy-set", set: "A" }, { set: NAMES }],
  ["links", { kind: "create-device", device }, { device: DEVICES }],
  [
    "links",
    { kind: "bind-address", device, address: "10.96.0.1" },
    { address: [...ADDRESSES, "0.0.0.0"], neverSource: ["no", 1] },
  ],
  [
    "links",
    { kind: "unbind-address", device, address: "10.96.0.1", prefixLength: 32 },
    { address: ADDRESSES, prefixLength: [...NOT_NUMBERS, 33, 288] },
  ],
  ["links", { kind: "delete-device", device }, { device: DEVICES }],
  [
    "routing",
    { kind: "add-local-route", table, address: "203.0.113.1" },
    { address: ADDRESSES, table: [0, ...NOT_NUMBERS] },
  ],
  ["routing", { kind: "delete-local-route", table, address: "203.0.113.1" }, { address: ADDRESSES }],
  [
    "routing",
    { kind: "add-mark-rule", rule },
    { "rule.family": FAMILY_NAMES, "rule.mark": [0, ...NOT_NUMBERS], "rule.priority": NOT_NUMBERS, "rule.table": [0] },
  ],
  [
    "iptables",
    { kind: "set-chain", ...chain, rules: ["-j RETURN"] },
    {
      family: FAMILY_NAMES,
      table: [...NOT_TEXT, "NAT", "filter\n-F"],
      chain: [...NAMES, "", "-F", "A B"],
      rules: [undefined, "-j DROP"],
    },
  ],
  ["iptables", { kind: "delete-rule", ...chain, rule: "-j RETURN" }, { rule: [...NOT_TEXT, "-j RETURN\n-F"] }],
  ["iptables", { kind: "delete-chain", ...chain }, {}],
];

/** Each bad write that a sample gives, with the field that its error must name. */
export function badWrites([, good, bad]: Sample): { field: string; write: unknown }[] {
  const changed = (path: string, value: unknown): object => {
    const [outer = "", inner] = path.split(".");
    return { ...good, [outer]: inner ? { ...(good as Record<string, object>)[outer], [inner]: value } : value };
  };
  const fields = Object.entries({ ...bad, kind: [undefined, "add", "toString"] });
  return [
    ...fields.flatMap(([field, values]) => values.map((value) => ({ field, write: changed(field, value) }))),
    ...[undefined, null, "add"].map((write) => ({ field: "write", write })),
  ];
}

/** The error of each write, if it had one. iptables gets one at a time, since it refuses a batch whole. */
export async function errorsOf(
  kernel: Pick<Kernel, Facility>,
  facility: Facility,
  writes: readonly unknown[],
): Promise<(KernelError | undefined)[]> {
  if (facility === "iptables")
    return Promise.all(writes.map((write) => errorOf(kernel.iptables.apply([write as never]))));
  const failures: { write: unknown; error: KernelError }[] = await kernel[facility].apply(writes as never[]);
  // By position, which also proves that failures come in order and hold the caller's own objects.
  return writes.map((write) =>
    failures.length > 0 && failures[0]?.write === write ? failures.shift()?.error : undefined,
  );
}

export const errorOf = (call: Promise<unknown>): Promise<KernelError | undefined> =>
  call.then(
    () => undefined,
    (error: KernelError) => error,
  );

/** Calls that are no batch of writes. Each must reject, and none may throw before it returns. */
export function badCalls(kernel: Omit<Kernel, "monitor" | "tcp" | "families" | "close">): Promise<unknown>[] {
  const { ipvs, ipset, links, routing, conntrack, sysctl, iptables } = kernel;
  const each = (values: readonly unknown[], call: (value: never) => Promise<unknown>) => (values as never[]).map(call);
  const end = { address: "10.96.0.1", port: 53 };
  const query = { family: "IPv4", protocol: "UDP", destinations: [end] } as const;
  const flow = {
    protocol: "UDP",
    source: end,
    destination: end,
    replySource: end,
    answered: true,
    zone: 0,
    id: 1,
  } as const;
  const notLists = [undefined, null, web, "TCP 10.96.0.20:80"];
  const idLists = [...notLists, [undefined], ...ADDRESSES.map((address) => [web, { ...web, address }])];
  return [
    ...[ipvs, ipset, links, routing, iptables].flatMap((facility) => each(notLists, (list) => facility.apply(list))),
    ...(["getVirtuals", "getCounters", "listReals", "listRealCounters"] as const).flatMap((read) =>
      each(idLists, (ids) => ipvs[read](ids)),
    ),
    ...each(NOT_NUMBERS, (tcp) => ipvs.setTimeouts({ tcp, tcpFin: 0, udp: 0 })),
    ...each(NAMES, (name) => ipset.listMembers(name)),
    ...each(DEVICES, (name) => links.getLink(name)),
    ...each([0, ...NOT_NUMBERS], (number) => routing.readTable(number)),
    ...each([...NOT_TEXT, "security", "-M"], (name) => iptables.readTable("IPv4", name)),
    ...each(FAMILY_NAMES, (family) => iptables.readTable(family, "nat")),
    ...each(ADDRESSES, (address) => listFlows(kernel, { ...query, destinations: [{ address, port: 53 }] })),
    ...each(FAMILY_NAMES, (family) => listFlows(kernel, { ...query, family })),
    ...each([...ADDRESSES, "fd00::1"], (address) =>
      conntrack.deleteFlows([{ ...flow, source: { address, port: 53 } }]),
    ),
    ...each([...NOT_TEXT, "", "net/ipv4/ip_forward", "net..ip_forward"], (name) => sysctl.read(name)),
    ...each([...NOT_TEXT, ""], (value) => sysctl.write("net.ipv4.nonesuch", value)),
  ];
}

async function contents({ ipvs, ipset, links, routing }: Kernel): Promise<string[]> {
  const servers = [...(await ipvs.listVirtuals()), ...(await ipvs.listFwmarkServers())];
  const reals = await ipvs.listReals(servers);
  const lines = servers.flatMap((server, at) => [
    JSON.stringify(server),
    ...reals[at]!.map((real) => `${serverKey(server)} ${JSON.stringify(real)}`),
  ]);
  for (const header of await ipset.listSets())
    lines.push(
      JSON.stringify(header),
      ...(await ipset.listMembers(header.name)).map((member) => `${header.name} ${member}`),
    );
  for (const entry of await links.listAddresses()) if (entry.device === device) lines.push(JSON.stringify(entry));
  const { rules, localAddresses } = await routing.readTable(table);
  return [...lines, ...rules.map((each) => JSON.stringify(each)), ...localAddresses].sort();
}

/** Mostly one of the good texts. Otherwise one with a slip of the finger, which may still be good. */
function typed(...good: string[]): fc.Arbitrary<string> {
  const slip = fc
    .tuple(fc.constantFrom(...good), fc.nat(), fc.constantFrom(..."0039aF.:/, ", ""), fc.nat(1))
    .map(
      ([text, at, key, replaced]) => text.slice(0, at % text.length) + key + text.slice((at % text.length) + replaced),
    );
  return fc.oneof({ arbitrary: fc.constantFrom(...good), weight: 3 }, { arbitrary: slip, weight: 1 });
}

function mostly(good: readonly unknown[], bad: readonly unknown[]): fc.Arbitrary<unknown> {
  return fc.oneof(
    { arbitrary: fc.constantFrom(...good), weight: 15 },
    { arbitrary: fc.constantFrom(...bad), weight: 1 },
  );
}

const address = typed("10.96.0.20", "10.96.0.255", "fd00:96::20", "FD00:96:0::020", "fd00:96::0.0.0.32");
const anyAddress = fc.oneof(
  { arbitrary: address, weight: 8 },
  fc.constantFrom("0.0.0.0", "::", "224.0.0.1", "255.255.255.255", "ff02::1", "fe80::1", "::ffff:10.96.0.20"),
);
const port = mostly([80], [0, 65535, ...PORTS]);
const settings = {
  scheduler: mostly(["rr", "wlc"], ["", "none", "RR", 1]),
  flags: mostly([0, 8], [1, 4, 32, 64]),
  persistenceSeconds: mostly([0, 60], [2_678_400, 0.5]),
};
const plain = { noNullPrototype: true };
const network = typed("10.1.2.3", "10.1.2.3/32", "10.1.2.3/16", "0.0.0.0/1", "fd00::1", "FD00:0::1/128", "fd00::1/64");
const memberPort = typed("tcp:80", "6:80", "udp:0", "sctp:65535", "icmp:8/0", "icmpv6:128/0", "47:0", "udplite:9");
const SETS = SET_TYPES.flatMap((type) =>
  (["IPv4", "IPv6"] as const).map((family) => ({ name: `${type}-${family}`, type, family })),
);

const GENERATED: Record<Exclude<Facility, "iptables">, fc.Arbitrary<object>> = {
  ipvs: fc.record(
    {
      kind: fc.constantFrom(
        "add-virtual",
        "add-virtual",
        "update-virtual",
        "add-real",
        "add-real",
        "add-real",
        "update-real",
        "update-real",
        "delete-real",
      ),
      virtual: fc.oneof(
        fc.record({ protocol: mostly(["TCP"], ["UDP", "tcp"]), address: anyAddress, port, ...settings }, plain),
        fc.record(
          { fwmark: mostly([7], [0, 2 ** 32 - 1]), family: fc.constantFrom("IPv4", "IPv6"), ...settings },
          plain,
        ),
      ),
      real: fc.record(
        {
          address: anyAddress,
          port,
          weight: mostly([0, 1, 2 ** 31 - 1], NOT_NUMBERS),
          forwarding: mostly([undefined, undefined, "nat", "route", "tunnel"], ["local"]),
        },
        plain,
      ),
    },
    plain,
  ),
  ipset: fc.constantFrom(...SETS).chain(({ name, type }) => {
    const parts = { ip: fc.oneof(anyAddress, address, address, network), port: memberPort, net: network };
    const shaped = (of: string) =>
      of === "bitmap:port"
        ? typed("80", "0", "65535")
        : fc
            .tuple(
              ...of
                .slice(5)
                .split(",")
                .map((part) => parts[part as "ip"]),
            )
            .map((all) => all.join());
    const member = fc.oneof({ arbitrary: shaped(type), weight: 5 }, fc.constantFrom(...SET_TYPES).chain(shaped));
    return fc.record(
      { kind: mostly(["add-member"], ["delete-member"]), set: mostly([name], ["ABSENT"]), member },
      plain,
    );
  }),
  links: fc.record(
    {
      kind: fc.constantFrom("bind-address", "bind-address", "unbind-address"),
      device: mostly([device], ["absent0", ...DEVICES]),
      address,
      prefixLength: mostly([32, 128], [0, 129]),
    },
    plain,
  ),
  routing: fc.record(
    {
      kind: fc.constantFrom("add-local-route", "add-local-route", "delete-local-route"),
      table: mostly([table], NOT_NUMBERS),
      address,
    },
    plain,
  ),
};

export const badInputCases: Cases = {
  async "a bad value in any field is refused by name, and changes nothing"(t, kernel) {
    for (const sample of SAMPLES) {
      const [facility, good] = sample;
      const [bad, before] = [badWrites(sample), await contents(kernel)];
      const errors = await errorsOf(
        kernel,
        facility,
        bad.map(({ write }) => write),
      );
      const missed = bad.filter(
        ({ field }, at) => errors[at]?.code !== "invalid" || !errors[at].message.includes(`: ${field}: expected `),
      );
      t.strictSame({ missed, after: await contents(kernel) }, { missed: [], after: before }, JSON.stringify(good));
      t.strictSame(await errorsOf(kernel, facility, [good]), [undefined], "the sample itself is good");
    }
  },

  async "a bad argument to any other call is refused"(t, kernel) {
    const errors = await Promise.all(badCalls(kernel).map(errorOf));
    t.strictSame(new Set(errors.map((error) => `${error?.name} ${error?.code}`)), new Set(["KernelError invalid"]));
  },

  async "generated writes, good and bad, have the same outcomes and effects as on a fake"(t, kernel) {
    const fake = new FakeKernel();
    for (const each of [kernel, fake as Kernel]) {
      await given(each.links, [{ kind: "create-device", device }]);
      await given(
        each.ipset,
        SETS.map((spec) => ({ kind: "create-set", spec })),
      );
    }
    // What the kernel itself refuses, it words in its own way.
    const outcome = (error: KernelError | undefined): string =>
      error?.message.includes(": expected ") ? error.message : (error?.code ?? "ok");
    for (const facility of ["ipvs", "ipset", "links", "routing"] as const) {
      const writes = fc.sample(GENERATED[facility], { seed: 1, numRuns: facility.startsWith("ip") ? 1500 : 200 });
      const found = (await errorsOf(kernel, facility, writes)).map(outcome);
      const wanted = (await errorsOf(fake, facility, writes)).map(outcome);
      const differing = writes.flatMap((write, at) =>
        found[at] === wanted[at] ? [] : { write, found: found[at], wanted: wanted[at] },
      );
      t.strictSame(differing.slice(0, 10), [], facility);
      const share = found.filter((each) => each === "ok").length / found.length;
      t.ok(share > 0.1 && share < 0.9, `${Math.round(share * 100)}% are taken`);
    }
    t.strictSame(await contents(kernel), await contents(fake));
  },
};
