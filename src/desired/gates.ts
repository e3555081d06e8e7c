// kube-proxy's feature gates. One that is off hides a field of the API, so nothing else here needs to know of it.
import type { EndpointSlice, Service } from "../model/objects.js";
import type { FeatureGates } from "../model/settings.js";
import type { ServiceWarning } from "./warnings.js";

export const EXTERNAL_IPS_FORBIDDEN = "the feature gate AllowServiceExternalIPs is false";

export function gatedService(service: Service, gates: FeatureGates): Service {
  let gated = service;
  if (hidesExternalIps(service, gates)) gated = { ...gated, externalIps: [] };
  if (gates.LoadBalancerIPMode === false) {
    gated = { ...gated, ingress: gated.ingress.map(({ address }) => ({ address, mode: "VIP" })) };
  }
  return gated;
}

export function gatedSlices(slices: readonly EndpointSlice[], gates: FeatureGates): readonly EndpointSlice[] {
  const noNodeHints = gates.PreferSameTrafficDistribution === false;
  const noZoneHints = gates.TopologyAwareHints === false && gates.ServiceTrafficDistribution !== true;
  if (!noNodeHints && !noZoneHints) return slices;
  const hidden = { ...(noNodeHints && { nodeHints: [] }), ...(noZoneHints && { zoneHints: [] }) };
  return slices.map((slice) => ({ ...slice, endpoints: slice.endpoints.map((each) => ({ ...each, ...hidden })) }));
}

export function gateWarnings(service: Service, gates: FeatureGates): ServiceWarning[] {
  if (!hidesExternalIps(service, gates)) return [];
  const [first, second] = service.externalIps;
  const subject = second === undefined ? `external IP ${first} is` : `${first} and the other external IPs are`;
  return [{ reason: "AddressNotServed", message: `${subject} not served: ${EXTERNAL_IPS_FORBIDDEN}` }];
}

export function hidesExternalIps({ externalIps }: Service, gates: FeatureGates): boolean {
  return gates.AllowServiceExternalIPs === false && externalIps.length > 0;
}
