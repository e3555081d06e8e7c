/** Upgrades and rollbacks with two of our pods on the node, under traffic, probes and endpoint changes. */
import { setTimeout as sleep } from "node:timers/promises";
import t, { type Test } from "tap";
import { enterLab, IPVS_PROXY, KUBE_PROXY } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { until } from "../../hack/lab/wait.js";
import { OLD_RELEASE } from "./cases/upgrade.js";
import { kernelChecks } from "./support/kernel.js";
import { releasedProxy } from "./support/release.js";
import { bystanders, underTraffic } from "./support/traffic.js";

const RELEASED = releasedProxy(OLD_RELEASE);
const lab = await enterLab({ tools: ["kube-proxy"], limitSeconds: 1800 });
const { node } = lab;
const { virtualServer } = kernelChecks(lab);

const AS_IN_THE_CHART = "setpriv --no-new-privs --inh-caps=-all --bounding-set=-all,+net_admin,+net_raw";
/** The capability lets it read a checkout in root's home. */
const AS_NOBODY = "setpriv --reuid=65534 --inh-caps=+dac_read_search --ambient-caps=+dac_read_search";
const HEALTH = { from: "outside", address: IPV4.node, port: 10256 } as const;
const PATIENCE = { limitMs: 240_000, pauseMs: 2000 };

const local = await lab.service([IPV4.local1], { ingress: IPV4.external(1), spec: { externalTrafficPolicy: "Local" } });
const moving = await lab.service([IPV4.local1]);

/** Each pod has a scheduler of its own, so the kernel shows who wrote last. */
async function startPod(scheduler: string, { hostPid = true, flags = "" } = {}) {
  const namespaces = hostPid ? "--mount" : "--pid --kill-child --mount-proc";
  const program = `unshare ${namespaces} ${AS_IN_THE_CHART} ${IPVS_PROXY}`;
  const process = await lab.launchProxy(`--ipvs-scheduler ${scheduler} ${flags}`, program);
  const ns = `/proc/${process.pid}/ns`;
  const enter = `nsenter --mount=${ns}/mnt ${hostPid ? "" : `--pid=${ns}/pid_for_children`}`;
  const probe = (kind: string, as = AS_IN_THE_CHART) => node.run(`${enter} ${as} ${IPVS_PROXY} probe ${kind}`);
  const passes = async (kind: string): Promise<boolean> => (await probe(kind)).status === 0;
  const comesToPass = async (kind: string): Promise<void> => {
    // Each probe starts Node, which would take the one processor from the daemon that is starting.
    await process.runsUntil(
      "it has started",
      () => process.log().includes(kind === "startup" ? "Starting" : "Standing by"),
      PATIENCE,
    );
    await process.runsUntil(`its ${kind} probe passes`, () => passes(kind), PATIENCE);
  };
  return { process, enter, probe, passes, comesToPass };
}

let moves = 0;
async function moveEndpoint(): Promise<string> {
  const pod = ++moves % 2 === 0 ? IPV4.local1 : IPV4.local2;
  await moving.setEndpoints(pod);
  return pod;
}

/** Asserts that no packet is lost, that the schedulers came in this order, and that changes are followed at the end. */
async function watched(t: Test, schedulers: string[], hasGap: boolean, action: () => Promise<void>): Promise<void> {
  const seen: unknown[] = [];
  const failed: string[] = [];
  let [isOver, probes] = [false, 0];
  const repeat = async (pauseMs: number, work: () => Promise<unknown>): Promise<void> => {
    for (; !isOver; await sleep(pauseMs)) await work();
  };
  const look = async (): Promise<void> => {
    const scheduler = (await virtualServer(moving.clusterIp("client")))?.settings.trim();
    if (seen.at(-1) !== scheduler) seen.push(scheduler);
  };
  await look();
  const beside = Promise.all([
    repeat(2000, () => moveEndpoint().then(look)),
    ...[HEALTH, local.healthCheck()].map((target) =>
      repeat(100, async () => {
        const { status, body } = await node.httpGet(target, "/healthz");
        probes++;
        if (status !== 200) failed.push(`${target.port}: ${status} ${body}`);
      }),
    ),
  ]);
  await underTraffic(t, lab, targets, action, 1000).finally(() => (isOver = true));
  await beside;
  const pod = await moveEndpoint();
  await t.resolves(
    until("it moves", async () => (await node.probe(moving.clusterIp("client")))[0]?.outcome === pod),
    "an endpoint change is followed",
  );
  await look();
  t.strictSame(seen, schedulers, "the node passed between the daemons only so");
  if (!hasGap) t.strictSame(failed, [], `none of ${probes} probes failed`);
}

/** A second writer's changes would be refused, or taken for damage. */
const TWO_WRITERS = /A kernel request failed|Something else changed|Cannot listen/;

await node.sh(`modprobe -a ip_tables ip6_tables; ${IPVS_PROXY} --init-only ${lab.flags} --conntrack-max-per-core 0`);
const kubeProxy = await lab.startProxy("", KUBE_PROXY);
const targets = (await bystanders(t, lab, [IPV4])).filter(({ address }) => address !== IPV4.node);
// kube-proxy refuses new connections while it fills its sets, which is after a Service first answers.
await lab.settle(kubeProxy);
let current = await startPod("wrr");

t.test("beside kube-proxy a pod is ready, and serves once that has gone", async (t) => {
  await watched(t, ["rr", "wrr"], true, async () => {
    await current.comesToPass("readiness");
    t.match(await current.probe("serving"), { status: 1, stdout: /^failed: it stands by.*\n$/ });
    t.equal((await virtualServer(moving.clusterIp("client")))?.settings.trim(), "rr");
    await kubeProxy.stop();
    await current.comesToPass("serving");
  });
});

t.test("an upgrade fails no probe", async (t) => {
  const old = current;
  await watched(t, ["wrr", "lc"], false, async () => {
    current = await startPod("lc", { flags: "--bind-address-hard-fail" });
    await current.comesToPass("readiness");
    t.match(await current.probe("readiness"), { stdout: "ok: it serves\n" });
    t.match(await old.probe("readiness"), { status: 0, stdout: /stands by/ }, "each pod answers for itself");
    t.ok(await old.passes("liveness"));
    t.equal(await old.process.stop(), 0);
  });
  t.notMatch(old.process.log() + current.process.log(), TWO_WRITERS);
});

t.test("the old pod takes the node back from one that is killed, or deleted", async (t) => {
  await watched(t, ["lc", "wlc", "lc", "sed", "lc"], false, async () => {
    for (const [scheduler, signal] of [
      ["wlc", "SIGKILL"],
      ["sed", "SIGTERM"],
    ] as const) {
      const next = await startPod(scheduler, { hostPid: signal === "SIGTERM" });
      await next.comesToPass("readiness");
      await sleep(2000);
      await next.process.stop(signal);
      await current.comesToPass("serving");
      await sleep(2000);
      t.notMatch(next.process.log(), TWO_WRITERS);
    }
  });
  t.notMatch(current.process.log(), TWO_WRITERS);
});

t.test("a pod that cannot work is never ready, and the old one stays", async (t) => {
  await watched(t, ["lc"], false, async () => {
    const unlisted = await startPod("nq", { flags: "--master https://127.0.0.1:1" });
    await unlisted.comesToPass("startup");
    t.same([await unlisted.passes("liveness"), await unlisted.passes("readiness")], [true, false]);
    await unlisted.process.stop();
    t.equal(await (await startPod("absent")).process.exited(), 1);
  });
});

t.test("only root with NET_ADMIN is answered, and only root's daemon is believed", async (t) => {
  t.equal((await current.probe("startup", AS_NOBODY)).status, 1);
  t.equal((await current.probe("startup", "setpriv --inh-caps=-all --bounding-set=-all")).status, 1);
  const ports = "--healthz-port 0 --metrics-port 0 --master http://127.0.0.1:1";
  const newer = await lab.start(`${current.enter} ${AS_NOBODY} ${IPVS_PROXY} --backend fake ${ports}`);
  await newer.runsUntil("it has started", () => newer.log().includes("Starting"), PATIENCE);
  t.match(
    await current.probe("readiness"),
    { stdout: "ok: it serves\n" },
    "not an ordinary user's, which is not ready",
  );
  await newer.stop();
});

/** Returns the released daemon's log. */
async function rollBackAndUpgrade(t: Test): Promise<string> {
  const released = await lab.launchProxy("", RELEASED);
  await released.runsUntil("it waits", () => released.log().includes("Another proxy is running"), PATIENCE);
  t.equal((await node.httpGet(HEALTH, "/readyz")).status, 200, "its readiness probe passes, so the other pod goes");
  await current.process.stop();
  await lab.ready(released);

  current = await startPod("wrr");
  await current.comesToPass("readiness");
  t.notOk(await current.passes("serving"));
  await released.stop();
  await current.comesToPass("serving");
  t.notMatch(current.process.log(), TWO_WRITERS);
  return released.log();
}

t.test(
  `a rollback to ${OLD_RELEASE} and an upgrade from it have a gap, but no deadlock and no lost request`,
  async (t) => {
    await watched(t, ["lc", "rr", "wrr"], true, async () => {
      const lines = (await rollBackAndUpgrade(t)).split("\n");
      const troubles = lines.filter((line) => line.includes(" ERROR ") || TWO_WRITERS.test(line));
      // It counts the chain as deleted, so its next drift check takes that for damage.
      t.strictSame(
        troubles.filter((line) => !/-X IPVS-PROXY-SENDERS|repairing it facility=iptables/.test(line)),
        [],
        "it fails only to delete a chain that it does not know",
      );
    });
  },
);

t.test(`after --semantics compatible, ${OLD_RELEASE} finds nothing that it does not know`, async (t) => {
  await watched(t, ["wrr", "lc", "rr", "wrr"], true, async () => {
    const strict = current;
    current = await startPod("lc", { flags: "--semantics compatible" });
    await current.comesToPass("serving");
    await strict.process.stop();
    const isConverted = async (): Promise<boolean> =>
      !/IPVS-PROXY-|metric 18790/.test(await node.sh("iptables-legacy-save; ip route show table local"));
    await current.process.runsUntil("the node is in kube-proxy's form", isConverted, PATIENCE);
    t.notMatch(await rollBackAndUpgrade(t), TWO_WRITERS);
  });
});
