// The library's functions. They deal in plain data, so that the classes behind them stay free to change.
import { parseManifests } from "./cluster/manifests/read.js";
import { ClusterStore } from "./cluster/store.js";
import { completeSettings, type GivenSettings } from "./config/given.js";
import type { HostFacts } from "./desired/node.js";
import { printRule } from "./desired/rule.js";
import { KNOWN_SETS } from "./desired/sets.js";
import { desiredState as computeState } from "./desired/state.js";
import { desiredTables } from "./desired/tables.js";
import type { Kernel, KernelReader } from "./kernel/kernel.js";
import { FAMILIES, type Address, type Family } from "./model/address.js";
import type { Member } from "./model/ipset.js";
import type { Rule, TableName } from "./model/iptables.js";
import type { RealServer, VirtualServer } from "./model/ipvs.js";
import type { ClusterView, ServiceKey } from "./model/objects.js";
import { planJson, type PlanJson } from "./print/json.js";
import { ALL_TABLES } from "./plan/rules.js";
import { formatPlan } from "./print/text.js";
import { InputError } from "./support/errors.js";
import { preview } from "./preview/preview.js";
import { applyPlan } from "./sync/write.js";

/** The objects that one node sees. Only `parseCluster` makes one. */
export interface Cluster {
  readonly nodeName: string;
}

/** What is left out has the daemon's default. */
export type Settings = GivenSettings;

export type Host = Partial<Pick<HostFacts, "families" | "addresses" | "gateways" | "nextHops">>;

/** Every list is sorted, but for the rules of a chain. */
export interface Desired {
  readonly virtualServers: readonly (VirtualServer & {
    readonly service: ServiceKey;
    readonly reals: readonly RealServer[];
  })[];
  /** By set. Empty sets are left out. */
  readonly members: Readonly<Record<string, readonly Member[]>>;
  readonly chains: readonly { family: Family; table: TableName; chain: string; rules: readonly Rule[] }[];
  readonly boundAddresses: readonly Address[];
  readonly unboundAddresses: readonly Address[];
  readonly warnings: readonly { readonly service: ServiceKey; readonly reason: string; readonly message: string }[];
}

export interface Plan {
  readonly isEmpty: boolean;
  /** Writes it in order. Throws a `KernelError` after the first step in which anything was refused. */
  apply(kernel: Kernel): Promise<void>;
  /** As `ipvs-proxy diff` prints it. */
  toString(): string;
  toJSON(): PlanJson;
}

/** Takes manifests as YAML or JSON text, or as objects. Throws an `InputError` that names what is wrong. */
export async function parseCluster(manifests: string | readonly object[], nodeName: string): Promise<Cluster> {
  if (typeof manifests !== "string" && !Array.isArray(manifests)) {
    throw new InputError("manifests: expected text, or an array of objects");
  }
  if (!nodeName) throw new InputError("nodeName: expected the name of a Node");
  const text = typeof manifests === "string" ? manifests : JSON.stringify({ kind: "List", items: manifests });
  const store = new ClusterStore(nodeName);
  await parseManifests(text, store);
  return store;
}

/** What a node should hold. It is a pure function. */
export function desiredState(cluster: Cluster, settings: Settings = {}, host: Host = {}): Desired {
  const { families = FAMILIES, addresses = [], gateways = [], nextHops = [] } = host;
  const state = computeState(
    viewOf(cluster),
    { families, addresses, gateways, nextHops },
    completeSettings(settings, cluster.nodeName),
  );
  const frontEnds = [...state.virtualKeys()].sort().flatMap((key) => state.frontEnd(key) ?? []);
  const members = [...KNOWN_SETS.values()].map((set) => [set.name, [...state.membersOf(set).things()].sort()] as const);
  return {
    virtualServers: frontEnds.map(({ virtual, service, reals }) => ({
      ...virtual,
      service,
      reals: reals.map(({ address, port, weight }) => ({ address, port, weight })),
    })),
    members: Object.fromEntries(members.filter(([, list]) => list.length > 0)),
    chains: families.flatMap((family) => {
      const tables = desiredTables(state, family);
      return ALL_TABLES.flatMap((table) =>
        [...tables[table]]
          .sort(([a], [b]) => (a < b ? -1 : 1))
          .map(([chain, rules]) => ({ family, table, chain, rules: rules.map(printRule) })),
      );
    }),
    boundAddresses: [...state.bound.things()].sort(),
    unboundAddresses: [...new Set([...state.routed.things(), ...state.dnat.things()])]
      .filter((each) => !state.bound.has(each))
      .sort(),
    warnings: [...state.services.keys()]
      .sort()
      .flatMap((service) => state.warningsOf(service).map((each) => ({ service, ...each }))),
  };
}

/** Reads the kernel, and plans what the daemon would write to it. */
export async function plan(kernel: KernelReader, cluster: Cluster, settings: Settings = {}): Promise<Plan> {
  const { operations } = await preview(kernel, viewOf(cluster), completeSettings(settings, cluster.nodeName));
  return {
    isEmpty: operations.length === 0,
    apply: (target) => applyPlan(target, operations),
    toString: () => formatPlan(operations),
    toJSON: () => planJson(operations),
  };
}

function viewOf(cluster: Cluster): ClusterView {
  if (cluster instanceof ClusterStore) return cluster;
  throw new TypeError("expected a cluster from parseCluster()");
}
