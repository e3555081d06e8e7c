import type { ClusterNode, EndpointSlice, Service, ServiceKey, ServicePort } from "../../model/objects.js";
import { escapeControls, some } from "../../support/text.js";
import { ownerOf } from "../store.js";
import type { Requests } from "./manifest.js";
import {
  combine,
  loadAll,
  strayEndpoints,
  unallocatedNodePorts,
  type ManifestOptions,
  type ManifestReport,
} from "./read.js";

/** Lays manifests over the objects in the store, with the outcome that `kubectl apply` would have. */
export async function overlayManifests(options: ManifestOptions): Promise<ManifestReport> {
  const { store } = options;
  const { manifests, notes } = await loadAll(options);
  const objects = combine(manifests, store.nodeName);
  const mirrored = new Set(manifests.flatMap((manifest) => manifest.mirroredSlices));
  const requestsOf = new Map(manifests.flatMap((manifest) => [...manifest.requests]));
  const selecting: ServiceKey[] = [];

  for (const [key, service] of objects.services) {
    const live = store.service(key);
    const requests = requestsOf.get(service);
    const applied = live ? applyService(service, live, requests) : service;
    if (live) notes.push(...unforeseenAddresses(applied, live, requests).map((note) => `Service ${key} ${note}`));
    if (live && requests?.hasSelector) {
      selecting.push(key);
      for (const slice of [...store.slices(key)]) store.putSlice(withPortsRenamed(slice, live.ports, applied.ports));
    }
    notes.push(...unallocatedNodePorts([applied]));
    store.putService(applied);
  }
  if (selecting.length > 0) {
    notes.push(
      `assuming that the endpoints of ${some(selecting)} stay as they are: a new selector, port or targetPort would change them`,
    );
  }
  // The control plane would rewrite a Service's slices to match its new Endpoints.
  for (const slice of objects.slices.values()) {
    if (mirrored.has(slice)) for (const old of store.slices(ownerOf(slice))) store.deleteSlice(old.namespace, old.name);
  }
  for (const slice of objects.slices.values()) store.putSlice(slice);
  notes.push(...strayEndpoints(objects.slices.values(), (key) => store.service(key) !== undefined));
  if (objects.node) store.putNode(store.node ? applyNode(objects.node, store.node) : objects.node);
  return { notes: [...notes.map(escapeControls), ...objects.notes] };
}

/** Keeps the live Service's cluster IPs, node ports and balancer addresses, if its new type still uses them. */
function applyService(next: Service, live: Service, requests: Requests | undefined): Service {
  const balanced = next.type === "LoadBalancer";
  const keepsAddresses =
    next.type !== "ExternalName" && !next.headless && next.clusterIps.every((ip, i) => ip === live.clusterIps[i]);
  const clusterIps = keepsAddresses ? live.clusterIps : next.clusterIps;
  const needsHealthPort = balanced && next.externalPolicy === "Local" && next.healthCheckNodePort === 0;
  return {
    ...next,
    uid: live.uid,
    createdAt: live.createdAt,
    clusterIps: requests?.ipFamilyPolicy === "SingleStack" ? clusterIps.slice(0, 1) : clusterIps,
    ingress: balanced && next.ingress.length === 0 ? live.ingress : next.ingress,
    ports: balanced || next.type === "NodePort" ? withNodePorts(next.ports, live.ports) : next.ports,
    healthCheckNodePort: needsHealthPort ? live.healthCheckNodePort : next.healthCheckNodePort,
  };
}

function unforeseenAddresses(applied: Service, live: Service, requests: Requests | undefined): string[] {
  if (live.clusterIps.length === 0 || applied.type === "ExternalName") return [];
  if (applied.clusterIps[0] !== live.clusterIps[0]) {
    return ["changes its cluster IP, so it would have to be deleted and made again"];
  }
  const lacksOne = requests?.ipFamilyPolicy === "RequireDualStack" && applied.clusterIps.length === 1;
  return lacksOne ? ["has no second cluster IP yet; the API server assigns one, or set clusterIPs"] : [];
}

const sameNumber = (a: ServicePort, b: ServicePort): boolean => a.port === b.port && a.protocol === b.protocol;

/** The EndpointSlice controller would rename the slices' ports too, so a renamed port keeps its endpoints. */
function withPortsRenamed(
  slice: EndpointSlice,
  before: readonly ServicePort[],
  after: readonly ServicePort[],
): EndpointSlice {
  const ports = slice.ports.map((port) => {
    if (after.some(({ name }) => name === port.name)) return port;
    const old = before.find(({ name }) => name === port.name);
    const renamed = old && after.find((each) => sameNumber(each, old));
    return renamed ? { ...port, name: renamed.name } : port;
  });
  return { ...slice, ports };
}

/** kubectl matches ports by number, and the API server then matches the rest by name. */
function withNodePorts(ports: readonly ServicePort[], live: readonly ServicePort[]): ServicePort[] {
  const free = live.filter((old) => !ports.some((p) => p.nodePort === old.nodePort && p.protocol === old.protocol));
  return ports.map((port) => {
    if (port.nodePort !== 0) return port;
    const old =
      free.find((old) => sameNumber(old, port)) ??
      free.find((old) => old.name === port.name && !ports.some((other) => sameNumber(old, other)));
    return { ...port, nodePort: old?.nodePort ?? 0 };
  });
}

function applyNode(next: ClusterNode, live: ClusterNode): ClusterNode {
  return {
    ...next,
    uid: live.uid,
    zone: next.zone ?? live.zone,
    addresses: next.addresses.length > 0 ? next.addresses : live.addresses,
    podCidrs: next.podCidrs.length > 0 ? next.podCidrs : live.podCidrs,
  };
}
