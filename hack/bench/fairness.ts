/** How an unrelated Service and the liveness probe fare while every other endpoint of the cluster is replaced. */
import { setTimeout as sleep } from "node:timers/promises";
import type { LabNode } from "../lab/node.js";
import { ECHO_PORT, IPV4 } from "../lab/topology.js";
import { until } from "../lab/wait.js";
import { median, now, timed } from "./figures.js";
import type { SyntheticCluster } from "./synthetic-cluster.js";
import { metricOf } from "./usage.js";

/** Several times what a real control plane manages. */
const ENDPOINTS_PER_SECOND = 5000;
const LIVENESS = { from: "node", address: "127.0.0.1", port: 10256 } as const;
const PATIENCE = { limitMs: 1_800_000, pauseMs: 500 };

let changes = 0;

/** Every other change makes a new Service, and the rest move its endpoint. Resolves once a packet shows it. */
async function changeUnrelatedService(node: LabNode, cluster: SyntheticCluster): Promise<void> {
  const [number, isNew] = [changes >> 1, changes++ % 2 === 0];
  const [name, clusterIP] = [`unrelated-${number}`, `10.110.${number >> 8}.${number & 255}`];
  const metadata = { name, namespace: "team-0", labels: { "kubernetes.io/service-name": name } };
  const pod = isNew ? IPV4.local1 : IPV4.local2;
  const endpoints = [{ addresses: [pod], nodeName: "node-a" }];
  if (isNew) cluster.announce("services", { metadata, spec: { clusterIP, ports: [{ port: 80 }] } });
  cluster.announce("endpointslices", { metadata, addressType: "IPv4", endpoints, ports: [{ port: ECHO_PORT }] });
  const target = { from: "client", address: clusterIP, port: 80, timeoutMs: 100 } as const;
  await until(`${name} answers from ${pod}`, async () => (await node.probe(target))[0]?.outcome === pod, {
    ...PATIENCE,
    pauseMs: 50,
  });
}

export async function replaceEveryEndpoint(node: LabNode, cluster: SyntheticCluster) {
  const startedAt = now();
  const isPending = async () => (await metricOf(node, "kubeproxy_sync_proxy_rules_endpoint_changes_pending")) > 0;
  // Each unrelated Service drains a server too, for as long as IPVS remembers the probe's connection.
  const isDraining = async () => (await metricOf(node, "ipvs_proxy_draining_real_servers")) > changes;
  const [delaysMs, livenessMs] = [[] as number[], [] as number[]];
  let [isOver, failedProbes] = [false, 0];
  const every = async (pauseMs: number, work: () => Promise<unknown>, tookMs: number[]): Promise<void> => {
    for (await sleep(pauseMs); !isOver; await sleep(pauseMs)) tookMs.push(await timed(work));
  };
  const beside = Promise.all([
    every(1000, () => changeUnrelatedService(node, cluster), delaysMs),
    every(500, async () => (await node.httpGet(LIVENESS, "/livez")).status === 200 || failedProbes++, livenessMs),
  ]);

  let sent = 0;
  for (const endpoints of cluster.replaceEveryPod()) {
    const wait = startedAt + (1000 * (sent += endpoints)) / ENDPOINTS_PER_SECOND - now();
    if (wait > 0) await sleep(wait);
  }
  const sentSeconds = (now() - startedAt) / 1000;
  await until("the new endpoints are in", async () => !(await isPending()), PATIENCE);
  const servingSeconds = (now() - startedAt) / 1000;
  await until("the old ones have gone", async () => !(await isDraining()), PATIENCE);
  const deletedSeconds = (now() - startedAt) / 1000;
  isOver = true;
  await beside;
  return {
    ...{ sentSeconds, servingSeconds, deletedSeconds },
    unrelated: { changes: delaysMs.length, medianMs: median(delaysMs), worstMs: Math.max(...delaysMs) },
    liveness: { probes: livenessMs.length, failed: failedProbes, worstMs: Math.max(...livenessMs) },
  };
}
