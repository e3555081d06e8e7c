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
/** Often, so that some readings come just after a collection. */
const ROUNDS_PER_READING = 3;
/** The collector's own swings, and compiled code that is still settling. */
const ALLOWED_GROWTH = { residentMb: 8, heapMb: 3, descriptors: 2 };
type Reading = Record<keyof typeof ALLOWED_GROWTH, number>;

const { values } = parseArgs({ options: { seconds: { type: "string", default: "600" } } });
const seconds = wholeNumber("seconds", values.seconds, 40);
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

/** The lowest heap is the nearest thing to what is live. */
async function churnFor(ms: number): Promise<Reading> {
  const readings: Reading[] = [];
  for (const endsAt = now() + ms; now() < endsAt;) {
    await Promise.all([churnOnce(), sleep(ROUND_MS)]);
    if (rounds % ROUNDS_PER_READING === 0) readings.push(await read());
  }
  return {
    residentMb: median(readings.map(({ residentMb }) => residentMb)),
    heapMb: Math.min(...readings.map(({ heapMb }) => heapMb)),
    descriptors: median(readings.map(({ descriptors }) => descriptors)),
  };
}

while (living.length < POPULATION) await churnOnce();
const quarter = async (name: string): Promise<Reading> => progress(name, await churnFor((seconds * 1000) / 4));
const warmUp = await quarter("warm-up");
const [second, third, last] = [await quarter("second"), await quarter("third"), await quarter("last")];
await lab.settle(proxy);
await traffic.close();

const { answers, failures } = await traffic.tally();
const difference = await lab.cli("diff");
const problems = [
  ...(Object.keys(ALLOWED_GROWTH) as (keyof Reading)[])
    .filter((name) => !(last[name] - second[name] <= ALLOWED_GROWTH[name]))
    .map((name) => `${name} grew from ${second[name]} to ${last[name]}`),
  ...Object.entries(failures).map(([how, count]) => `${count} requests to an untouched Service failed: ${how}`),
  ...(difference.status === 0 ? [] : [`the kernel differs from the cluster: ${difference.stdout}${difference.stderr}`]),
];
const writes = await metricOf(node, "ipvs_proxy_kernel_writes_total");
publish({ seconds, rounds, writes, answers, quarters: [warmUp, second, third, last], problems });
process.exitCode = problems.length > 0 ? 1 : 0;
