/** The read-only commands, held against packets and the standard tools. */
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import t, { type Test } from "tap";
import { enterLab, IPVS_PROXY } from "../../hack/lab/lab.js";
import { unready } from "../../hack/lab/service.js";
import { addressesAt, ECHO_PORT, hostPort, IPV4, NETWORKS } from "../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../hack/lab/wait.js";
import { ROOT } from "../../hack/root.js";
import type { Explanation, FrontEndReport } from "../../src/cli/explain/report.js";
import { hasNoChanges, succeeds } from "./support/commands.js";
import { lines } from "./support/kernel.js";
import { describe, distinct, eventuallySame, packetChecks, SILENCE_MS } from "./support/packets.js";
import { EXTERNAL_LOCAL } from "./support/stage.js";

const lab = await enterLab();
const { node } = lab;

const services = await Promise.all(
  NETWORKS.flatMap((net) => {
    const loadBalancerSourceRanges = [`${net.outside}/${net.hostBits}`, `${net.local1}/${net.hostBits}`];
    const guarded = { ...EXTERNAL_LOCAL, loadBalancerSourceRanges, externalIPs: [net.external(1)] };
    const elsewhere = { ...EXTERNAL_LOCAL, internalTrafficPolicy: "Local" };
    return [
      lab.service([net.local1, net.remote1, unready(net.local2)], { ingress: net.external(2), spec: guarded }),
      lab.service([net.remote1], { ingress: net.external(3), spec: elsewhere }),
      lab.service([net.local1, net.remote1], { ingress: net.external(4), protocol: "UDP" }),
    ].map(async (service, index) => ({ net, key: (await service).key, isLocal: index < 2 }));
  }),
);

/** Runs a command on the node with no settings, as `kubectl exec` would beside the daemon. */
async function besideDaemon<T>(command: string): Promise<T> {
  return JSON.parse(await node.sh(`${IPVS_PROXY} ${command} -o json`)) as T;
}

/** Runs a command away from the node, where it has only a snapshot to go by. */
async function offline(...args: string[]): Promise<string> {
  return (await promisify(execFile)(process.execPath, [join(ROOT, "dist/src/cli/main.js"), ...args])).stdout;
}

const route = (endpoint: string, masqueraded: boolean): string => `${endpoint}${masqueraded ? " masqueraded" : ""}`;

async function packetsAgree(t: Test, frontEnd: FrontEndReport, from: "outside" | "pod-1" | "node"): Promise<void> {
  const { address, port, protocol, source } = frontEnd;
  const target = { from, address, port, protocol, sender: source?.address };
  const destinations = source?.admitted ? source.destinations : [];
  const foretold = distinct(destinations.map((each) => route(each.endpoint, each.masqueradedBy !== null)));
  const read = async (): Promise<string[]> => {
    const replies = await node.probe({ ...target, timeoutMs: SILENCE_MS }, 6);
    const answers = replies.filter((reply) => reply.source);
    return distinct(answers.map((each) => route(hostPort(each.outcome, ECHO_PORT), each.source !== target.sender)));
  };
  await eventuallySame(t, read, foretold, `${describe(target)}: ${foretold.join(", ") || "no answer"}`);
}

async function inspectUnder(semantics: string): Promise<void> {
  const folder = join(lab.dir, semantics);
  const { replay } = await besideDaemon<{ replay: string[] }>(`snapshot ${folder}`);
  const saved = replay.filter((word) => word !== "diff");

  await t.test(`a ${semantics} snapshot replays with no changes, and the real tools accept it`, async (t) => {
    t.match(await offline("diff", ...saved), /No changes/);
    const listing = "ipvsadm -Sn; ipset save | grep ^add; iptables-save | grep ^-A; ip6tables-save | grep ^-A";
    // Until some link is up, IPVS takes no address for a unicast one.
    const restore = `cd ${folder}; ip link set lo up
      ipset restore <ipset-save.txt; ipvsadm -R <ipvsadm-save.txt
      iptables-restore <iptables-save.txt; ip6tables-restore <ip6tables-save.txt`;
    const restored = await node.sh("unshare --net bash -e", `${restore}; ${listing}`);
    t.strictSame(lines(restored).sort(), lines(await node.sh(listing)).sort(), "a bare namespace ends up the same");
  });

  await t.test(`explain foretells where packets go under ${semantics} semantics`, async (t) => {
    for (const { net, key } of services) {
      const checks = (["outside", "pod-1", "node"] as const).map(async (from) => {
        const json = await offline("explain", key, "--from", addressesAt(from, net)[0], "-o", "json", ...saved);
        const frontEnds = (JSON.parse(json) as Explanation).services
          .flatMap((service) => service.frontEnds)
          .filter(({ kind, address }) => kind !== "node-port" || address === net.node);
        t.ok(frontEnds.length >= 3, `${key} has a cluster IP, a node port and a load-balancer address`);
        // One source at a time, or a round robin could give each of them the same endpoint every time.
        return () => Promise.all(frontEnds.map((frontEnd) => packetsAgree(t, frontEnd, from)));
      });
      for (const check of await Promise.all(checks)) await check();
    }
  });
}

async function previewStrict(): Promise<void> {
  await t.test("diff names the Services that strict semantics would affect", async (t) => {
    const { status, stdout } = await node.run(`${IPVS_PROXY} diff --semantics strict -o json`);
    t.equal(status, 1);
    const named = (JSON.parse(stdout) as { strictEffects: { service: string }[] }).strictEffects;
    t.strictSame(
      distinct(named.map((each) => each.service)),
      distinct(services.filter(({ isLocal }) => isLocal).map(({ key }) => key)),
    );
  });
}

async function inspectFurther(): Promise<void> {
  await t.test("status shows a drain, and explain finds the kernel in order", async (t) => {
    const { reaches, hold } = packetChecks(lab);
    const service = await lab.service([IPV4.local1]);
    await reaches(t, service.clusterIp("client"), [IPV4.local1]);
    await hold(t, service.clusterIp("client"), IPV4.local1);
    await service.setEndpoints(IPV4.local2);
    await reaches(t, service.clusterIp("client"), [IPV4.local2]);
    const { virtuals } = await besideDaemon<{ virtuals: { service: string; reals: { address: string }[] }[] }>(
      "status",
    );
    const draining = virtuals
      .find((each) => each.service === service.key)
      ?.reals.find((each) => each.address === IPV4.local1);
    t.has(draining, { weight: 0, draining: true });
    t.match(await node.sh(`${IPVS_PROXY} explain ${service.key}`), /The kernel matches/);
  });

  await t.test("doctor passes a working node, with no warning of the timeout or of ARP", async (t) => {
    const report = await besideDaemon<{ passed: boolean; findings: { check: string; level: string }[] }>("doctor");
    const levels = Object.fromEntries(report.findings.map(({ check, level }) => [check, level]));
    t.equal(report.passed, true, "it passes", report);
    t.has(levels, { ipvs: "ok", api: "ok", "idle-timeout": "ok" });
    t.not(levels["strict-arp"], "warn");
  });
}

async function withDaemon(semantics: string, further: () => Promise<void>): Promise<void> {
  const flags = `--semantics ${semantics}`;
  const proxy = await lab.startProxy(flags);
  await t.test(`a start with ${semantics} semantics converges`, (t) => hasNoChanges(t, lab, flags, PATIENCE_MS));
  await inspectUnder(semantics);
  await further();
  await proxy.stop();
}

await withDaemon("compatible", previewStrict);
// Or closed connections would keep the external IPs local for two more minutes.
await t.test("the node is emptied", (t) => succeeds(t, lab, "cleanup"));
await withDaemon("strict", inspectFurther);
