// A worker thread that gives one oversized Service to a node, and reports what the node then holds.
import { parentPort, workerData } from "node:worker_threads";
import type { Service, TrafficPolicy } from "../../src/model/objects.js";
import type { ProxySettings } from "../../src/model/settings.js";
import { dump } from "./fake-traffic.js";
import { endpoint, many, OUTSIDE, podIp, POD, ports, REMOTE_1, service, slice } from "./objects.js";
import { TestNode } from "./test-node.js";

type Field = "ports" | "balancers" | "externalIps" | "sourceRanges" | "endpoints" | "slices";

export interface Shape extends Record<Field, number> {
  readonly hasNodePorts: boolean;
  readonly podsAreHere: boolean;
  readonly policy: TrafficPolicy;
  readonly annotations: Service["annotations"];
  readonly settings: Pick<ProxySettings, "serviceBudget" | "semantics">;
}

async function outcomeOf(shape: Shape) {
  const named = ports(shape.ports);
  const balancers = many(shape.balancers, (n) => podIp(n, 203));
  const big = service("big", "10.96.0.20", {
    ports: named.map((port, n) => ({ ...port, nodePort: shape.hasNodePorts ? 20_000 + n : 0 })),
    ingress: balancers.map((address) => ({ address, mode: "VIP" })),
    // Backwards, so that some are a balancer's addresses too, and come first.
    externalIps: many(shape.externalIps, (n) => podIp(shape.externalIps - 1 - n, 203)),
    sourceRanges: many(shape.sourceRanges, (n) => `${podIp(n, 172)}/32`),
    externalPolicy: shape.policy,
    annotations: shape.annotations,
  });
  const size = Math.ceil(shape.endpoints / shape.slices);
  const pod = (n: number) => endpoint(podIp(n), { nodeName: shape.podsAreHere ? "node-a" : "node-b" });
  const slices = many(shape.slices, (n) =>
    slice(
      "big",
      many(size, (k) => pod(n * size + k)),
      { name: `big-${n}`, family: "IPv4", ports: named },
    ),
  );
  const objects = [big, ...slices, service("cart", "10.96.0.21"), slice("cart", [REMOTE_1])];

  const node = await TestNode.with(objects, { settings: shape.settings });
  const state = await dump(node.kernel);
  const other = await TestNode.with(objects.toReversed(), { settings: shape.settings });
  const closed = shape.sourceRanges > 0 ? balancers.slice(0, 2).concat(balancers.slice(-2)) : [];
  return {
    entries: state.length,
    neighbour: node.connect(POD, "TCP 10.96.0.21:80"),
    pastSourceRanges: closed.filter((address) => node.connect(OUTSIDE, `TCP ${address}:1000`).length > 0),
    faults: node.failures.concat(node.warnings.filter((warning) => warning.includes("met a fault"))),
    nodesAgree: String(await dump(other.kernel)) === String(state),
    diff: (await node.plan()).slice(0, 3),
  };
}

export type Outcome = Awaited<ReturnType<typeof outcomeOf>>;

parentPort?.postMessage(await outcomeOf(workerData as Shape));
