// The real back ends over a scripted kernel, which plays hosts that no lab provides.
import t from "tap";
import { requireLinux } from "../../src/kernel/channel.js";
import type { Flow } from "../../src/kernel/conntrack/interface.js";
import { NetlinkConntrack } from "../../src/kernel/conntrack/netlink.js";
import { openIpset } from "../../src/kernel/ipset/netlink.js";
import { openIpvs, type IpvsOptions } from "../../src/kernel/ipvs/netlink.js";
import { NetlinkLinks } from "../../src/kernel/links/netlink.js";
import { NetlinkRouting } from "../../src/kernel/routing/netlink.js";
import { ProcSysctl } from "../../src/kernel/sysctl/proc.js";
import type { IpvsWrite } from "../../src/model/writes.js";
import { Errno } from "../../src/netlink/errors.js";
import { VirtualClock } from "../../src/testing/clock.js";
import { virtual } from "../contract/case.js";
import { acknowledge, done, isDump, reply, ScriptedKernel, type Script } from "../netlink/scripted.js";
import { matchWholeLists } from "../support/lists.js";
import { dns, flow, pod, putFlow } from "./netlink-flow.js";

const IPVS_TYPE = 40;

/** Answers the lookup of IPVS and the reading of its timeouts. All else is acknowledged with `errno`. */
function ipvsKernel(errno = 0): Script {
  return (request) => {
    const isLookup = request.type !== IPVS_TYPE;
    if (!isLookup && (errno === Errno.EPERM || request.u8(0) !== 13)) return acknowledge(request, errno);
    const answer = reply(request, (writer) => {
      writer.headerBytes(1);
      if (isLookup) writer.u16(1, IPVS_TYPE);
    });
    return [answer, ...acknowledge(request)];
  };
}

/** By default it would run this machine's modprobe. */
const openScripted = (options: IpvsOptions) => openIpvs({ ...options, loadModule: async () => undefined });

const refusing = (errno: number): ScriptedKernel => new ScriptedKernel((request) => acknowledge(request, errno));

void t.test("IPVS that is built in needs no modprobe, and one that is a module is loaded", async (t) => {
  const kernel = new ScriptedKernel(ipvsKernel());
  let loads = 0;
  const loadModule = async (): Promise<void> => {
    loads++;
    kernel.script = ipvsKernel();
  };
  await openIpvs({ ...kernel, loadModule });
  t.equal(loads, 0);
  kernel.script = refusing(Errno.ENOENT).script;
  await openIpvs({ ...kernel, loadModule });
  t.equal(loads, 1);
});

void t.test("an unusable host gets one line saying what to do", async (t) => {
  const bare = refusing(Errno.ENOENT);
  const unsupported = (advice: string) => ({ code: "unsupported", message: new RegExp(`^.*${advice}.*$`) });
  await t.rejects(openScripted(bare), unsupported("modprobe ip_vs"));
  t.strictSame(
    bare.sockets.map((socket) => socket.closed),
    [true],
  );
  await t.rejects(openScripted(new ScriptedKernel(ipvsKernel(Errno.EPERM))), {
    code: "permission",
    message: /NET_ADMIN/,
  });
  await t.rejects(openIpset(refusing(Errno.EINVAL)), unsupported("modprobe ip_set"));
  const query = { family: "IPv4", protocol: "UDP", destinations: [{ address: "10.96.0.10", port: 53 }] } as const;
  const flows = new NetlinkConntrack(refusing(Errno.EINVAL)).listFlows(query);
  await t.rejects(flows[Symbol.asyncIterator]().next(), unsupported("modprobe nf_conntrack_netlink"));
  const [failure] = await new NetlinkLinks(refusing(Errno.EOPNOTSUPP)).apply([{ kind: "create-device", device: "d" }]);
  t.match(failure?.error, unsupported("modprobe dummy"));
  t.throws(() => requireLinux("darwin"), unsupported("--backend fake"));
  t.equal(await (await openScripted(new ScriptedKernel(ipvsKernel(Errno.EAFNOSUPPORT)))).supportsIpv6(), false);
});

void t.test("a scheduler is used in the background until it has worked once", async (t) => {
  const kernel = new ScriptedKernel(ipvsKernel(Errno.ENOENT));
  const client = await openScripted(kernel);
  const add: IpvsWrite = { kind: "add-virtual", virtual: virtual("10.96.0.1", { scheduler: "mh" }) };
  kernel.sends.length = 0;
  matchWholeLists(t, await client.apply([add]), [{ error: { code: "unknown-scheduler", message: /"mh"/ } }]);
  kernel.script = ipvsKernel();
  await client.apply([add]);
  await client.apply([add]);
  t.strictSame(kernel.sends, ["background", "background", "foreground"]);
});

void t.test("a lookup that fails, or is never answered, is not taken for absence", async (t) => {
  t.equal(await new NetlinkLinks(refusing(Errno.ENODEV)).getLink("d"), undefined);
  await t.rejects(new NetlinkLinks(refusing(0)).getLink("d"), { code: "failed" });
  const unbind = { kind: "unbind-address", device: "d", address: "10.96.0.1", prefixLength: 32 } as const;
  matchWholeLists(t, await new NetlinkLinks(refusing(Errno.ENOMEM)).apply([unbind]), [
    { write: unbind, error: { code: "failed" } },
  ]);
});

void t.test("thousands of refusals come back in order, without holding up the event loop", async (t) => {
  const clock = new VirtualClock();
  const breaths = t.capture(clock, "yieldToEventLoop", clock.yieldToEventLoop);
  const client = await openScripted({ ...new ScriptedKernel(ipvsKernel(Errno.EEXIST)), clock });
  const ports = Array.from({ length: 2000 }, (_, index) => (index === 1000 ? -1 : index));
  const failures = await client.apply(
    ports.map((port) => ({ kind: "delete-virtual", virtual: virtual("10.96.0.1", { port }) })),
  );
  t.equal(failures.map(({ write }) => write.virtual.port).join(), ports.join());
  t.ok(breaths().length >= 4);
});

void t.test("without policy routing a table is empty, and no route strays into the main one", async (t) => {
  const kernel = new ScriptedKernel((request) => {
    if (!isDump(request)) t.fail("nothing may be written");
    return acknowledge(request, Errno.EAFNOSUPPORT);
  });
  const client = new NetlinkRouting(kernel);
  const route = { table: 5, address: "203.0.113.10" };
  t.strictSame(await client.readTable(5), { rules: [], localAddresses: [] });
  t.strictSame(await client.apply([{ kind: "delete-local-route", ...route }]), []);
  matchWholeLists(t, await client.apply([{ kind: "add-local-route", ...route }]), [{ error: { code: "unsupported" } }]);
});

void t.test("flows are filtered even if the kernel ignores the filter", async (t) => {
  const others = [
    { protocol: "TCP" },
    { destination: { ...dns, port: 54 } },
    { destination: { ...pod, port: 53 } },
  ] as const;
  const table = [flow, ...others.map((other) => ({ ...flow, ...other }))];
  const kernel = new ScriptedKernel((request) => [
    ...table.map((one) => reply(request, (writer) => putFlow(writer, one))),
    done(request),
  ]);
  const found: Flow[] = [];
  const query = { family: "IPv4", protocol: "UDP", destinations: [dns, { ...dns, port: 55 }] } as const;
  for await (const batch of new NetlinkConntrack(kernel).listFlows(query)) found.push(...batch);
  t.strictSame(found, [flow]);
});

void t.test("sysctls map to /proc/sys and /sys/module, and no name leads elsewhere", async (t) => {
  const root = t.testdir({
    proc: { sys: { net: { "bridge-nf": "10\n" } } },
    sys: { module: { nf_conntrack: { parameters: { hashsize: "65536\n" } } } },
  });
  const sysctl = new ProcSysctl(root);
  await sysctl.write("net.bridge-nf", "1");
  t.equal(await sysctl.read("net.bridge-nf"), "1");
  t.equal(await sysctl.read("module.nf_conntrack.hashsize"), "65536");
  await t.rejects(sysctl.write("net.absent", "1"), { code: "not-found" });
  t.equal(await sysctl.read("net.absent"), undefined);
  await t.rejects(sysctl.read("net/../../x.y"), { code: "invalid" });
});

void t.test("addresses are listed by family, and only once on a kernel without IPv6", async (t) => {
  const [GET_ADDRESS, AF_INET, AF_INET6] = [22, 2, 10];
  const familiesAsked: number[] = [];
  const kernel = new ScriptedKernel((request) => {
    const isAddress = request.type === GET_ADDRESS;
    if (isAddress) familiesAsked.push(request.u8(0));
    const entry = reply(request, (writer) => {
      writer.headerBytes(AF_INET, 24);
      for (const word of isAddress ? [7] : [7, 0, 0]) writer.headerU32(word);
      if (isAddress) writer.address(2, "192.0.2.10");
      else writer.string(3, "eth0");
    });
    return [entry, done(request)];
  });
  const listed = await new NetlinkLinks(kernel).listAddresses();
  t.strictSame(listed, [{ device: "eth0", address: "192.0.2.10", prefixLength: 24 }]);
  t.strictSame(familiesAsked, [AF_INET, AF_INET6]);
});
