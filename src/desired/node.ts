// What the Node object, the host and the settings say about this node, boiled down.
import {
  cidrContains,
  familyOf,
  hostPrefixLength,
  isInAny,
  isIpv6LinkLocal,
  isLoopback,
  networkOf,
  type Address,
  type Cidr,
  type Family,
} from "../model/address.js";
import { realKey, type RealId } from "../model/ipvs.js";
import type { InterfaceAddress } from "../model/network.js";
import type { ClusterView } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import { API_SERVICE, takesNodePorts } from "./delivery.js";
import type { Match } from "./rule.js";

export interface HostFacts {
  readonly families: readonly Family[];
  /** On every interface but `kube-ipvs0`. */
  readonly addresses: readonly InterfaceAddress[];
  readonly gateways: readonly Address[];
  /** Of every route, the gateways included. */
  readonly nextHops?: readonly Address[] | undefined;
  /**
   * Addresses that were protected when a Service named them. An API server leaves its slice while it restarts, and if
   * every node made its address local then, it could never come back.
   */
  readonly formerlyProtected?: readonly Address[] | undefined;
  /** Balancers' addresses that another host has sent packets from. */
  readonly heard?: readonly Address[] | undefined;
  /** Schedulers that the kernel has refused. */
  readonly missingSchedulers?: readonly string[] | undefined;
  /** The families whose IPIP device another program uses. */
  readonly sharedTunnels?: readonly Family[] | undefined;
}

/** Plain data in a stable order, so that two can be compared as JSON, but for `nextHops` and `labelledNodes`. */
export interface NodeFacts {
  readonly settings: ProxySettings;
  readonly families: readonly Family[];
  readonly zone: string | undefined;
  /** At most one per family. */
  readonly nodeIps: readonly Address[];
  /** All that the Node lists, on an interface or not. */
  readonly nodeAddresses: readonly Address[];
  readonly podCidrs: readonly Cidr[];
  readonly hostAddresses: readonly Address[];
  readonly localNetworks: readonly Cidr[];
  readonly broadcastAddresses: readonly Address[];
  readonly nodePortAddresses: readonly Address[];
  /** Addresses that this node must go on reaching, each with what it is. */
  readonly protectedAddresses: Readonly<Record<Address, string>>;
  /** Where the API server listens. */
  readonly apiEndpoints: readonly RealId[];
  readonly heardAddresses: readonly Address[];
  readonly nextHops: ReadonlySet<Address>;
  readonly missingSchedulers: readonly string[];
  /** The families in which this node takes tunnelled packets. */
  readonly tunnels: readonly Family[];
  readonly sharedTunnels: readonly Family[];
  /** This Node has the label for direct return, whether or not the daemon has the flag. */
  readonly isLabelled: boolean;
  /** With the flag, the addresses of each Node that has the label, this one included. */
  readonly labelledNodes: ReadonlyMap<string, readonly Address[]>;
}

export function nodeFacts(cluster: ClusterView, host: HostFacts, settings: ProxySettings): NodeFacts {
  const usable = host.addresses.filter(({ address }) => !isLoopback(address) && !isIpv6LinkLocal(address));
  const hostAddresses = sortedSet(usable.map(({ address }) => address));
  const candidates = [
    ...(settings.nodeIpOverride === undefined ? [] : [settings.nodeIpOverride]),
    ...(cluster.node?.addresses ?? usable.map(({ address }) => address)),
  ];
  const nodeIps = host.families.flatMap((family) => candidates.find((address) => familyOf(address) === family) ?? []);
  const networks = usable.filter(({ address, prefixLength }) => prefixLength < hostPrefixLength(familyOf(address)));

  const apiSlices = cluster.slices(API_SERVICE);
  const apiAddresses = apiSlices.flatMap((slice) => slice.endpoints.map(({ address }) => address));
  const apiEndpoints = apiSlices.flatMap(({ endpoints, ports }) =>
    endpoints.flatMap(({ address }) => ports.map(({ port }) => ({ address, port }))),
  );
  const protectedAddresses: Record<Address, string> = {};
  for (const address of sortedSet(host.formerlyProtected ?? []))
    protectedAddresses[address] = "one that the API server or a gateway had";
  for (const address of sortedSet(host.gateways)) protectedAddresses[address] = "the default gateway";
  for (const address of sortedSet([...settings.apiServerAddresses, ...apiAddresses])) {
    protectedAddresses[address] = "an address of the API server";
  }

  const labelled = settings.directReturn ? [cluster.node, ...(cluster.labelledNodes?.values() ?? [])] : [];

  return {
    settings,
    families: host.families,
    zone: cluster.node?.zone,
    nodeIps,
    nodeAddresses: cluster.node?.addresses ?? [],
    podCidrs: cluster.node?.podCidrs ?? [],
    hostAddresses,
    localNetworks: sortedSet(networks.map(({ address, prefixLength }) => networkOf(address, prefixLength))),
    broadcastAddresses: sortedSet(networks.flatMap(broadcastOf)),
    nodePortAddresses: hostAddresses.filter(
      (address) => host.families.includes(familyOf(address)) && takesNodePorts(address, nodeIps, settings),
    ),
    protectedAddresses: Object.fromEntries(Object.entries(protectedAddresses).sort()),
    apiEndpoints: apiEndpoints.sort((a, b) => (realKey(a) < realKey(b) ? -1 : 1)),
    heardAddresses: settings.semantics === "strict" ? sortedSet(host.heard ?? []) : [],
    nextHops: new Set(host.gateways.concat(host.nextHops ?? [])),
    missingSchedulers: sortedSet(host.missingSchedulers ?? []),
    tunnels: settings.directReturn ? nodeIps.map(familyOf) : [],
    sharedTunnels: host.sharedTunnels ?? [],
    isLabelled: cluster.node?.directReturn === true,
    labelledNodes: new Map(labelled.flatMap((each) => (each?.directReturn ? [[each.name, each.addresses]] : []))),
  };
}

/** IPv6 has none, and neither has a /31. */
function broadcastOf({ address, prefixLength }: InterfaceAddress): Address[] {
  if (familyOf(address) === "IPv6" || prefixLength > 30) return [];
  const hostBits = 0xffffffff >>> prefixLength;
  const octets = address.split(".").map((octet, index) => Number(octet) | ((hostBits >>> (24 - 8 * index)) & 255));
  return [octets.join(".")];
}

/** The match for traffic from pods that `detectLocalMode` gives, if it gives one. */
export function configuredPodMatch(node: NodeFacts, family: Family): Match | undefined {
  const detection = node.settings.detectLocal;
  switch (detection.mode) {
    case "BridgeInterface":
      return { kind: "in-interface", name: detection.name };
    case "InterfaceNamePrefix":
      return { kind: "in-interface", name: `${detection.prefix}+` };
    case "ClusterCIDR":
      return sourceIn(detection.cidrs, family);
    case "NodeCIDR":
      return sourceIn(node.podCidrs, family);
  }
}

/** The same, or else by the Node's pod ranges. kube-proxy's rules for cluster IPs do not look that far. */
export function podMatch(node: NodeFacts, family: Family): Match | undefined {
  return configuredPodMatch(node, family) ?? sourceIn(node.podCidrs, family);
}

/** The node's IP of this family if it is among the addresses, or else the first of that family. */
export function primaryOf(addresses: readonly Address[], family: Family, { nodeIps }: NodeFacts): Address | undefined {
  const ofFamily = addresses.filter((address) => familyOf(address) === family);
  return ofFamily.find((address) => nodeIps.includes(address)) ?? ofFamily[0];
}

/** Whether a client is the node or a pod. Nothing if only its interface could tell. */
export function isInCluster(node: NodeFacts, source: Address): boolean | undefined {
  if (node.hostAddresses.includes(source)) return true;
  const pods = podMatch(node, familyOf(source));
  if (pods?.kind === "source") return cidrContains(pods.cidr, source);
  return sourceIn(node.podCidrs, familyOf(source)) && isInAny(node.podCidrs, source);
}

function sourceIn(cidrs: readonly Cidr[], family: Family): Match | undefined {
  const cidr = cidrs.find((each) => familyOf(each) === family);
  return cidr === undefined ? undefined : { kind: "source", cidr };
}

function sortedSet(values: readonly string[]): string[] {
  return [...new Set(values)].sort();
}
