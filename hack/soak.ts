/** `make soak`: churns Services on a real kernel, and fails if memory or descriptors grow, or traffic is lost. */
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { median, now, progress, publish, range, wholeNumber } from "./bench/figures.js";
import { podIp } from "./bench/synthetic-cluster.js";
import { memoryMbOf, metricOf } from "./bench/usage.js";
import { enterLab } from "./lab/lab.js";
import type { Service, ServiceOptions } from "./lab/service.js";
import { IPV4 } from "./lab/topology.js";

const POPULATION = 60;
const ROUND_MS = 200;
const READINGS = 40;
/** The collector's own swings, and compiled code that is still settling. */
const ALLOWED_GROWTH = { residentMb: 8, heapMb: 2, descriptors: 2 };
type Reading = Record<keyof typeof ALLOWED_GROWTH, number>;

const { values } = parseArgs({ options: { seconds: { type: "string", default: "600" } } });
const seconds = wholeNumber("seconds", values.seconds, READINGS);
const lab = await enterLab({ limitSeconds: seconds + 600 });
const { node } = lab;
const bystander = await lab.service([IPV4.local1, IPV4.remote1]);
const proxy = await lab.startProxy("--ipvs-sync-period 5s --drain-timeout 5s");
const traffic = await node.startTraffic(bystander.clusterIp("client"));

// No name or address is used twice, so whatever is remembered for ever shows as growth.
let pods = 0;
const newPods = (): string[] => range(10).map(() => podIp(pods++));
const KINDS: ((serial: number) => ServiceOptions)[] = [
  () => ({}),
  () => ({ protocol: "UDP" }),
  () => ({ spec: { type: "NodePort", sessionAffinity: "ClientIP" } }),
  (serial) => ({ ingress: IPV4.external(serial & 0xffff), spec: { externalTrafficPolicy: "Local" } }),
  (serial) => ({ ingress: IPV4.external(serial & 0xffff), spec: { loadBalancerSourceRanges: [IPV4.outsideRange] } }),
];
const living: Service[] = [];
let rounds = 0;

async function churnOnce(): Promise<void> {
  living.push(await lab.service(newPods(), KINDS[++rounds % KINDS.length]?.(rounds)));
  if (living.length > POPULATION) await living.shift()?.delete();
  for (const stride of [7, 11, 13]) await living[(rounds * stride) % living.length]?.setEndpoints(...newPods());
}

async function read(): Promise<Reading> {
  return {
    residentMb: await memoryMbOf(node, proxy.pid, "VmRSS"),
    heapMb: (await metricOf(node, "nodejs_heap_size_used_bytes")) / 2 ** 20,
    descriptors: await metricOf(node, "process_open_fds"),
  };
}

while (living.length < POPULATION) await churnOnce();
const readings: Reading[] = [];
for (const startedAt = now(); readings.length < READINGS;) {
  await Promise.all([churnOnce(), sleep(ROUND_MS)]);
  const due = ((readings.length + 1) * seconds * 1000) / READINGS;
  if (now() - startedAt >= due) readings.push(progress(`${Math.round(due / 1000)} s`, await read()));
}
await lab.settle(proxy);
await traffic.close();

// The first quarter is warm-up. The lowest heap of a quarter is the nearest thing to what is live.
const quarter = (index: number): Reading => {
  const part = readings.slice((index * READINGS) / 4, ((index + 1) * READINGS) / 4);
  return {
    residentMb: median(part.map(({ residentMb }) => residentMb)),
    heapMb: Math.min(...part.map(({ heapMb }) => heapMb)),
    descriptors: median(part.map(({ descriptors }) => descriptors)),
  };
};
const [middle, end] = [quarter(1), quarter(3)];
const { answers, failures } = await traffic.tally();
const difference = await lab.cli("diff");
const problems = [
  ...(Object.keys(ALLOWED_GROWTH) as (keyof Reading)[])
    .filter((name) => !(end[name] - middle[name] <= ALLOWED_GROWTH[name]))
    .map((name) => `${name} grew from ${middle[name]} to ${end[name]}`),
  ...Object.entries(failures).map(([how, count]) => `${count} requests to an untouched Service failed: ${how}`),
  ...(difference.status === 0 ? [] : [`the kernel differs from the cluster: ${difference.stdout}${difference.stderr}`]),
];
const writes = await metricOf(node, "ipvs_proxy_kernel_writes_total");
publish({ seconds, rounds, writes, answers, quarters: range(4).map(quarter), problems });
process.exitCode = problems.length > 0 ? 1 : 0;
