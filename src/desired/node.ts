// What the Node object, the host and the settings say about this node, boiled down.
import {
  cidrContains,
  familyOf,
  hostPrefixLength,
  isIpv6LinkLocal,
  isLoopback,
  networkOf,
  type Address,
  type Cidr,
  type Family,
} from "../model/address.js";
import type { InterfaceAddress } from "../model/network.js";
import type { ClusterView, ServiceKey } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";

/** Its endpoints are the API server's addresses. */
export const API_SERVICE: ServiceKey = "default/kubernetes";

export interface HostFacts {
  readonly families: readonly Family[];
  /** On every interface but `kube-ipvs0`. */
  readonly addresses: readonly InterfaceAddress[];
  readonly gateways: readonly Address[];
  /**
   * Addresses that were vital when a Service named them. An API server leaves its slice while it restarts, and if every
   * node bound its address then, it could never come back.
   */
  readonly formerlyVital?: readonly Address[] | undefined;
  /** Schedulers that the kernel has refused. */
  readonly missingSchedulers?: readonly string[] | undefined;
}

/** Plain data in a stable order, so that two can be compared as JSON. */
export interface NodeFacts {
  readonly settings: ProxySettings;
  readonly families: readonly Family[];
  readonly zone: string | undefined;
  /** At most one per family. */
  readonly nodeIps: readonly Address[];
  readonly podCidrs: readonly Cidr[];
  readonly hostAddresses: readonly Address[];
  readonly localNetworks: readonly Cidr[];
  readonly nodePortAddresses: readonly Address[];
  /** Addresses that this node must go on reaching, each with what it is. */
  readonly vitalAddresses: Readonly<Record<Address, string>>;
  readonly missingSchedulers: readonly string[];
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

  const apiEndpoints = cluster.slices(API_SERVICE).flatMap((slice) => slice.endpoints.map(({ address }) => address));
  const vitalAddresses: Record<Address, string> = {};
  for (const address of sortedSet(host.formerlyVital ?? []))
    vitalAddresses[address] = "one that the API server or a gateway had";
  for (const address of sortedSet(host.gateways)) vitalAddresses[address] = "the default gateway";
  for (const address of sortedSet([...settings.apiServerAddresses, ...apiEndpoints])) {
    vitalAddresses[address] = "an address of the API server";
  }

  return {
    settings,
    families: host.families,
    zone: cluster.node?.zone,
    nodeIps,
    podCidrs: cluster.node?.podCidrs ?? [],
    hostAddresses,
    localNetworks: sortedSet(networks.map(({ address, prefixLength }) => networkOf(address, prefixLength))),
    nodePortAddresses: hostAddresses.filter(
      (address) => host.families.includes(familyOf(address)) && takesNodePorts(address, nodeIps, settings),
    ),
    vitalAddresses: Object.fromEntries(Object.entries(vitalAddresses).sort()),
    missingSchedulers: sortedSet(host.missingSchedulers ?? []),
  };
}

function takesNodePorts(address: Address, nodeIps: readonly Address[], settings: ProxySettings): boolean {
  const family = familyOf(address);
  const wanted =
    settings.nodePortAddresses === "primary"
      ? nodeIps.map((nodeIp) => `${nodeIp}/${hostPrefixLength(familyOf(nodeIp))}`)
      : settings.nodePortAddresses;
  // As in kube-proxy, a list that says nothing about a family does not restrict it.
  const ranges = wanted.filter((range) => familyOf(range) === family);
  return ranges.length === 0 || ranges.some((range) => cidrContains(range, address));
}

/** The iptables match for traffic from pods, or `undefined` if the settings give no way to tell. */
export function podMatch(node: NodeFacts, family: Family): string | undefined {
  const detection = node.settings.detectLocal;
  if (detection.mode === "BridgeInterface") return `-i ${detection.name}`;
  if (detection.mode === "InterfaceNamePrefix") return `-i ${detection.prefix}+`;
  const cidrs = detection.mode === "ClusterCIDR" ? detection.cidrs : node.podCidrs;
  const cidr = cidrs.find((each) => familyOf(each) === family);
  return cidr === undefined ? undefined : `-s ${cidr}`;
}

/** Why an external address must not be made local, if there is a reason besides strict semantics. */
export function reasonNotToBind(node: NodeFacts, address: Address): string | undefined {
  const listed = node.settings.neverBind.some((range) => cidrContains(range, address));
  return node.vitalAddresses[address] ?? (listed ? "listed in --never-bind" : undefined);
}

function sortedSet(values: readonly string[]): string[] {
  return [...new Set(values)].sort();
}
