// How packets for an external address come to IPVS. An address is made local only if no other host can need it.
import { cidrContains, type Address } from "../model/address.js";
import type { Service } from "../model/objects.js";
import type { NodeFacts } from "./node.js";

export type Delivery =
  | "host" // Another interface of this node has it.
  | "bound" // We bind it to kube-ipvs0.
  | "routed" // We give it a route in the local table.
  | "dnat"; // It stays with its owner, and DNAT sends only the Service's ports to the cluster IP.

/** Unspecified, loopback, multicast and broadcast addresses, and those that mean nothing without an interface. */
const UNSERVABLE = ["0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "::/127", "fe80::/10", "ff00::/8"];

export function deliveryOf(address: Address, service: Service, node: NodeFacts): Delivery {
  if (node.hostAddresses.includes(address)) return "host";
  if (reasonForDnat(address, service, node) !== undefined) return "dnat";
  return node.settings.semantics === "strict" ? "routed" : "bound";
}

/** Why the address may be another host's, as what it is: "the default gateway". */
export function reasonForDnat(address: Address, service: Service, node: NodeFacts): string | undefined {
  const protection = protectionOf(address, node);
  if (protection !== undefined || node.settings.semantics === "compatible") return protection;
  const ingress = service.ingress.filter(({ mode }) => mode === "VIP").map((each) => each.address);
  if (!ingress.includes(address)) return "an external IP, which may be any host's";
  if (cidrContains("169.254.0.0/16", address)) return "link-local, like a cloud's metadata service";
  if (node.heardAddresses.includes(address)) return "one that another host sends from";
  if (node.nextHops.has(address)) return "the next hop of a route";
  if (ingress.some((each) => node.hostAddresses.includes(each) || node.nodeAddresses.includes(each))) {
    return "in an ingress list that names this node, and so probably another node's";
  }
  // With strictARP the node answers ARP only for its interfaces' addresses, and leaves the rest to a layer-2 speaker.
  return !node.settings.strictArp && isOnLocalNetwork(address, node) ? "on one of this node's networks" : undefined;
}

/** Why the address must not be local under either semantics, even for a moment longer. */
export function protectionOf(address: Address, node: NodeFacts): string | undefined {
  const listed = node.settings.neverBind.some((range) => cidrContains(range, address));
  return node.protectedAddresses[address] ?? (listed ? "listed in --never-bind" : undefined);
}

/** The API server takes any address as a balancer's. Serving one of these would shut the host's own ports. */
export function isUnservable(address: Address, { settings }: NodeFacts): boolean {
  return settings.semantics === "strict" && UNSERVABLE.some((cidr) => cidrContains(cidr, address));
}

export function isOnLocalNetwork(address: Address, node: NodeFacts): boolean {
  return node.localNetworks.some((network) => cidrContains(network, address));
}
