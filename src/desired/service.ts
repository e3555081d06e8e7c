// One Service with its slices, plus the node's facts, gives what the kernel should hold for it.
import { familyOf, type Address, type Family } from "../model/address.js";
import type { VirtualKey } from "../model/ipvs.js";
import { serviceKey, type EndpointSlice, type Service, type ServicePort } from "../model/objects.js";
import { schedulingOf, sliceWarnings } from "./annotations.js";
import { compact } from "./compact.js";
import { isUnservable } from "./delivery.js";
import { candidatesFor, select, type Candidate } from "./endpoints.js";
import { clusterFrontEnd, externalFrontEnds, isOnClusterIp, type FrontEnd, type PortContext } from "./front-end.js";
import type { NodeFacts } from "./node.js";
import { portMember, SETS, type SetMember } from "./sets.js";
import { frontEndWarnings, type ServiceWarning } from "./warnings.js";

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
  /** What it asks for. Another Service may have a better claim to some: see `DesiredState`. */
  readonly frontEnds: readonly FrontEnd[];
  readonly healthCheck: HealthCheck | undefined;
  readonly warnings: readonly ServiceWarning[];
}

const NONE: readonly never[] = [];
const NO_CLUSTER_IP = "it has no cluster IP yet; the API server assigns one, or set spec.clusterIP";

export function desiredService(service: Service, slices: readonly EndpointSlice[], node: NodeFacts): DesiredService {
  const skipped = reasonToSkip(service, node);
  if (skipped !== undefined) {
    const warnings =
      skipped === NO_CLUSTER_IP ? [{ reason: "NoClusterIP", message: `skipped: ${skipped}` } as const] : NONE;
    return { service, skipped, frontEnds: NONE, healthCheck: undefined, warnings };
  }

  const key = serviceKey(service);
  const warnings = slices.flatMap(sliceWarnings);
  const scheduling = schedulingOf(service, slices, node, warnings);
  const needsLocal = service.internalPolicy === "Local" || service.externalPolicy === "Local";
  const frontEnds: FrontEnd[] = [];
  for (const clusterIp of service.clusterIps) {
    const family = familyOf(clusterIp);
    if (!node.families.includes(family)) continue;
    for (const port of service.ports) {
      const candidates = candidatesFor(port, family, slices, node.settings.nodeName);
      const selected = {
        cluster: select(candidates, "cluster", node),
        local: needsLocal ? select(candidates, "local", node) : NONE,
      };
      const hairpins = hairpinsOf(candidates, port, family);
      const context = { key, service, port, family, clusterIp, node, scheduling, candidates, selected, hairpins };
      for (const frontEnd of frontEndsOf(context)) frontEnds.push(frontEnd);
    }
  }
  for (const warning of frontEndWarnings(service, frontEnds, node)) warnings.push(warning);
  return {
    service,
    skipped,
    frontEnds: mergeRepeats(frontEnds),
    healthCheck: healthCheckOf(service, frontEnds),
    warnings: warnings.length > 0 ? warnings : NONE,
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

function frontEndsOf(context: PortContext): FrontEnd[] {
  const { service, port, family, node } = context;
  const inFamily = (address: Address): boolean => familyOf(address) === family && !isUnservable(address, node);
  const balancers = service.ingress.filter(({ mode }) => mode === "VIP").map(({ address }) => address);
  const nodeAddresses = port.nodePort === 0 ? NONE : node.nodePortAddresses;
  const external = [
    ...balancers.filter(inFamily).flatMap((address) => externalFrontEnds(context, "load-balancer", address)),
    ...service.externalIps.filter(inFamily).flatMap((address) => externalFrontEnds(context, "external-ip", address)),
    ...nodeAddresses.filter(inFamily).flatMap((address) => externalFrontEnds(context, "node-port", address)),
  ];
  return [clusterFrontEnd(context, external.length > 0 || port.nodePort !== 0), ...external];
}

/** A pod that is balanced onto itself must see the packet come from elsewhere. */
function hairpinsOf(candidates: readonly Candidate[], { protocol }: ServicePort, family: Family): SetMember[] {
  return candidates
    .filter(({ local }) => local)
    .map(({ address, port }) => ({
      set: SETS[family].loopBack,
      member: `${portMember({ protocol, address, port })},${address}`,
    }));
}

/** An address may be listed twice, as when an external IP is also the balancer's. It then joins both kinds' sets. */
function mergeRepeats(frontEnds: readonly FrontEnd[]): readonly FrontEnd[] {
  if (frontEnds.length === 1) return compact(frontEnds);
  const byKey = new Map<VirtualKey, FrontEnd>();
  for (const frontEnd of frontEnds) {
    const first = byKey.get(frontEnd.key);
    if (first === undefined) byKey.set(frontEnd.key, frontEnd);
    else if (first.port === frontEnd.port && first.kind !== frontEnd.kind && !isOnClusterIp(first)) {
      byKey.set(first.key, { ...first, members: [...first.members, ...frontEnd.members] });
    }
  }
  return [...byKey.values()];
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
