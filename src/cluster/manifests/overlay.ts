import type { ClusterNode, Service, ServicePort } from "../../model/objects.js";
import { inert } from "../../support/text.js";
import { ownerOf } from "../store.js";
import { unallocatedNodePorts, type ManifestOptions, type ManifestReport } from "./read.js";
import { combine, loadAll } from "./read.js";

/** Lays manifests over the objects in the store, with the outcome that `kubectl apply` would have. */
export async function overlayManifests(options: ManifestOptions): Promise<ManifestReport> {
  const { store } = options;
  const { manifests, notes } = await loadAll(options);
  const objects = combine(manifests, store.nodeName);
  const mirrored = new Set(manifests.flatMap((manifest) => manifest.mirroredSlices));

  for (const [key, service] of objects.services) {
    const live = store.service(key);
    const applied = live ? applyService(service, live) : service;
    if (live?.clusterIps[0] !== undefined && applied.type !== "ExternalName") {
      if (applied.clusterIps[0] !== live.clusterIps[0]) {
        notes.push(inert(`Service ${key} changes its cluster IP, so it would have to be deleted and made again`));
      }
    }
    notes.push(...unallocatedNodePorts([applied]));
    store.putService(applied);
  }
  // The control plane would rewrite a Service's slices to match its new Endpoints.
  for (const slice of objects.slices.values()) {
    if (mirrored.has(slice)) for (const old of store.slices(ownerOf(slice))) store.deleteSlice(old.namespace, old.name);
  }
  for (const slice of objects.slices.values()) store.putSlice(slice);
  if (objects.node) store.putNode(store.node ? applyNode(objects.node, store.node) : objects.node);
  return { notes: [...notes, ...objects.notes] };
}

/** What the control plane allocated stays for as long as the new type has a use for it. */
function applyService(next: Service, live: Service): Service {
  const balanced = next.type === "LoadBalancer";
  const keepsAddresses =
    next.type !== "ExternalName" && !next.headless && next.clusterIps.every((ip, i) => ip === live.clusterIps[i]);
  const needsHealthPort = balanced && next.externalPolicy === "Local" && next.healthCheckNodePort === 0;
  return {
    ...next,
    uid: live.uid,
    createdAt: live.createdAt,
    clusterIps: keepsAddresses ? live.clusterIps : next.clusterIps,
    ingress: balanced && next.ingress.length === 0 ? live.ingress : next.ingress,
    ports: balanced || next.type === "NodePort" ? withNodePorts(next.ports, live.ports) : next.ports,
    healthCheckNodePort: needsHealthPort ? live.healthCheckNodePort : next.healthCheckNodePort,
  };
}

/** kubectl matches ports by number, and the API server then matches the rest by name. */
function withNodePorts(ports: readonly ServicePort[], live: readonly ServicePort[]): ServicePort[] {
  const sameNumber = (a: ServicePort, b: ServicePort): boolean => a.port === b.port && a.protocol === b.protocol;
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
