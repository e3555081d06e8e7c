// One address and port of a Service, with everything that the kernel needs in order to serve it.
import { familyOf, isInAny, prefixLengthOf, type Address, type Family } from "../model/address.js";
import { virtualKey, type RealId, type VirtualKey, type VirtualServer } from "../model/ipvs.js";
import type { Service, ServiceKey, ServicePort, TrafficPolicy } from "../model/objects.js";
import type { Scheduling } from "./annotations.js";
import { compact } from "./compact.js";
import { clusterIpDelivery, deliveryOf, type Delivery } from "./delivery.js";
import type { Tunnelling } from "./direct-return.js";
import type { Candidate, Reach } from "./endpoints.js";
import { dnatRules, inClusterRule, nodeBlockRule, tunnelledRule, type FrontEndRule } from "./front-end-rules.js";
import { podMatch, type NodeFacts } from "./node.js";
import { networkMember, nodePortMember, portMember, SETS, type SetMember, type SetRole } from "./sets.js";
import { sparePort } from "./spare-ports.js";

export type ExternalKind = "load-balancer" | "external-ip" | "node-port";
export type FrontEndKind = "cluster-ip" | "spare-port" | ExternalKind;

export interface FrontEnd {
  readonly key: VirtualKey;
  readonly service: ServiceKey;
  readonly kind: FrontEndKind;
  readonly family: Family;
  readonly port: ServicePort;
  /** One behind DNAT has a virtual server too. It serves the connections that began while the address was local. */
  readonly virtual: VirtualServer;
  readonly delivery: Delivery;
  /** Sorted by key, as `reals` and `nodes` are. The planner compares them in that order. */
  readonly candidates: readonly Candidate[];
  /** What `reals` was selected with. It is `cluster` under a Local policy that has fallen back. */
  readonly reach: Reach;
  readonly reals: readonly Candidate[];
  /** Only under direct return: the nodes that are to tunnelled real servers what `candidates` are to the others. */
  readonly nodes?: readonly Candidate[];
  readonly members: readonly SetMember[];
  /** Sets whose shared rules it needs without being a member, so that a change of endpoints never waits for them. */
  readonly needs: readonly SetRole[];
  readonly rules: readonly FrontEndRule[];
}

/** The real servers of a virtual server, and the scheduler that has room for them. */
export interface Selection {
  readonly reals: readonly Candidate[];
  readonly scheduling: Scheduling;
}

/** What the front ends of one Service port share, in one family. */
export interface PortContext {
  readonly key: ServiceKey;
  readonly service: Service;
  readonly port: ServicePort;
  readonly family: Family;
  readonly clusterIp: Address;
  readonly node: NodeFacts;
  readonly candidates: readonly Candidate[];
  readonly selected: Readonly<Record<Reach, Selection>>;
  readonly hairpins: readonly SetMember[];
}

type Draft = { -readonly [Field in keyof FrontEnd]: FrontEnd[Field] } & { members: SetMember[] };

const NONE: readonly never[] = [];
const FOR_FAILOVER: readonly SetRole[] = ["unanswered", "suspects"];

export function isOnClusterIp({ kind }: FrontEnd): boolean {
  return kind === "cluster-ip" || kind === "spare-port";
}

/** Whether any of its connections may have been translated, now or when it last had an endpoint on this node. */
export function usesDnat({ delivery, needs }: FrontEnd): boolean {
  return delivery === "dnat" || needs.includes("inCluster");
}

/** `hasExternal` says whether the port has any other kind of front end. */
export function clusterFrontEnd(context: PortContext, hasExternal: boolean): FrontEnd {
  const { service, node, selected, clusterIp, port } = context;
  // kube-proxy falls back to remote endpoints only if some other front end made it compute them.
  const fallsBack = selected.local.reals.length === 0 && hasExternal && node.settings.semantics === "compatible";
  const reach = service.internalPolicy === "Local" && !fallsBack ? "local" : "cluster";
  const draft = begin(context, "cluster-ip", clusterIp, port.port, clusterIpDelivery(clusterIp, node), reach);
  join(draft, "clusterIp");
  if (node.settings.nodeFailover !== "off") draft.needs = FOR_FAILOVER;
  if (service.healthCheckNodePort !== 0) join(draft, "healthCheck", String(service.healthCheckNodePort));
  draft.members = compact(draft.members);
  return draft;
}

/** The front end, followed by the spare ports that its DNAT rules lead to. */
export function externalFrontEnds(context: PortContext, kind: ExternalKind, address: Address): FrontEnd[] {
  const { service, node, port } = context;
  const policy = externalPolicyOf(context);
  const delivery = deliveryOf(address, service, node);
  const number = kind === "node-port" ? port.nodePort : port.port;
  const draft = begin(context, kind, address, number, delivery, reachOf(context, policy));
  const frontEnds: FrontEnd[] = [draft];

  const local = policy === "Local";
  if (kind === "node-port") {
    join(draft, `nodePort${port.protocol}`, nodePortMember(draft.virtual));
    if (local) join(draft, `nodePortLocal${port.protocol}`, nodePortMember(draft.virtual));
  } else if (kind === "external-ip") {
    join(draft, local ? "externalIpLocal" : "externalIp");
  } else {
    join(draft, "loadBalancer");
    if (local) join(draft, "loadBalancerLocal");
    restrictSources(draft, context);
    // Some balancers send health checks to their own address, where nothing may be listening.
    const isListening = delivery === "routed" ? node.settings.nodePortAddresses.length === 0 : delivery !== "dnat";
    if (service.healthCheckNodePort !== 0 && !isListening) join(draft, "healthCheckDnat", address);
  }

  if (delivery === "routed") draft.needs = ["senders"];
  if (delivery === "dnat") translate(draft, context, dnatTarget(context, policy, frontEnds));
  if (local && node.settings.semantics === "strict") {
    dropOutsideClients(draft);
    draft.needs = [...draft.needs, "inCluster"];
    // A virtual server cannot tell clients apart, and with an endpoint here this one holds no other.
    if (context.candidates.some((candidate) => candidate.local)) {
      const target = dnatTarget(context, "Cluster", frontEnds);
      if (target) addRules(draft, [inClusterRule(draft.virtual, target)]);
    }
  } else if (local && draft.reach === "cluster" && delivery === "bound") masqueradeNode(draft);
  draft.members = compact(draft.members);
  return frontEnds;
}

/** A load balancer's address under direct return, followed by its spare ports. */
export function directFrontEnds(context: PortContext, address: Address, tunnelling: Tunnelling): FrontEnd[] {
  const { service, node, port } = context;
  const delivery = deliveryOf(address, service, node);
  const draft = begin(context, "load-balancer", address, port.port, delivery, "cluster", tunnelling.selection);
  draft.nodes = tunnelling.nodes;
  draft.needs = delivery === "routed" ? ["senders", "inCluster", "masqueraded"] : ["inCluster", "masqueraded"];
  join(draft, "loadBalancer");
  join(draft, "loadBalancerLocal");
  restrictSources(draft, context);

  const frontEnds: FrontEnd[] = [draft];
  // A tunnelled reply would come from an address that is local here, and routing drops those.
  const everywhere = dnatTarget(context, "Cluster", frontEnds);
  if (everywhere) addRules(draft, [inClusterRule(draft.virtual, everywhere)]);
  const here = spareFrontEnd(context, "Local");
  if (here) {
    // Another node may not know yet that our last endpoint has gone. Tunnelling again could send its packets back.
    if (here.reach === "cluster") join(here, "masqueraded");
    addRules(draft, [tunnelledRule(draft.virtual, here.virtual)]);
    frontEnds.push(here);
  }
  return frontEnds;
}

/** Where nothing tells pods from outside clients, a Local address with no endpoint here serves everyone. */
function externalPolicyOf({ service, node, family, selected }: PortContext): TrafficPolicy {
  if (service.externalPolicy === "Cluster" || node.settings.semantics === "compatible") return service.externalPolicy;
  return selected.local.reals.length > 0 || podMatch(node, family) !== undefined ? "Local" : "Cluster";
}

/** With no local endpoint, the virtual server of an external address holds the others for pods and the node. */
function reachOf({ selected }: PortContext, policy: TrafficPolicy): Reach {
  return policy === "Local" && selected.local.reals.length > 0 ? "local" : "cluster";
}

function begin(
  context: PortContext,
  kind: FrontEndKind,
  address: Address,
  port: number,
  delivery: Delivery,
  reach: Reach,
  { reals, scheduling } = context.selected[reach],
): Draft {
  const { service } = context;
  const virtual: VirtualServer = {
    protocol: context.port.protocol,
    address,
    port,
    scheduler: scheduling.scheduler,
    flags: scheduling.flags,
    persistenceSeconds: service.affinitySeconds,
  };
  const draft: Draft = {
    key: virtualKey(virtual),
    service: context.key,
    kind,
    family: context.family,
    port: context.port,
    virtual,
    delivery,
    candidates: context.candidates,
    reach,
    reals,
    members: [...context.hairpins],
    needs: NONE,
    rules: NONE,
  };
  if (delivery === "bound" || delivery === "routed") join(draft, "localAddress", address);
  return draft;
}

function join(draft: Draft, role: SetRole, member = portMember(draft.virtual)): void {
  draft.members.push({ set: SETS[draft.family][role], member });
}

function addRules(draft: Draft, rules: readonly FrontEndRule[]): void {
  draft.rules = [...draft.rules, ...rules];
  for (const { dnat } of rules) if (dnat) draft.members.push(dnat);
}

function restrictSources(draft: Draft, { service, node, family }: PortContext): void {
  const strict = node.settings.semantics === "strict";
  const ranges = service.sourceRanges.filter((range) => familyOf(range) === family);
  // kube-proxy leaves a family open if only the other has ranges. A set cannot hold a /0, which admits everyone anyway.
  if ((strict ? service.sourceRanges : ranges).length === 0 || ranges.some((range) => prefixLengthOf(range) === 0))
    return;

  for (const range of ranges) join(draft, "sourceCidr", networkMember(draft.virtual, range));
  join(draft, "firewalled");
  if (strict || usesDnat(draft)) join(draft, "checkedEarly");

  // The node sends to a bound address from that same address. `listsNode` admits its other addresses by this member too.
  if (node.nodeIps.some((nodeIp) => isInAny(ranges, nodeIp))) {
    join(draft, "sourceIp", `${portMember(draft.virtual)},${draft.virtual.address}`);
  } else {
    addRules(draft, [nodeBlockRule(draft.virtual)]);
  }
}

/** The port of the cluster IP whose virtual server follows this policy. A spare port is added to `frontEnds`. */
function dnatTarget(context: PortContext, policy: TrafficPolicy, frontEnds: FrontEnd[]): RealId | undefined {
  const { service, port, clusterIp, node } = context;
  if (policy === "Cluster" && service.internalPolicy === "Cluster") return { address: clusterIp, port: port.port };
  const spare = spareFrontEnd(context, policy);
  if (spare === undefined) return undefined;
  if (policy === "Local" && node.settings.semantics === "strict") dropOutsideClients(spare);
  frontEnds.push(spare);
  return spare.virtual;
}

function spareFrontEnd(context: PortContext, policy: TrafficPolicy): Draft | undefined {
  const { service, port, clusterIp, node } = context;
  const number = sparePort(service.ports, port, policy);
  if (number === undefined) return undefined;
  const delivery = clusterIpDelivery(clusterIp, node);
  const spare = begin(context, "spare-port", clusterIp, number, delivery, reachOf(context, policy));
  join(spare, "sparePort");
  return spare;
}

function translate(draft: Draft, { node }: PortContext, target: RealId | undefined): void {
  const { address } = draft.virtual;
  if (target) addRules(draft, dnatRules(draft.virtual, target));
  if (address in node.protectedAddresses) join(draft, "protected", address);
  if (node.heardAddresses.includes(address)) join(draft, "heard", address);
}

/** Under a Local policy, outside clients must not reach the remote endpoints that are there for pods and the node. */
function dropOutsideClients(draft: Draft): void {
  draft.needs = [...draft.needs, "clusterOnly"];
  if (draft.reach === "cluster" && draft.reals.length > 0) join(draft, "clusterOnly");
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
