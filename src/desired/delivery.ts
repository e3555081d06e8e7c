// Which addresses a Service may have, and how their packets come to IPVS. Making an address local takes all of its
// ports and cuts the node off from any host that really has it, so nothing else decides that.
import { familyOf, hostPrefixLength, isInAny, type Address, type Family } from "../model/address.js";
import type { VirtualId } from "../model/ipvs.js";
import { serviceKey, type Service, type ServiceKey } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import type { NodeFacts } from "./node.js";

export type Delivery =
  | "host" // Another interface of this node has it.
  | "bound" // We bind it to kube-ipvs0.
  | "routed" // We give it a route in the local table.
  | "dnat"; // It stays with its owner, and DNAT sends only the Service's ports to the cluster IP.

/** Its endpoints are the API server's addresses. */
export const API_SERVICE: ServiceKey = "default/kubernetes";

/** By their canonical spelling: 0/8, 127/8, 224/4, 255.255.255.255, ::, ::1, fe80::/10 and ff00::/8. */
const UNSERVABLE = /^(?:(?:0|127|22[4-9]|23\d)\.|255\.255\.255\.255$|::1?$|(?:fe[89ab]|ff\w)\w:)/;
/** 169.254.169.0/24, AWS's fd00:ec2::/32 and Azure's 168.63.129.16. */
const CLOUD_SERVICES = /^(?:169\.254\.169\.|fd00:ec2:|168\.63\.129\.16$)/;
const IPV4_LINK_LOCAL = ["169.254.0.0/16"];
const KUBELET_PORT = 10250;

/** The API server takes any address as a balancer's. Serving 127.0.0.1 would shut every loopback port of the host. */
export function reasonNotToServe(address: Address, node: NodeFacts): string | undefined {
  if (UNSERVABLE.test(address)) return "a loopback, link-local, multicast, broadcast or unspecified address";
  return node.broadcastAddresses.includes(address) ? "the broadcast address of one of this node's networks" : undefined;
}

/** DNAT needs a cluster IP to lead to, so a cluster IP that is another host's cannot be served at all. */
export function reasonNotToServeClusterIp(address: Address, service: Service, node: NodeFacts): string | undefined {
  if (node.hostAddresses.includes(address)) return undefined;
  const reason = reasonNotToServe(address, node) ?? neededAs(address, node);
  // A pod's kubeconfig names the API server by this very cluster IP.
  const isNamed = node.settings.apiServerAddresses.includes(address) && serviceKey(service) === API_SERVICE;
  return isNamed && !node.nextHops.has(address) ? undefined : reason;
}

/** Even by DNAT, taking one of these ports would take the node out of its cluster. */
export function reasonNotToServePort(id: VirtualId, service: Service, node: NodeFacts): string | undefined {
  const { protocol, address, port } = id;
  if (protocol !== "TCP") return undefined;
  if (node.apiEndpoints.some((each) => each.port === port && each.address === address)) return "the API server's";
  // An address that the cluster assigned may be the very way to the API server.
  const { apiServerAddresses, apiServerPort } = node.settings;
  const isNamed = port === apiServerPort && apiServerAddresses.includes(address);
  if (isNamed && service.externalIps.includes(address) && !balancersOf(service).has(address)) return "the API server's";
  if (port === node.settings.healthPort && isOwn(address, node)) return "the one that this proxy is probed on";
  const isKubelet = port === KUBELET_PORT && (isOwn(address, node) || protectionIn(service, address, node));
  return isKubelet ? "a kubelet's" : undefined;
}

export function clusterIpDelivery(address: Address, node: NodeFacts): Delivery {
  if (node.hostAddresses.includes(address)) return "host";
  return isInAny(node.settings.routeClusterIps, address) ? "routed" : "bound";
}

export function routesClusterIps({ settings }: NodeFacts, family: Family): boolean {
  return settings.routeClusterIps.some((range) => familyOf(range) === family);
}

/** For an external IP, a balancer's address, or one that takes node ports. */
export function deliveryOf(address: Address, service: Service, node: NodeFacts): Delivery {
  if (node.hostAddresses.includes(address)) return "host";
  if (reasonForDnat(address, service, node) !== undefined) return "dnat";
  return node.settings.semantics === "strict" ? "routed" : "bound";
}

/** Why the address may be another host's, as what it is: "the default gateway". */
export function reasonForDnat(address: Address, service: Service, node: NodeFacts): string | undefined {
  const protection = protectionIn(service, address, node);
  const { semantics, strictArp, detectLocal } = node.settings;
  if (protection !== undefined || semantics === "compatible") return protection;
  if (!balancersOf(service).has(address)) return "an external IP, which may be any host's";
  if (isInAny(IPV4_LINK_LOCAL, address)) return "link-local, and so may be any neighbour's";
  if (node.heardAddresses.includes(address)) return "one that another host sends from";
  if (node.nodeAddresses.includes(address)) return "this node's, on a router that translates it";
  if (detectLocal.mode === "ClusterCIDR" && isInAny(detectLocal.cidrs, address)) return "in the cluster's pod range";
  // With strictARP the node answers ARP only for its interfaces' addresses, and leaves the rest to a layer-2 speaker.
  return !strictArp && isOnLocalNetwork(address, node) ? "on one of this node's networks" : undefined;
}

/** Why an address of this Service must not be local under either semantics, even for a moment longer. */
export function protectionIn(service: Service, address: Address, node: NodeFacts): string | undefined {
  const protection = protectionOf(address, node);
  if (protection !== undefined || isOwn(address, node)) return protection;
  const balancers = balancersOf(service);
  const isBesideOwn =
    balancers.has(address) && node.hostAddresses.concat(node.nodeAddresses).some((own) => balancers.has(own));
  return isBesideOwn ? "in an ingress list that names this node, and so probably another node's" : undefined;
}

/** The same, whichever Service names it. */
export function protectionOf(address: Address, node: NodeFacts): string | undefined {
  const need = neededAs(address, node);
  if (need !== undefined) return need;
  if (isInAny(node.podCidrs, address)) return "in this node's pod range";
  return isInAny(node.settings.neverBind, address) ? "listed in --never-bind" : undefined;
}

/** For an address on one of the host's interfaces. */
export function takesNodePorts(address: Address, nodeIps: readonly Address[], settings: ProxySettings): boolean {
  const family = familyOf(address);
  const primary = nodeIps.map((nodeIp) => `${nodeIp}/${hostPrefixLength(familyOf(nodeIp))}`);
  const wanted = settings.nodePortAddresses.flatMap((range) => (range === "primary" ? primary : range));
  const ranges = wanted.filter((range) => familyOf(range) === family);
  // In kube-proxy, a list that says nothing about a family does not restrict it.
  const restricts = settings.semantics === "strict" ? settings.nodePortAddresses.length > 0 : ranges.length > 0;
  return !UNSERVABLE.test(address) && (!restricts || isInAny(ranges, address));
}

export function isOnLocalNetwork(address: Address, node: NodeFacts): boolean {
  return isInAny(node.localNetworks, address);
}

/** Another host is known to have the address, and this one to depend on it. */
function neededAs(address: Address, node: NodeFacts): string | undefined {
  if (CLOUD_SERVICES.test(address)) return "a cloud's metadata, DNS or time service";
  return node.protectedAddresses[address] ?? (node.nextHops.has(address) ? "the next hop of a route" : undefined);
}

function isOwn(address: Address, node: NodeFacts): boolean {
  return node.hostAddresses.includes(address) || node.nodeAddresses.includes(address);
}

let last: { readonly service: Service; readonly balancers: ReadonlySet<Address> } | undefined;

/** k3s lists every node in a Service. Its front ends are asked about in a row, so only the last set is kept. */
function balancersOf(service: Service): ReadonlySet<Address> {
  if (last?.service !== service) {
    const addresses = service.ingress.filter(({ mode }) => mode === "VIP").map(({ address }) => address);
    last = { service, balancers: new Set(addresses) };
  }
  return last.balancers;
}
