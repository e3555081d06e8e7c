// Random histories over a world small enough for Services to collide: shared addresses, ports and pod IPs.
import fc from "fast-check";
import type { KernelErrorCode } from "../../src/kernel/errors.js";
import type { EndpointSlice, Service } from "../../src/model/objects.js";
import { endpoint, NODE, service, slice, terminating, unready } from "../support/objects.js";

export const SLOTS = 3;
export const SPARE_NODE_ADDRESS = "172.20.0.11";
/** Each port has a target port of its own: 8080, then 8081. */
export const PORT_NAMES = ["http", "admin"];
export const STRAY_REAL = { address: "10.244.9.9", port: 9, weight: 1 };
export const ADMITTED_RANGE = "198.51.100.0/25";
const NODE_RANGE = `${NODE.addresses[0]}/32`;
export const PODS = ["10.244.1.5", "10.244.1.6", "10.244.2.5", "10.244.2.6"];
const EXTERNAL = ["203.0.113.10", "203.0.113.20"];
/** What `--never-bind` lists, in the histories that set it. */
export const NEVER_BIND = ["203.0.113.20/32"];
/** The same for `--route-cluster-ips`. It leaves out one IPv4 cluster IP. */
export const ROUTED = ["10.96.0.20/31", "fd00:96::/108"];

const policy = fc.constantFrom("Cluster" as const, "Local" as const);
const sometimes = <T>(value: fc.Arbitrary<T>) => fc.option(value, { freq: 2, nil: undefined });
const slot = fc.nat(SLOTS - 1);

export const spec = fc.record({
  protocol: fc.constantFrom("TCP" as const, "TCP" as const, "UDP" as const, "SCTP" as const),
  port: fc.constantFrom(80, 81),
  secondPort: fc.constantFrom(false, false, false, true),
  nodePort: fc.boolean(),
  balancer: sometimes(fc.constantFrom(...EXTERNAL)),
  externalIp: sometimes(fc.constantFrom(...EXTERNAL)),
  ranges: fc.constantFrom([], [ADMITTED_RANGE], [ADMITTED_RANGE, "10.244.1.99/32"], [NODE_RANGE], ["0.0.0.0/0"]),
  externalPolicy: policy,
  internalPolicy: fc.constantFrom("Cluster" as const, "Cluster" as const, "Local" as const),
  affinitySeconds: fc.constantFrom(0, 600),
  scheduler: fc.constantFrom(undefined, "mh", "lc"),
  slowStart: fc.constantFrom(undefined, undefined, undefined, "9s"),
  directReturn: fc.boolean(),
  dualStack: fc.constantFrom(false, false, true),
});
export const pods = fc.tuple(...PODS.map(() => fc.constantFrom("absent", "ready", "ready", "terminating", "unready")));
/** Of the second pod on each node, which has a slice of its own. */
const weight = fc.constantFrom(undefined, undefined, undefined, 0, 5);
const code = fc.constantFrom<KernelErrorCode>("failed", "timeout", "interrupted", "invalid", "busy");

export type Spec = typeof spec extends fc.Arbitrary<infer T> ? T : never;
export const DAMAGE = [
  "virtual",
  "real",
  "weight",
  "stray-real",
  "member",
  "set",
  "address",
  "device",
  "chain",
  "jumps",
  "routing",
  "tunnel",
  "everything",
] as const;

export const WIPES = ["ipvs", "sets", "nat", "filter", "mangle", "device", "routes"] as const;

const damage = { what: fc.constantFrom(...DAMAGE), pick: fc.nat(50) };
const refusal = {
  name: fc.constantFrom(
    "add-member",
    "delete-member",
    "add-real",
    "update-real",
    "delete-real",
    "delete-virtual",
    "set-chain",
    "bind-address",
    "open-tunnel",
    "close-tunnel",
    "listHostAddresses",
    "listVirtuals",
    "listMembers",
    "readTable",
  ),
  times: fc.constantFrom(1, 5, 30),
};

const change = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.record({ do: fc.constant("put" as const), slot, spec, pods, weight, sliceFirst: fc.boolean() }),
  },
  { weight: 3, arbitrary: fc.record({ do: fc.constant("endpoints" as const), slot, pods, weight }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("delete" as const), slot }) },
);

const step = fc.oneof(
  { weight: 10, arbitrary: change },
  {
    weight: 1,
    arbitrary: fc.record({ do: fc.constant("relist" as const), missed: fc.array(change, { maxLength: 3 }) }),
  },
  {
    weight: 3,
    arbitrary: fc.record({ do: fc.constant("wait" as const), ms: fc.constantFrom(100, 1000, 6000, 31_000) }),
  },
  {
    weight: 3,
    arbitrary: fc.record({
      do: fc.constant("fail" as const),
      after: fc.nat(20),
      times: fc.integer({ min: 1, max: 4 }),
      code,
      landed: fc.boolean(),
    }),
  },
  {
    weight: 3,
    arbitrary: fc.record({
      do: fc.constant("refuse" as const),
      ...refusal,
      thenWaitMs: fc.constantFrom(0, 31_000),
    }),
  },
  {
    weight: 1,
    arbitrary: fc.record({ do: fc.constant("stall" as const), after: fc.nat(20), ms: fc.constantFrom(50, 5000) }),
  },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("jam" as const), slot }) },
  {
    weight: 2,
    arbitrary: fc.record({
      do: fc.constant("iptables-down" as const),
      /** Which of our chains is flushed first. */
      flush: sometimes(fc.nat(50)),
      readable: fc.boolean(),
      restart: fc.boolean(),
    }),
  },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("iptables-up" as const) }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("skip-in-dump" as const) }) },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("crash" as const), after: fc.nat(20) }) },
  {
    weight: 1,
    arbitrary: fc.record({
      do: fc.constant("restart" as const),
      switchSemantics: fc.boolean(),
      switchNeverBind: fc.constantFrom(false, false, true),
      switchRoutes: fc.constantFrom(false, false, true),
      switchDirectReturn: fc.constantFrom(false, false, true),
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({ do: fc.constant("damage" as const), ...damage }),
  },
  {
    weight: 3,
    arbitrary: fc.record({
      do: fc.constant("outage" as const),
      damage: fc.array(fc.record(damage), { maxLength: 2 }),
      missed: fc.array(change, { maxLength: 3 }),
      refusal: sometimes(fc.record(refusal)),
    }),
  },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("wipe" as const), what: fc.constantFrom(...WIPES) }) },
  {
    weight: 3,
    arbitrary: fc.record({
      do: fc.constant("node-b" as const),
      /** Each but the last leaves SYNs unanswered. */
      is: fc.constantFrom("dead", "dead", "without pods", "firewalled", "well"),
    }),
  },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("foreign" as const), pick: fc.nat(50) }) },
  {
    weight: 1,
    arbitrary: fc.record({
      do: fc.constant("label" as const),
      nodes: fc.constantFrom<string[]>(["node-a", "node-b"], ["node-a"], ["node-b"]),
    }),
  },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("connections" as const) }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("node-address" as const) }) },
);

export const history = fc.record({
  semantics: fc.constantFrom("compatible" as const, "strict" as const),
  neverBind: fc.constantFrom(false, false, true),
  routesClusterIps: fc.constantFrom(false, false, true),
  /** With `--direct-return`, and `localhost` in `nodePortAddresses`. Both nodes have the label at first in any case. */
  directReturn: fc.constantFrom(false, false, true),
  /** A pass takes one entry of the backlog, so that writes meet in every order. */
  shortPasses: fc.constantFrom(false, false, true),
  /** Polling costs time, and without it damage stays unknown for longer. */
  watchesForWipes: fc.constantFrom(false, false, false, true),
  failover: fc.constantFrom(false, false, false, true),
  drainTimeoutMs: fc.constantFrom(0, 4000),
  steps: fc.array(step, { maxLength: 20, size: "max" }),
});

export type Change = typeof change extends fc.Arbitrary<infer T> ? T : never;
export type Step = typeof step extends fc.Arbitrary<infer T> ? T : never;
export type History = typeof history extends fc.Arbitrary<infer T> ? T : never;

/** Each slot is a namespace of its own, with a Service of the same name. */
export const keyOf = (index: number): string => `team-${index}/web`;

export function serviceOf(index: number, each: Spec, createdAt: number): Service {
  const clusterIps = [`10.96.0.${20 + index}`, ...(each.dualStack ? [`fd00:96::${20 + index}`] : [])];
  return service("web", "", {
    namespace: `team-${index}`,
    createdAt,
    clusterIps,
    ports: (each.secondPort ? PORT_NAMES : PORT_NAMES.slice(0, 1)).map((name, at) => ({
      name,
      protocol: each.protocol,
      port: at === 0 ? each.port : 80 + 81 - each.port,
      nodePort: each.nodePort ? 30080 + 10 * at + index : 0,
    })),
    balancer: each.balancer,
    externalIps: each.externalIp ? [each.externalIp] : [],
    sourceRanges: each.ranges,
    externalPolicy: each.externalPolicy,
    internalPolicy: each.internalPolicy,
    affinitySeconds: each.affinitySeconds,
    annotations: {
      ...(each.scheduler && { "ipvs-proxy/scheduler": each.scheduler }),
      ...(each.directReturn && { "ipvs-proxy/forwarding": "direct-return" }),
      ...(each.slowStart && { "ipvs-proxy/slow-start": each.slowStart }),
    },
  });
}

export function slicesOf(index: number, states: readonly string[], weight?: number): EndpointSlice[] {
  const ports = (["TCP", "UDP", "SCTP"] as const).flatMap((protocol) =>
    PORT_NAMES.map((name, at) => ({ name, protocol, port: 8080 + at })),
  );
  return (["IPv4", "IPv6"] as const).flatMap((family) =>
    [0, 1].map((half) => {
      const listed = PODS.flatMap((pod, at) => {
        const address = family === "IPv4" ? pod : pod.replace(/10\.244\.(\d)\./, "fd00:244:$1::");
        const make = { ready: endpoint, terminating, unready }[states[at]!];
        return make && at % 2 === half ? make(address) : [];
      });
      const annotations = half === 1 && weight !== undefined ? { "ipvs-proxy/weight": String(weight) } : {};
      return slice("web", listed, {
        namespace: `team-${index}`,
        name: `web-${family}-${half}`,
        family,
        ports,
        annotations,
      });
    }),
  );
}
