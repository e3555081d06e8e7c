// One address and port of a Service, with everything that the kernel needs in order to serve it.
import {
  cidrContains,
  familyOf,
  hostPrefixLength,
  prefixLengthOf,
  type Address,
  type Family,
} from "../model/address.js";
import type { Rule } from "../model/iptables.js";
import { PROTOCOL_NUMBERS, virtualKey, type VirtualId, type VirtualKey, type VirtualServer } from "../model/ipvs.js";
import type { Service, ServiceKey, ServicePort } from "../model/objects.js";
import type { Scheduling } from "./annotations.js";
import { detourTo, type Detour } from "./detour.js";
import type { Candidate, Reach } from "./endpoints.js";
import { reasonNotToBind, type NodeFacts } from "./node.js";
import { networkMember, nodePortMember, portMember, SETS, type SetMember, type SetRole } from "./sets.js";

export type FrontEndKind = "cluster-ip" | "load-balancer" | "external-ip" | "node-port";

/** How packets for the address come to IPVS. */
export type Delivery =
  | "bound" // We bind it to kube-ipvs0.
  | "captured" // We route only the Service's ports to the local host.
  | "host"; // Another interface of this node has it.

/** What makes a group of shared rules necessary: a set in use, or captured addresses. */
export type Need = SetRole | "capture";

export interface FrontEnd {
  readonly key: VirtualKey;
  readonly service: ServiceKey;
  readonly kind: FrontEndKind;
  readonly family: Family;
  readonly port: ServicePort;
  readonly virtual: VirtualServer;
  readonly delivery: Delivery;
  readonly candidates: readonly Candidate[];
  /** What `reals` was selected with. It is `cluster` under a Local policy that has fallen back. */
  readonly reach: Reach;
  readonly reals: readonly Candidate[];
  readonly members: readonly SetMember[];
  /** Needs beyond the sets in `members`, so that a change of endpoints alone never changes the shared rules. */
  readonly needs: readonly Need[];
  /** Its rule in KUBE-IPVS-OUT-FILTER, if its source ranges leave the node out. */
  readonly nodeBlock: Rule | undefined;
  readonly detour: Detour | undefined;
}

/** What the front ends of one Service port share, in one family. */
export interface PortContext {
  readonly key: ServiceKey;
  readonly service: Service;
  readonly port: ServicePort;
  readonly family: Family;
  readonly node: NodeFacts;
  readonly scheduling: Scheduling;
  readonly candidates: readonly Candidate[];
  readonly selected: Readonly<Record<Reach, readonly Candidate[]>>;
  readonly hairpins: readonly SetMember[];
}

type Draft = { -readonly [Field in keyof FrontEnd]: FrontEnd[Field] } & { members: SetMember[] };

const NO_NEEDS: readonly Need[] = [];

/** `hasExternal` says whether the port has any other kind of front end. */
export function clusterFrontEnd(context: PortContext, address: Address, hasExternal: boolean): FrontEnd {
  const { service, node, selected } = context;
  // kube-proxy falls back to remote endpoints only if some other front end made it compute them.
  const fallsBack = selected.local.length === 0 && hasExternal && node.settings.semantics === "compatible";
  const reach = service.internalPolicy === "Local" && !fallsBack ? "local" : "cluster";
  const draft = begin(context, "cluster-ip", address, "bound", reach);
  join(draft, "clusterIp");
  if (service.healthCheckNodePort !== 0) join(draft, "healthCheck", String(service.healthCheckNodePort));
  return draft;
}

export function externalFrontEnd(
  context: PortContext,
  kind: Exclude<FrontEndKind, "cluster-ip">,
  address: Address,
): FrontEnd {
  const { service, node, selected, port } = context;
  const local = service.externalPolicy === "Local";
  const reach = local && selected.local.length > 0 ? "local" : "cluster";
  const draft = begin(context, kind, address, deliveryOf(address, node), reach);

  if (kind === "node-port") {
    join(draft, `nodePort${port.protocol}`, nodePortMember(draft.virtual));
    if (local) join(draft, `nodePortLocal${port.protocol}`, nodePortMember(draft.virtual));
  } else if (kind === "external-ip") {
    join(draft, local ? "externalIpLocal" : "externalIp");
  } else {
    join(draft, "loadBalancer");
    if (local) join(draft, "loadBalancerLocal");
    restrictSources(draft, context);
  }

  if (draft.delivery === "captured") {
    if (address in node.vitalAddresses) join(draft, "vital", address);
    draft.needs = ["capture", "refusing"];
    if (draft.reals.length === 0) join(draft, "refusing");
  }
  if (local && node.settings.semantics === "strict") separateClients(draft, context);
  else if (local && reach === "cluster" && draft.delivery === "bound") masqueradeNode(draft);
  return draft;
}

export function deliveryOf(address: Address, node: NodeFacts): Delivery {
  if (node.hostAddresses.includes(address)) return "host";
  return node.settings.semantics === "strict" || reasonNotToBind(node, address) !== undefined ? "captured" : "bound";
}

function begin(context: PortContext, kind: FrontEndKind, address: Address, delivery: Delivery, reach: Reach): Draft {
  const { service, port, scheduling } = context;
  const virtual: VirtualServer = {
    protocol: port.protocol,
    address,
    port: kind === "node-port" ? port.nodePort : port.port,
    scheduler: scheduling.scheduler,
    flags: scheduling.flags,
    persistenceSeconds: service.affinitySeconds,
  };
  const draft: Draft = {
    key: virtualKey(virtual),
    service: context.key,
    kind,
    family: context.family,
    port,
    virtual,
    delivery,
    candidates: context.candidates,
    reach,
    reals: context.selected[reach],
    members: [...context.hairpins],
    needs: NO_NEEDS,
    nodeBlock: undefined,
    detour: undefined,
  };
  if (delivery === "bound") join(draft, "bound", address);
  return draft;
}

function join(draft: Draft, role: SetRole, member = portMember(draft.virtual)): void {
  draft.members.push({ set: SETS[draft.family][role], member });
}

function restrictSources(draft: Draft, { service, node, family }: PortContext): void {
  const ranges = service.sourceRanges.filter((range) => familyOf(range) === family);
  // A set cannot hold a /0, which admits everyone anyway.
  if (ranges.length === 0 || ranges.some((range) => prefixLengthOf(range) === 0)) return;

  const { address } = draft.virtual;
  for (const range of ranges) join(draft, "sourceCidr", networkMember(draft.virtual, range));
  join(draft, "firewalled");
  if (node.settings.semantics === "strict" || draft.delivery === "captured") join(draft, "checkedEarly");

  // A process on the node sends to a local address from that same address.
  if (node.nodeIps.some((nodeIp) => ranges.some((range) => cidrContains(range, nodeIp)))) {
    join(draft, "sourceIp", `${portMember(draft.virtual)},${address}`);
  } else {
    draft.nodeBlock = nodeBlockOf(draft.virtual);
  }
}

export function nodeBlockOf({ address, port, protocol }: VirtualId): Rule {
  const match = `-m ipvs --vproto ${PROTOCOL_NUMBERS[protocol]} --vaddr ${address} --vport ${port}`;
  return `-s ${address}/${hostPrefixLength(familyOf(address))} ${match} -j DROP`;
}

/**
 * The node's own packets leave with the bound address as their source, which a remote pod cannot answer. The hairpin
 * set already masquerades by endpoint and source, so this needs no rule, and kube-proxy can tidy it away.
 */
function masqueradeNode(draft: Draft): void {
  const { protocol, address: source } = draft.virtual;
  for (const { address, port } of draft.reals) {
    join(draft, "loopBack", `${portMember({ protocol, address, port })},${source}`);
  }
}

/** Outside clients reach only local endpoints; pods and the node reach them all. */
function separateClients(draft: Draft, { key, service, port, family, node, selected }: PortContext): void {
  draft.needs = [...draft.needs, "clusterOnly"];
  if (draft.reach === "cluster") {
    if (draft.reals.length > 0) join(draft, "clusterOnly");
    return;
  }
  const sameForAll =
    selected.cluster.length === selected.local.length && selected.cluster.every((candidate) => candidate.local);
  // A packet that is still marked when it is routed to a captured address comes straight back. We clear the mark, but
  // a network plugin can skip that rule, so the Service's own addresses, the likely case, are left out as well.
  const loops = ({ address, local }: Candidate): boolean =>
    draft.delivery === "captured" &&
    !local &&
    (service.externalIps.includes(address) || service.ingress.some((ingress) => ingress.address === address));
  const reals = selected.cluster.filter((real) => real.weight > 0 && !loops(real));
  if (sameForAll || reals.length === 0) return;

  const variant = selected.cluster.some(loops) ? "without loops" : "";
  const portId = `${key} ${port.protocol} ${port.port} ${family} ${variant}`;
  draft.detour = detourTo(portId, draft.virtual, reals, node.settings.captureBit);
  join(draft, "detoured");
}
