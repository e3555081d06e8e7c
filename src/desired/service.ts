// One Service with its slices, plus the node's facts, gives what the kernel should hold for it.
import { familyOf, type Family } from "../model/address.js";
import { virtualKey, type VirtualId, type VirtualKey } from "../model/ipvs.js";
import {
  asksForDirectReturn,
  serviceKey,
  type EndpointSlice,
  type Service,
  type ServiceKey,
  type ServicePort,
} from "../model/objects.js";
import { forwardingWarnings, schedulingOf, sliceWarnings } from "./annotations.js";
import { allowanceOf } from "./budget.js";
import { compact } from "./compact.js";
import type { Reservation, Title } from "./conflicts.js";
import { reasonNotToServeClusterIp } from "./delivery.js";
import { inOrder, select, type Candidate } from "./endpoints.js";
import { isOnClusterIp, type FrontEnd, type Selection } from "./front-end.js";
import { gatedService, gatedSlices, gateWarnings } from "./gates.js";
import { Listings } from "./listings.js";
import type { NodeFacts } from "./node.js";
import { markDead, NO_OVERRIDES, withoutDead, withShares, type Overrides } from "./overrides.js";
import { frontEndsOf } from "./port.js";
import { scaledToFit, tableWarnings, withRoomFor } from "./schedulers.js";
import { portMember, SETS, type SetMember } from "./sets.js";
import { abridged, frontEndWarnings, notServed, type ServiceWarning } from "./warnings.js";

/** What a `healthCheckNodePort` reports. */
export interface HealthCheck {
  readonly port: number;
  /** Distinct ready endpoint addresses on this node, for each family that the Service has. */
  readonly localEndpoints: Readonly<Partial<Record<Family, number>>>;
}

export interface DesiredService {
  readonly service: Service;
  /** Why the proxy does nothing for it, as a clause: "it is headless". */
  readonly skipped: string | undefined;
  /** What it asks for. Another Service may have a better claim to some: see `conflicts.ts`. */
  readonly frontEnds: readonly FrontEnd[];
  readonly reservations: readonly Reservation[];
  readonly healthCheck: HealthCheck | undefined;
  readonly slowStartMs?: number | undefined;
  readonly warnings: readonly ServiceWarning[];
}

const NONE: readonly never[] = [];
const NO_CLUSTER_IP = "it has no cluster IP yet; the API server assigns one, or set spec.clusterIP";

/** It never throws: a fault that one Service brings out would otherwise stop every node, at every restart. */
export function desiredService(
  service: Service,
  slices: readonly EndpointSlice[],
  node: NodeFacts,
  overrides = NO_OVERRIDES,
  key = serviceKey(service),
): DesiredService {
  const unserved = (skipped: string, reason?: ServiceWarning["reason"]): DesiredService => {
    const warnings = reason ? [{ reason, message: `skipped: ${skipped}` }] : NONE;
    return { service, skipped, frontEnds: NONE, reservations: NONE, healthCheck: undefined, warnings };
  };
  try {
    const skipped = reasonToSkip(service, node);
    if (skipped === undefined) return served(key, service, slices, node, overrides);
    return unserved(skipped, skipped === NO_CLUSTER_IP ? "NoClusterIP" : undefined);
  } catch (error) {
    return unserved(`working it out met a fault in ipvs-proxy, which should be reported (${String(error)})`, "Failed");
  }
}

function served(
  key: ServiceKey,
  asked: Service,
  slices: readonly EndpointSlice[],
  node: NodeFacts,
  overrides: Overrides,
): DesiredService {
  const { featureGates, nodeName } = node.settings;
  const warnings = gateWarnings(asked, featureGates).concat(slices.flatMap(sliceWarnings), forwardingWarnings(asked));
  const listings = Listings.of(gatedSlices(slices, featureGates), nodeName);
  const allowance = allowanceOf(gatedService(asked, featureGates), listings.count, node.settings, warnings);
  const { service, mostEndpoints } = allowance;
  const named = schedulingOf(allowance, listings.hasWeights, node, warnings);
  const hasLocalPolicy =
    service.internalPolicy === "Local" || service.externalPolicy === "Local" || asksForDirectReturn(service);
  const everywhere = mostEndpoints === Infinity ? listings : listings.bestFirst();
  // The subset that all nodes share may have no endpoint here.
  const here = hasLocalPolicy && everywhere !== listings ? everywhere.onThisNode() : undefined;
  const scheduled = (chosen: readonly Candidate[]): Selection => {
    const reals = withoutDead(chosen, overrides);
    if (named.slowStartMs) return { scheduling: named, reals: withShares(reals, overrides.shares.get(key)) };
    const scheduling = withRoomFor(chosen.length, named, node);
    return { scheduling, reals: scaledToFit(reals, scheduling) };
  };

  const all: FrontEnd[] = [];
  for (const clusterIp of service.clusterIps) {
    const family = familyOf(clusterIp);
    if (!node.families.includes(family)) continue;
    const refusal = reasonNotToServeClusterIp(clusterIp, service, node);
    if (refusal !== undefined) {
      warnings.push(notServed(`cluster IP ${clusterIp}`, refusal));
      continue;
    }
    for (const port of service.ports) {
      const shared = markDead(everywhere.candidates(port, family, mostEndpoints), overrides, node);
      const nearby = here?.candidates(port, family, mostEndpoints);
      const candidates = nearby ? inOrder(shared.concat(nearby)) : shared;
      const cluster = select(shared, "cluster", node);
      const local = hasLocalPolicy ? select(nearby ?? shared, "local", node) : NONE;
      const selected = { cluster: scheduled(cluster), local: scheduled(local) };
      for (const each of tableWarnings(cluster, named, node)) warnings.push(each);
      const hairpins = hairpinsOf(candidates, port, family);
      const context = { key, service, port, family, clusterIp, node, candidates, selected, hairpins };
      for (const frontEnd of frontEndsOf(context, warnings)) all.push(frontEnd);
    }
  }
  const frontEnds = mergeRepeats(all);
  return {
    service: asked,
    skipped: undefined,
    frontEnds,
    reservations: reservationsOf(service, frontEnds, node),
    healthCheck: healthCheckOf(service, frontEnds),
    slowStartMs: named.slowStartMs,
    warnings: abridged(warnings.concat(frontEndWarnings(service, frontEnds, node))),
  };
}

function reasonToSkip(service: Service, node: NodeFacts): string | undefined {
  if (service.otherProxy !== undefined)
    return "its service.kubernetes.io/service-proxy-name label gives it to another proxy";
  if (service.type === "ExternalName") return "it is an ExternalName, which only DNS serves";
  if (service.headless) return "it is headless";
  if (service.clusterIps.length === 0) return NO_CLUSTER_IP;
  const servable = service.clusterIps.some((address) => node.families.includes(familyOf(address)));
  return servable ? undefined : "this node does not have its IP family";
}

/** A pod that is balanced onto itself must see the packet come from elsewhere. */
function hairpinsOf(candidates: readonly Candidate[], { protocol }: ServicePort, family: Family): SetMember[] {
  const hairpins: SetMember[] = [];
  for (const { local, address, port } of candidates) {
    if (local)
      hairpins.push({ set: SETS[family].loopBack, member: `${portMember({ protocol, address, port })},${address}` });
  }
  return hairpins;
}

/** An address may be listed twice, as when an external IP is also the balancer's. It then joins both kinds' sets. */
function mergeRepeats(frontEnds: readonly FrontEnd[]): readonly FrontEnd[] {
  if (frontEnds.length === 1) return compact(frontEnds);
  const byKey = new Map<VirtualKey, FrontEnd>();
  for (const frontEnd of frontEnds) {
    const first = byKey.get(frontEnd.key);
    if (first === undefined) byKey.set(frontEnd.key, frontEnd);
    else if (first.port === frontEnd.port && first.kind !== frontEnd.kind && !isOnClusterIp(first) && !first.nodes) {
      byKey.set(first.key, { ...first, members: [...first.members, ...frontEnd.members] });
    }
  }
  return [...byKey.values()];
}

/** Where another Service's front end would take the health checks, or the traffic for a balancer that is a proxy. */
function reservationsOf(service: Service, frontEnds: readonly FrontEnd[], node: NodeFacts): readonly Reservation[] {
  const { ingress, ports, healthCheckNodePort } = service;
  const proxies = ingress.filter(({ mode }) => mode === "Proxy");
  if (healthCheckNodePort === 0 && proxies.length === 0) return NONE;
  const reservations = new Map<VirtualKey, Reservation>();
  const reserve = (id: VirtualId, title: Title): unknown =>
    reservations.set(virtualKey(id), { key: virtualKey(id), service: serviceKey(service), title });
  for (const { address } of proxies)
    for (const { protocol, port } of ports) reserve({ protocol, address, port }, "load balancer address");
  if (healthCheckNodePort !== 0) {
    for (const address of node.nodePortAddresses.concat(ingress.map((each) => each.address)))
      reserve({ protocol: "TCP", address, port: healthCheckNodePort }, "health check port");
  }
  for (const { key } of frontEnds) reservations.delete(key);
  return [...reservations.values()];
}

function healthCheckOf(service: Service, frontEnds: readonly FrontEnd[]): HealthCheck | undefined {
  if (service.healthCheckNodePort === 0) return undefined;
  const localEndpoints: Partial<Record<Family, number>> = {};
  for (const family of new Set(frontEnds.map((frontEnd) => frontEnd.family))) {
    const ports = frontEnds.filter((frontEnd) => frontEnd.family === family && frontEnd.kind === "cluster-ip");
    // Terminating endpoints do not count, so that the balancer moves away while they still serve.
    const ready = ports.flatMap(({ candidates }) =>
      candidates.filter(({ local, endpoint }) => local && endpoint.ready),
    );
    localEndpoints[family] = new Set(ready.map(({ address }) => address)).size;
  }
  return { port: service.healthCheckNodePort, localEndpoints };
}
