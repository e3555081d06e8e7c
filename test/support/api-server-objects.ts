// Raw objects, as the API server or a manifest would hold them.
import type { ApiObject } from "./api-server.js";

export function rawService(name: string, spec: object = {}, metadata: object = {}): ApiObject {
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, ...metadata },
    spec: { clusterIP: "10.96.0.20", ports: [{ port: 80 }], ...spec },
  };
}

export function rawSlice(service: string, addresses: string[], fields: object = {}): ApiObject {
  return {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { name: `${service}-1`, labels: { "kubernetes.io/service-name": service } },
    addressType: "IPv4",
    ports: [{ port: 8080 }],
    endpoints: addresses.map((address) => ({ addresses: [address] })),
    ...fields,
  };
}

export function rawNode(name = "node-a", fields: object = {}): ApiObject {
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name, labels: { "topology.kubernetes.io/zone": "zone-a" } },
    status: { addresses: [{ type: "InternalIP", address: "192.0.2.11" }] },
    ...fields,
  };
}
