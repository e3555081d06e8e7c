import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { probeScheduler, setOomScore } from "../../src/daemon/host.js";
import { wantedSysctls } from "../../src/daemon/tunables.js";
import { tuneHost } from "../../src/daemon/tuner.js";
import { FakeKernel } from "../../src/kernel/fake.js";
import { NetlinkNftables } from "../../src/kernel/nftables/netlink.js";
import { Errno } from "../../src/netlink/errors.js";
import { silentLog } from "../../src/support/log.js";
import { cleanup, handback } from "../../src/teardown/run.js";
import { acknowledge, reply, ScriptedKernel } from "../netlink/scripted.js";
import { SETTINGS } from "../support/objects.js";
import { configOf, recordingLog } from "./support.js";

t.test("a host is tuned once", async (t) => {
  const kernel = new FakeKernel();
  const config = await configOf(
    "--ipvs-strict-arp",
    "--ipvs-tcp-timeout=2h",
    "--conntrack-min=40000000",
    "--conntrack-udp-timeout=90.9s",
  );
  await tuneHost(kernel, config, silentLog);
  t.has(Object.fromEntries(kernel.sysctl.values), {
    "net.ipv4.vs.conntrack": "1",
    "net.ipv4.vs.expire_nodest_conn": "1",
    "net.ipv4.vs.expire_quiescent_template": "1",
    "net.ipv4.vs.conn_reuse_mode": "1",
    "net.ipv4.ip_forward": "1",
    "net.ipv4.conf.all.arp_ignore": "1",
    "net.ipv4.conf.all.arp_announce": "2",
    "net.netfilter.nf_conntrack_max": "40000000",
    "module.nf_conntrack.hashsize": "10000000",
    "net.netfilter.nf_conntrack_tcp_timeout_established": "86400",
    "net.netfilter.nf_conntrack_udp_timeout": "90",
  });
  t.same(kernel.ipvs.timeouts, { tcp: 7200, tcpFin: 120, udp: 300 }, "a zero keeps the kernel's timeout");
  kernel.requests.resetCounts();
  await tuneHost(kernel, config, silentLog);
  t.equal(kernel.requests.total().writes, 0);
});

t.test("what was not asked for is left alone", async (t) => {
  const kernel = new FakeKernel();
  await tuneHost(
    kernel,
    await configOf("--conntrack-max-per-core=1", "--conntrack-tcp-timeout-established=0"),
    silentLog,
  );
  t.has(Object.fromEntries(kernel.sysctl.values), {
    "net.ipv4.conf.all.arp_ignore": "0",
    "net.ipv4.conf.all.arp_announce": "0",
    "module.nf_conntrack.hashsize": "65536",
    "net.netfilter.nf_conntrack_tcp_timeout_established": "432000",
  });
});

t.test("an idle TCP connection outlasts the first keepalive, unless someone has chosen a timeout", async (t) => {
  const timeoutAfter = async (kernel: FakeKernel, ...args: string[]): Promise<number> => {
    await tuneHost(kernel, await configOf(...args), silentLog);
    return kernel.ipvs.timeouts.tcp;
  };
  t.ok((await timeoutAfter(new FakeKernel())) > 7200 + 9 * 75, "by default it outlasts the retries too");
  t.equal(await timeoutAfter(new FakeKernel(), "--semantics=compatible"), 900);
  t.equal(await timeoutAfter(new FakeKernel(), "--ipvs-tcp-timeout=15m"), 900);

  const undoings = {
    "compatible semantics": (kernel: FakeKernel) => timeoutAfter(kernel, "--semantics=compatible"),
    handback: (kernel: FakeKernel) => handback(kernel, SETTINGS),
    cleanup: (kernel: FakeKernel) => cleanup(kernel, SETTINGS),
  };
  for (const [name, undo] of Object.entries(undoings)) {
    for (const tcp of [900, 600]) {
      const kernel = new FakeKernel();
      await kernel.ipvs.setTimeouts({ tcp, tcpFin: 60, udp: 30 });
      t.equal((await timeoutAfter(kernel)) === tcp, tcp !== 900, "only the kernel's default is replaced");
      await undo(kernel);
      t.strictSame(kernel.ipvs.timeouts, { tcp, tcpFin: 60, udp: 30 }, `${name} leaves what the host had`);
    }
  }
});

t.test("source ports are reused without rescheduling only from Linux 4.1 to 5.8", async (t) => {
  const config = await configOf();
  const releases = ["3.10.0", "4.0.9", "4.1.0", "4.19.0-25-amd64", "5.8.18", "5.9-rc1", "5.15.0", "6.1.0", ""];
  const affected = releases.filter((release) =>
    wantedSysctls(config, release, 1).some(({ name }) => name.endsWith("conn_reuse_mode")),
  );
  t.same(affected, ["4.1.0", "4.19.0-25-amd64", "5.8.18"]);
});

t.test("many CPUs raise the conntrack limit only to 1,048,576, and conntrack.min beyond it", async (t) => {
  const limit = async (cpus: number, ...args: string[]) =>
    wantedSysctls(await configOf(...args), "6.1.0", cpus).find(({ name }) => name.endsWith("conntrack_max"))?.value;
  t.strictSame(
    [await limit(2), await limit(16), await limit(256), await limit(256, "--conntrack-min=4000000")],
    [131_072, 524_288, 1_048_576, 4_000_000],
  );
});

t.test("only a setting that Services need is fatal to --init-only", async (t) => {
  const kernel = new FakeKernel();
  const { log, lines } = recordingLog();
  kernel.sysctl.values.delete("net.netfilter.nf_conntrack_max");
  await tuneHost(kernel, await configOf(), log);
  t.match(lines.join(""), /WARN .*nf_conntrack_max/);
  kernel.sysctl.values.delete("net.ipv4.vs.conntrack");
  await t.rejects(tuneHost(kernel, await configOf(), log), /net.ipv4.vs.conntrack/);
});

t.test("the OOM score is set, and failing to is not fatal", async (t) => {
  const path = join(t.testdir({ score: "0\n" }), "score");
  const { log, lines } = recordingLog();
  setOomScore(-999, log, path);
  setOomScore(-999, log, `${path}-absent`);
  t.equal(readFileSync(path, "utf8"), "-999");
  t.equal(lines.length, 1);
});

t.test("the scheduler probe leaves nothing and harms nothing", async (t) => {
  const kernel = new FakeKernel({ schedulers: ["rr", "lc"] });
  const foreign = {
    protocol: "TCP",
    address: "198.51.100.0",
    port: 20001,
    scheduler: "lc",
    flags: 0,
    persistenceSeconds: 0,
  } as const;
  kernel.applyNow([{ kind: "add-virtual", virtual: foreign }]);
  await probeScheduler(kernel.ipvs, "lc");
  t.equal(kernel.requests.total().writes, 0, "a scheduler in use needs no probe");
  await probeScheduler(kernel.ipvs, "rr");
  await t.rejects(probeScheduler(kernel.ipvs, "mh"), /no IPVS scheduler "mh": run "modprobe ip_vs_mh"/);
  await t.rejects(probeScheduler(kernel.ipvs, "roundrobin"), /Linux ships rr, wrr/);
  kernel.requests.fault = ({ name }) => (name === "add-virtual" ? { fail: "timeout", landed: true } : undefined);
  await t.rejects(probeScheduler(kernel.ipvs, "rr"));
  t.same(kernel.ipvs.virtuals(), [foreign]);

  kernel.requests.fault = ({ name }) => (name === "delete-virtual" ? { fail: "failed" } : undefined);
  await t.rejects(probeScheduler(kernel.ipvs, "rr"));
  kernel.requests.fault = undefined;
  await probeScheduler(kernel.ipvs, "rr");
  t.same(kernel.ipvs.virtuals(), [foreign], "the next start removes what a crash left");
});

t.test("the nftables mode's tables are found", async (t) => {
  const answering = (...errnos: number[]): Promise<("IPv4" | "IPv6")[]> =>
    new NetlinkNftables(
      new ScriptedKernel((request) => {
        const errno = errnos.shift() ?? 0;
        return [...(errno === 0 ? [reply(request, () => undefined)] : []), ...acknowledge(request, errno)];
      }),
    ).familiesWithTable("kube-proxy");
  t.same(await answering(Errno.ENOENT, 0), ["IPv6"]);
  t.same(await answering(Errno.EINVAL, Errno.EINVAL), [], "a kernel without nftables has none");
  await t.rejects(answering(Errno.EPERM, Errno.EPERM), /not permitted/);
});
