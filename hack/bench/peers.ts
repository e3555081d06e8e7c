/** `make bench`: ipvs-proxy, kube-proxy's two modes and the standard tools in turn, on one node, timed by packets. */
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import type { Reply, Target } from "../lab/agent/clients.js";
import { enterLab, IPVS_PROXY } from "../lab/lab.js";
import { IPV4 } from "../lab/topology.js";
import { until } from "../lab/wait.js";
import { median, now, oneOf, progress, publish, someOf, timed, wholeNumber } from "./figures.js";
import { populate, SAMPLES } from "./populate.js";
import { cpuOf, cpuOnceIdle, memoryMbOf } from "./usage.js";

const CHANGES = 7;
/** Long enough for every poll, and for a renewal of the watches. */
const IDLE_MS = 60_000;
const PATIENCE_MS = 3_000_000;
const NO_PERIODIC_SYNC = "--iptables-min-sync-period 0s --ipvs-sync-period 1h --iptables-sync-period 1h";
const SAVED = "/run/saved";

const { values } = parseArgs({
  options: {
    services: { type: "string", default: "2000" },
    endpoints: { type: "string", default: "5" },
    kernel: { type: "string", default: "qemu" },
    peers: { type: "string" },
  },
});
const services = wholeNumber("services", values.services, SAMPLES);
const endpoints = wholeNumber("endpoints", values.endpoints);
const kernel = oneOf("kernel", values.kernel, ["qemu", "uml"]);
const PEERS = kernel === "qemu" ? ["floor", "nftables", "ipvs"] : ["floor", "ipvs"];
const peers = someOf("peers", values.peers ?? PEERS.join(), PEERS);

const lab = await enterLab({ kernel, tools: ["kube-proxy"], memory: "4G", cpus: 2, limitSeconds: 4 * 3600 });
const { node } = lab;
const samples = await populate(lab, services, endpoints);

const answers = (target: Target, wanted: (reply: Reply) => boolean) => async (): Promise<boolean> =>
  (await node.probe(target)).every(wanted);
const reaches = (target: Target, backend: string) => answers(target, ({ outcome }) => outcome === backend);

async function measureProxy(program: string) {
  const startedAt = now();
  const proxy = await lab.launchProxy(NO_PERIODIC_SYNC, program);
  const waiting = { limitMs: PATIENCE_MS, pauseMs: 200 };
  for (const sample of samples) {
    const inside = reaches({ ...sample.clusterIp("client"), timeoutMs: 300 }, IPV4.remote1);
    await proxy.runsUntil(`${sample.key} answers`, inside, waiting);
    // Masquerading shows that the sets and rules are there too.
    const outside = answers({ ...sample.clusterIp("outside"), timeoutMs: 300 }, (r) => r.source === IPV4.masqueraded);
    await until(`${sample.key} masquerades`, outside, waiting);
  }
  // We write the smallest Services first, and those are the samples.
  if (program === IPVS_PROXY) await proxy.runsUntil("it is ready", () => proxy.log().includes("Ready:"), waiting);
  const startSeconds = (now() - startedAt) / 1000;
  const startCpuSeconds = await cpuOnceIdle(node, proxy.pid);
  await sleep(IDLE_MS);
  const idleUntil = { at: now(), cpu: await cpuOf(node, proxy.pid) };
  const idleCores = (idleUntil.cpu - startCpuSeconds) / (IDLE_MS / 1000);

  const changed = samples.slice(0, CHANGES);
  const delaysMs: number[] = [];
  let { cpu } = idleUntil;
  for (const sample of changed) {
    const moved = reaches({ ...sample.clusterIp("client"), timeoutMs: 300 }, IPV4.local1);
    const change = async (): Promise<void> => {
      await sample.setEndpoints(IPV4.local1);
      await until(`${sample.key} has moved`, moved, { limitMs: PATIENCE_MS, pauseMs: 10 });
    };
    delaysMs.push(await timed(change));
    cpu = await cpuOnceIdle(node, proxy.pid);
  }
  const changeCpuSeconds = (cpu - idleUntil.cpu) / changed.length;
  const secondsForEach = (now() - idleUntil.at) / 1000 / changed.length;
  const changeCpuOverIdleSeconds = changeCpuSeconds - idleCores * secondsForEach;
  const peakMb = await memoryMbOf(node, proxy.pid, "VmHWM");
  await proxy.stop();
  for (const sample of changed) await sample.setEndpoints(IPV4.remote1);
  const changeSeconds = median(delaysMs) / 1000;
  return {
    startSeconds,
    startCpuSeconds,
    idleCores,
    changeSeconds,
    changeCpuSeconds,
    changeCpuOverIdleSeconds,
    peakMb,
  };
}

/** Loads what ipvs-proxy left, but for its iptables rules. No program that must first list the cluster can be as quick. */
async function measureFloor() {
  const ms = await timed(async () => {
    await node.sh(`ipset restore <${SAVED}.sets; ipvsadm -R <${SAVED}.ipvs; ip -batch ${SAVED}.addresses`);
    for (const sample of samples) {
      await until(`${sample.key} answers`, async () => (await node.probe(sample.clusterIp("client")))[0]?.source);
    }
  });
  return { startSeconds: ms / 1000 };
}

// Ours goes first, so it is the one that pays for loading the kernel's modules.
const ours = progress("ipvs-proxy", await measureProxy(IPVS_PROXY));
await node.sh(`ipset save >${SAVED}.sets; ipvsadm -Sn >${SAVED}.ipvs
  { echo link add kube-ipvs0 type dummy
    ip -o -4 address show kube-ipvs0 | awk '{ print "address add", $4, "dev kube-ipvs0" }'; } >${SAVED}.addresses`);

const figures: Record<string, Record<string, number>> = {};
const timesOurs: typeof figures = {};
for (const peer of PEERS.filter((each) => peers.includes(each))) {
  await node.sh(`${IPVS_PROXY} cleanup; conntrack -F
    for family in ip ip6; do nft delete table $family kube-proxy || true; done`);
  const theirs = await (peer === "floor" ? measureFloor() : measureProxy(`kube-proxy --proxy-mode ${peer}`));
  figures[peer] = progress(peer, theirs);
  const ratios = Object.entries(theirs).map(([name, value]) => [name, value / ours[name as keyof typeof ours]]);
  timesOurs[peer] = Object.fromEntries(ratios);
}
publish({ kernel, services, endpoints, "ipvs-proxy": ours, ...figures, timesOurs });
