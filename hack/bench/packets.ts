/** `make bench-packets`: what a packet pays under each proxy, by wrk and curl against nginx. */
import { join } from "node:path";
import { parseArgs } from "node:util";
import { enterLab } from "../lab/lab.js";
import { compileC, tool } from "../lab/tools.js";
import { API_SERVER } from "../lab/topology.js";
import { until } from "../lab/wait.js";
import { ROOT } from "../root.js";
import { median, oneOf, progress, publish, range, someOf, wholeNumber } from "./figures.js";
import { API_SOCKET, MEASURED, NGINX_CONFIG, PATHS, PROXIES, Rig, type Path, type Proxy } from "./packets/rig.js";
import { SyntheticCluster } from "./synthetic-cluster.js";

const MEASURES = ["connectionsPerSecond", "firstPacketMicroseconds", "megabytesPerSecond"] as const;
const PARTS = ["10", "2000", "20000", "open"] as const;
const OPEN_FLOWS = 200_000;
/** With more Services, kube-proxy takes hours to start on an emulated node. */
const MOST_FOR_KUBE_PROXY = 2000;

const { values } = parseArgs({
  options: {
    kernel: { type: "string", default: "qemu" },
    clock: { type: "string", default: "instructions" },
    only: { type: "string", default: PARTS.join() },
    proxies: { type: "string" },
    rounds: { type: "string", default: "6" },
  },
});
const kernel = oneOf("kernel", values.kernel, ["qemu", "uml"]);
const offered = PROXIES.filter((proxy) => kernel === "qemu" || proxy !== "nftables");
const proxies = someOf("proxies", values.proxies ?? offered.join(), offered);
const parts = someOf("only", values.only, PARTS);
const rounds = wholeNumber("rounds", values.rounds);

for (const name of ["gcc", "libc6-dev"] as const) tool(name);
const tools = ["kube-proxy", "socat", "wrk", "curl", "nginx"] as const;
const clock = oneOf("clock", values.clock, ["instructions", "host"]);
const machine = { kernel, countsInstructions: clock === "instructions", memory: "6G" };
const lab = await enterLab({ ...machine, tools: [...tools], controlPlane: false, limitSeconds: 4 * 3600 });
const { node } = lab;
compileC(join(ROOT, "hack/bench/packets/flows.c"), join(lab.dir, "flows"));
await node.writeFile("/run/nginx.conf", NGINX_CONFIG);
// As every proxy would size conntrack on a node of 16 CPUs. Only the host's own namespace may.
await node.sh(`head -c 1M /dev/zero >/run/large; sysctl -q net.netfilter.nf_conntrack_max=524288
  echo 131072 >/sys/module/nf_conntrack/parameters/hashsize`);

const samples = new Map<string, number[]>();

function note(names: readonly string[], figure: number): void {
  samples.set(names.join("/"), [...(samples.get(names.join("/")) ?? []), figure]);
}

async function measure(part: string, rig: Rig): Promise<void> {
  for (const name of MEASURES) {
    for (const path of Object.keys(PATHS) as Path[]) note([part, name, path, rig.proxy], await rig[name](path));
  }
}

/** Every other round goes backwards, so that a host that slows down favours nobody. */
const inTurns = <Item>(items: readonly Item[], times: number): Item[] =>
  range(times).flatMap((round) => (round % 2 === 0 ? items : items.toReversed()));

async function withCluster(services: number, work: () => Promise<void>): Promise<void> {
  const cluster = new SyntheticCluster({ services: services - 1, endpoints: 5 }, MEASURED);
  const { host } = new URL(await cluster.listen(API_SERVER));
  const relay = await lab.start(`socat UNIX-LISTEN:${API_SOCKET},fork,unlink-early TCP:${host}`);
  await work();
  await relay.stop();
  cluster.close();
}

/** A namespace's entries go some time after the namespace. */
async function unloadIpvs(): Promise<void> {
  const unload = `[ ! -e /sys/module/ip_vs ] || modprobe -r $(ls /sys/module/ip_vs/holders) ip_vs`;
  await until("IPVS is unloaded", async () => (await node.run(unload)).status === 0, {
    limitMs: 600_000,
    pauseMs: 2000,
  });
}

/** All share IPVS's connection table here, so it has the kernel's own size, as under kube-proxy. */
async function sideBySide(services: number): Promise<void> {
  const reaches = (proxy: Proxy): boolean => services <= MOST_FOR_KUBE_PROXY || ["none", "ipvs-proxy"].includes(proxy);
  const rigs = proxies.filter(reaches).map((proxy) => new Rig(lab, proxy));
  await node.sh("modprobe ip_vs");
  for (const rig of rigs) await rig.start();
  for (const rig of inTurns(rigs, rounds)) await measure(String(services), rig);
  for (const rig of rigs) await rig.stop();
}

/** The tables are the whole kernel's, so one proxy at a time fills them, and loads IPVS in its own way. */
async function withOpenFlows(): Promise<void> {
  for (const proxy of inTurns(proxies, 2)) {
    await unloadIpvs();
    const rig = new Rig(lab, proxy);
    await rig.start();
    note(["open", "newFlowsPerSecond", "cluster IP", proxy], await rig.datagramsPerSecond(OPEN_FLOWS));
    note(["open", "datagramsPerSecond", "cluster IP", proxy], await rig.datagramsPerSecond(OPEN_FLOWS));
    const tracked = await rig.trackedFlows();
    if (proxy !== "none" && tracked < OPEN_FLOWS) throw new Error(`only ${tracked} flows are tracked under ${proxy}`);
    for (let round = 0; round < rounds / 2; round++) await measure("open", rig);
    await rig.stop();
  }
}

/** By measure, path and proxy. */
function mediansOf(part: string): object {
  const medians: Record<string, Record<string, Record<string, number>>> = {};
  for (const [key, figures] of samples) {
    const [itsPart, name = "", path = "", proxy = ""] = key.split("/");
    if (itsPart === part) ((medians[name] ??= {})[path] ??= {})[proxy] = median(figures);
  }
  return medians;
}

const figures: Record<string, object> = {};
for (const part of parts) {
  await (part === "open" ? withCluster(10, withOpenFlows) : withCluster(Number(part), () => sideBySide(Number(part))));
  figures[part] = progress(part, mediansOf(part));
}
publish({ kernel, clock: kernel === "qemu" ? clock : "host", ...figures });
