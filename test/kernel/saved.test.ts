import { cpSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import t from "tap";
import { FakeKernel } from "../../src/kernel/fake.js";
import { formatIpsetSave, parseIpsetSave } from "../../src/kernel/ipset/text.js";
import { parseIptablesSave } from "../../src/kernel/iptables/text.js";
import { formatIpvsadmSave, parseIpvsadmSave } from "../../src/kernel/ipvs/text.js";
import { parseIpAddress } from "../../src/kernel/links/text.js";
import { captureNode } from "../../src/kernel/saved/capture.js";
import { mergeConnections, parseRouting, parseSummary, parseSysctls } from "../../src/kernel/saved/extras.js";
import { formatSavedNode, readSavedNode } from "../../src/kernel/saved/files.js";
import type { NodeState } from "../../src/kernel/saved/state.js";
import { VirtualFlag } from "../../src/model/ipvs.js";
import { FWMARK_TABLE } from "../../src/model/network.js";
import { InputError } from "../../src/support/errors.js";

const GOLDEN = fileURLToPath(new URL("../../../test/fixtures/golden", import.meta.url));
const golden = (name: string): string => readFileSync(join(GOLDEN, name), "utf8");
const capture = async (directory: string): Promise<NodeState> => captureNode(await readSavedNode(directory), []);

function filesOf(state: NodeState): Record<string, string> {
  const files = Object.entries(formatSavedNode(state));
  return Object.fromEntries(files.flatMap(([name, text]) => (text === undefined ? [] : [[name, text]])));
}

t.test("a real capture is read, and what it lacks is unknown", async (t) => {
  const node = await readSavedNode(GOLDEN);
  t.same(await node.ipvs.listReals([{ protocol: "TCP", address: "192.0.2.10", port: 30080 }]), [
    [{ address: "10.244.1.30", port: 8080, weight: 1, forwarding: "nat" }],
  ]);
  t.same(await node.ipset.listMembers("KUBE-EXTERNAL-IP"), ["198.18.1.25,tcp:25"]);
  t.same((await node.iptables.readTable("IPv4", "nat")).get("KUBE-MARK-MASQ"), ["-j MARK --set-xmark 0x4000/0x4000"]);
  t.same(await node.links.getLink("kube-ipvs0"), { name: "kube-ipvs0", index: 3 });
  t.same(node.knows, { routing: false, sysctls: false });
  await t.rejects(node.ipvs.getTimeouts(), { code: "unsupported" });
  await t.rejects(node.ipset.listMembers("absent"), { code: "not-found" });
});

t.test("the writers print what the real tools printed", async (t) => {
  const [ipvs, ipset] = [golden("ipvsadm-save.txt"), golden("ipset-save.txt")];
  t.equal(formatIpvsadmSave(parseIpvsadmSave(ipvs, "f").values()), ipvs);
  t.equal(formatIpsetSave(parseIpsetSave(ipset, "f").values()), ipset.replace(/ bucketsize.*/g, ""));
  const state = await capture(GOLDEN);
  t.strictSame(await capture(t.testdir(filesOf(state))), state);
});

t.test("a snapshot keeps counts, routing, sysctls, families and a device without addresses", async (t) => {
  const kernel = new FakeKernel({ families: ["IPv4"], gateways: ["192.0.2.1"] });
  const id = { protocol: "UDP", address: "10.96.0.1", port: 53 } as const;
  const virtual = { ...id, scheduler: "mh", flags: 0x3c, persistenceSeconds: 60 };
  kernel.applyNow([
    { kind: "create-device", device: "kube-ipvs0" },
    { kind: "add-virtual", virtual },
    { kind: "add-real", virtual, real: { address: "10.1.0.1", port: 53, weight: 0 } },
    { kind: "add-mark-rule", rule: { family: "IPv4", priority: 9, mark: 0x8000, table: FWMARK_TABLE } },
    { kind: "add-local-route", table: FWMARK_TABLE, address: "198.18.0.1" },
  ]);
  kernel.ipvs.setConnections(virtual, "10.1.0.1:53", 3, 4);
  const sysctls = ["net.ipv4.ip_forward"];
  const state = await captureNode(kernel, sysctls);
  t.strictSame(await captureNode(await readSavedNode(t.testdir(filesOf(state))), sysctls), state);
});

t.test("a table that could not be printed stays unknown through a snapshot", async (t) => {
  const files = filesOf(await capture(GOLDEN));
  const rules = `${golden("iptables-save.txt")}# Table \`raw' is incompatible, use 'nft' tool.\n`;
  const state = await capture(t.testdir({ ...files, "iptables-save.txt": rules }));
  const { iptables } = await readSavedNode(t.testdir(filesOf(state)));
  await t.rejects(iptables.readTable("IPv4", "raw"), { name: "KernelError", message: /incompatible/ });
  t.ok((await iptables.readTable("IPv4", "nat")).has("KUBE-SERVICES"));
});

t.test("other programs' entries are read or passed over", async (t) => {
  const virtuals = parseIpvsadmSave(
    `-A -f 7 -6 -s wlc
     -a -f 7 -6 -r [fd00::1]:0 -g -w 1
     -A -t 10.0.0.1:0 -s sh -b sh-fallback,sh-port -p 360 -M 255.255.255.0
     -a -t 10.0.0.1:0 -r 10.0.0.2:0 -i -w 5 --tun-type gue --tun-port 6080`,
    "f",
  );
  t.same([...virtuals.keys()], ["TCP 10.0.0.1:0"]);
  const entry = virtuals.get("TCP 10.0.0.1:0");
  t.has(entry?.virtual, { flags: VirtualFlag.fallback | VirtualFlag.port, persistenceSeconds: 360 });
  t.has(entry?.reals.get("10.0.0.2:0"), { forwarding: "tunnel", weight: 5 });

  const sets = parseIpsetSave(
    `create cali40all hash:net family inet hashsize 1024 maxelem 1048576
     add cali40all 10.244.0.0/16 nomatch
     create pings hash:ip,port family inet hashsize 64 maxelem 10 timeout 300 comment
     add pings 10.0.0.1,icmp:echo-request timeout 12 comment "two words"
     create all list:set size 8
     add all pings`,
    "f",
  );
  const members = [...sets.values()].flatMap((set) => set.members);
  t.same(members, ["10.244.0.0/16", "10.0.0.1,icmp:echo-request", "pings"]);

  t.same(parseIpAddress("9: tun0    inet 10.8.0.1 peer 10.8.0.2/32 scope global tun0", "f").addresses, [
    { device: "tun0", address: "10.8.0.1", prefixLength: 32 },
  ]);
});

t.test("files that passed through Windows read the same", async (t) => {
  const state = await capture(GOLDEN);
  for (const encoding of ["utf8", "utf16le"] as const) {
    const recode = (text: string): Buffer => Buffer.from(`\uFEFF${text.replaceAll("\n", "\r\n")}`, encoding);
    const files = Object.entries(filesOf(state)).map(([name, text]) => [name, recode(text)] as const);
    t.strictSame(await capture(t.testdir(Object.fromEntries(files))), state);
  }
});

t.test("a bad directory is refused by file and line", async (t) => {
  const directory = t.testdir();
  const cases: [file: string, text: string | undefined, message: RegExp][] = [
    ["ipset-save.txt", undefined, /ipset-save\.txt is missing.*`ipset save`/],
    ["ipset-save.txt", "create S hash:ip\nadd S fd00::1", /ipset-save\.txt:2: expected a member of IPv4 hash:ip/],
    ["ipvsadm-save.txt", "\n-A -t node-a:http -s rr", /ipvsadm-save\.txt:2: expected .*ipvsadm-save -n/],
    ["iptables-save.txt", "*nat\n:A - [0:0]\n", /iptables-save\.txt: the table \*nat is cut short/],
    ["ip-address.txt", "1: lo: <LOOPBACK,UP> mtu 65536", /ip-address\.txt:1: expected .*ip -o address/],
    ["ip-address.txt", "", /ip-address\.txt is empty; .*ip -o address/],
    ["snapshot.txt", "version 2", /snapshot\.txt:1: expected version 1/],
  ];
  for (const [file, text, message] of cases) {
    cpSync(GOLDEN, directory, { recursive: true });
    if (text === undefined) rmSync(join(directory, file));
    else writeFileSync(join(directory, file), text);
    await t.rejects(readSavedNode(directory), { name: "InputError", message });
  }
  rmSync(directory, { recursive: true });
  cpSync(GOLDEN, directory, { recursive: true });
  truncateSync(join(directory, "ipset-save.txt"), 257 * 2 ** 20);
  await t.rejects(readSavedNode(directory), { message: /ipset-save.txt: larger than the limit of 256 MiB/ });
  await t.rejects(readSavedNode(join(directory, "absent")), { message: /is not a directory/ });
});

t.test("damaged text is read or refused with an InputError that names its source", async (t) => {
  const parsers: [(text: string, source: string) => unknown, string][] = [
    [parseIpvsadmSave, golden("ipvsadm-save.txt")],
    [parseIpsetSave, golden("ipset-save.txt")],
    [parseIptablesSave, golden("iptables-save.txt")],
    [parseIpAddress, golden("ip-address.txt")],
    [parseRouting, "gateway ::1\nrule IPv4 priority 9 fwmark 0x8000 table 7\nlocal 10.0.0.1 table 7\n"],
    [parseSummary, "version 1\nfamilies IPv4\ntimeouts 900 120 300\ndevice kube-ipvs0 3\n"],
    [parseSysctls, "net.ipv4.ip_forward = 1\n"],
    [(text, source) => mergeConnections(text, source, new Map()), "TCP 10.0.0.1:80 10.0.0.2:80 1 2\n"],
  ];
  const token = fc.constantFrom("\n", " ", ":", ",", "/", "[", "-A", "__proto__", "9".repeat(400), " ".repeat(1e5));
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(30), fc.oneof(token, fc.string({ unit: "binary" }))));
  for (const [parse, sample] of parsers) {
    let refusals = 0;
    const property = fc.property(edits, (list) => {
      const text = list.reduce((old, [position, cut, insert]) => {
        const at = position % (old.length + 1);
        return old.slice(0, at) + insert + old.slice(at + cut);
      }, sample);
      try {
        parse(text, "source.txt");
      } catch (error) {
        if (!(error instanceof InputError && error.message.startsWith("source.txt:"))) throw error;
        refusals++;
      }
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
    t.ok(refusals > 0);
  }
});
