import type { Address, Cidr } from "../../model/address.js";
import { PROTOCOLS } from "../../model/ipvs.js";
import type { Service, ServicePort } from "../../model/objects.js";
import { isRecord, type Raw } from "../../support/data.js";
import * as read from "./fields.js";

const TYPES = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"] as const;
const POLICIES = ["Cluster", "Local"] as const;
const AFFINITIES = ["None", "ClientIP"] as const;
const IP_MODES = ["VIP", "Proxy"] as const;
const DEFAULT_AFFINITY_SECONDS = 10_800;

/** No packet comes from a broadcast or multicast address, so these ranges close both families and admit nobody. */
const NOBODY: readonly Cidr[] = ["255.255.255.255/32", "ff00::/128"];

export const decodeService = read.decoder("Service", (object, metadata): Service => {
  const spec = read.record(object.spec, "spec");
  const balancer = read.record(read.record(object.status, "status").loadBalancer, "status.loadBalancer");
  const { labels } = metadata;
  const type = read.choice(spec.type, "spec.type", TYPES);
  const none = spec.clusterIP === "None" || (Array.isArray(spec.clusterIPs) && spec.clusterIPs[0] === "None");
  const addressless = none || type === "ExternalName";
  const externalPolicy = read.choice(spec.externalTrafficPolicy, "spec.externalTrafficPolicy", POLICIES);
  const ports = read.list(spec.ports, "spec.ports", port);
  if (ports.length === 0 && !addressless) throw new read.FieldError("spec.ports", "at least one port", spec.ports);

  return {
    namespace: metadata.namespace,
    name: metadata.name,
    uid: read.optionalText(metadata.raw.uid, "metadata.uid"),
    createdAt: read.time(metadata.raw.creationTimestamp),
    type,
    headless: none,
    otherProxy:
      read.Label.proxyName in labels
        ? read.text(labels[read.Label.proxyName], `metadata.labels[${read.Label.proxyName}]`)
        : undefined,
    clusterIps: addressless ? read.NONE : clusterIps(spec),
    externalIps: read.list(spec.externalIPs, "spec.externalIPs", read.address),
    ingress: read.list(balancer.ingress, "status.loadBalancer.ingress", ingress),
    sourceRanges: read.list(spec.loadBalancerSourceRanges, "spec.loadBalancerSourceRanges", read.cidr),
    ports,
    internalPolicy: read.choice(spec.internalTrafficPolicy, "spec.internalTrafficPolicy", POLICIES),
    externalPolicy,
    affinitySeconds: affinitySeconds(spec),
    healthCheckNodePort:
      type === "LoadBalancer" && externalPolicy === "Local"
        ? read.integer(spec.healthCheckNodePort ?? 0, "spec.healthCheckNodePort", 0, 65535)
        : 0,
    annotations: read.keptAnnotations(metadata.annotations),
  };
});

/**
 * What to keep when an update cannot be decoded. The last good version may be more open than its owner now wants,
 * so it takes the update's source ranges, and a range that cannot be read admits nobody.
 */
export function withSourceRangesOf(lastGood: Service, malformed: unknown): Service {
  const spec = isRecord(malformed) ? malformed.spec : undefined;
  const given = isRecord(spec) ? spec.loadBalancerSourceRanges : undefined;
  const ranges = [given ?? []].flat().flatMap((range) => read.tryCidr(range) ?? NOBODY);
  return ranges.length === 0 ? lastGood : { ...lastGood, sourceRanges: [...new Set(ranges)] };
}

function clusterIps(spec: Raw): readonly Address[] {
  const all = read.list(spec.clusterIPs, "spec.clusterIPs", read.address);
  if (spec.clusterIP === all[0] || read.text(spec.clusterIP, "spec.clusterIP") === "") return all;
  const primary = read.address(spec.clusterIP, "spec.clusterIP");
  if (all.length === 0) return [primary];
  if (all[0] !== primary) throw new read.FieldError("spec.clusterIPs[0]", `${primary}, as in spec.clusterIP`, all[0]);
  return all;
}

function port(value: unknown): ServicePort {
  const raw = read.record(value, "");
  return {
    name: read.text(raw.name, "name"),
    protocol: read.choice(raw.protocol, "protocol", PROTOCOLS),
    port: read.integer(raw.port, "port", 1, 65535),
    nodePort: read.integer(raw.nodePort ?? 0, "nodePort", 0, 65535),
  };
}

function ingress(value: unknown): Service["ingress"][number] | undefined {
  const raw = read.record(value, "");
  if (read.text(raw.ip, "ip") === "") return undefined;
  return { address: read.address(raw.ip, "ip"), mode: read.choice(raw.ipMode, "ipMode", IP_MODES) };
}

function affinitySeconds(spec: Raw): number {
  if (read.choice(spec.sessionAffinity, "spec.sessionAffinity", AFFINITIES) === "None") return 0;
  const path = "spec.sessionAffinityConfig";
  const { timeoutSeconds } = read.record(read.record(spec.sessionAffinityConfig, path).clientIP, `${path}.clientIP`);
  return read.integer(timeoutSeconds ?? DEFAULT_AFFINITY_SECONDS, `${path}.clientIP.timeoutSeconds`, 1, 86_400);
}
