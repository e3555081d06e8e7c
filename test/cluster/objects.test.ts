import fc from "fast-check";
import t from "tap";
import { decodeNode } from "../../src/cluster/decode/node.js";
import { decodeService } from "../../src/cluster/decode/service.js";
import { decodeEndpoints, decodeSlice } from "../../src/cluster/decode/slice.js";
import type { EndpointSlice } from "../../src/model/objects.js";
import { InputError } from "../../src/support/errors.js";
import { rawNode, rawService, rawSlice } from "../support/api-server-objects.js";
import { recorders } from "./support.js";

t.test("a Service gets the API server's defaults, and canonical addresses", async (t) => {
  const spec = {
    clusterIP: "010.96.0.20",
    sessionAffinity: "ClientIP",
    externalIPs: ["2001:DB8:0::1"],
    loadBalancerSourceRanges: [" 198.51.100.7/24 "],
    healthCheckNodePort: 30_000,
  };
  const status = { loadBalancer: { ingress: [{ hostname: "lb.test" }, { ip: "203.0.113.10" }] } };
  const annotations = { "ipvs-proxy/scheduler": 5, other: "dropped" };
  t.strictSame(decodeService({ ...rawService("web", spec, { annotations, labels: null }), status }), {
    namespace: "default",
    name: "web",
    uid: undefined,
    createdAt: undefined,
    type: "ClusterIP",
    headless: false,
    otherProxy: undefined,
    clusterIps: ["10.96.0.20"],
    externalIps: ["2001:db8::1"],
    ingress: [{ address: "203.0.113.10", mode: "VIP" }],
    sourceRanges: ["198.51.100.0/24"],
    ports: [{ name: "", protocol: "TCP", port: 80, nodePort: 0 }],
    internalPolicy: "Cluster",
    externalPolicy: "Cluster",
    affinitySeconds: 10_800,
    healthCheckNodePort: 0,
    annotations: { "ipvs-proxy/scheduler": "5" },
  });
});

t.test("a slice keeps first addresses and usable ports, and leaves an absent `serving` open", async (t) => {
  const endpoints = [
    { addresses: ["10.0.0.1", "ignored"], conditions: { ready: false }, hints: { forZones: [{ name: "zone-a" }] } },
    { addresses: [] },
  ];
  const slice = decodeSlice(
    rawSlice("web", [], { endpoints, ports: [{ name: "all" }, { port: 53, protocol: "UDP" }] }),
  );
  t.strictSame(slice?.ports, [{ name: "", protocol: "UDP", port: 53 }]);
  const conditions = { ready: false, serving: undefined, terminating: false };
  t.strictSame(slice?.endpoints, [
    { address: "10.0.0.1", nodeName: undefined, ...conditions, zoneHints: ["zone-a"], nodeHints: [] },
  ]);
  t.equal(decodeSlice(rawSlice("web", ["db.test"], { addressType: "FQDN" })), undefined);
});

t.test("service-proxy-name hides only a Service, and the headless label only a slice", async (t) => {
  const hiddenBy = (label: string): boolean[] => {
    const labels = { "kubernetes.io/service-name": "web", [`service.kubernetes.io/${label}`]: "" };
    const service = decodeService(rawService("web", {}, { labels }));
    const slice = decodeSlice(rawSlice("web", ["10.0.0.1"], { metadata: { name: "web-1", labels } }));
    return [service.headless || service.otherProxy !== undefined, slice === undefined];
  };
  t.strictSame(hiddenBy("service-proxy-name"), [true, false]);
  t.strictSame(hiddenBy("headless"), [false, true]);
});

t.test("a Node lists internal addresses first, and leaves when tainted or deleted", async (t) => {
  const addresses = [
    { type: "ExternalIP", address: "203.0.113.1" },
    { type: "InternalIP", address: "host.test" },
    { type: "InternalIP", address: "192.0.2.11" },
  ];
  const node = decodeNode(rawNode("node-a", { spec: { podCIDR: "10.244.1.0/24" }, status: { addresses } }));
  t.strictSame(
    [node.addresses, node.podCidrs, node.leaving],
    [["192.0.2.11", "203.0.113.1"], ["10.244.1.0/24"], false],
  );
  t.ok(decodeNode(rawNode("a", { spec: { taints: [{ key: "ToBeDeletedByClusterAutoscaler" }] } })).leaving);
  t.ok(decodeNode({ metadata: { name: "a", deletionTimestamp: "2026-01-01T00:00:00Z" } }).leaving);
});

t.test("an error names the object, the field and what was expected", async (t) => {
  const services: [object, string][] = [
    [
      { ports: [{ port: 1 }, { port: "80" }] },
      'spec.ports[1].port: expected a whole number from 1 to 65535, found "80"',
    ],
    [{ ports: [{ port: 1, protocol: "tcp" }] }, 'spec.ports[0].protocol: expected one of TCP, UDP, SCTP, found "tcp"'],
    [{ ports: null }, "spec.ports: expected at least one port, found nothing"],
    [{ externalIPs: "192.0.2.1" }, 'spec.externalIPs: expected a list, found "192.0.2.1"'],
    [{ externalIPs: ["\u001b[2J"] }, 'spec.externalIPs[0]: expected an IP address, found "\\u001b[2J"'],
    [{ clusterIPs: ["10.96.0.9"] }, 'spec.clusterIPs[0]: expected 10.96.0.20, as in spec.clusterIP, found "10.96.0.9"'],
  ];
  for (const [spec, message] of services) {
    t.throws(() => decodeService(rawService("web", spec)), { message: `Service default/web: ${message}` });
  }
  t.throws(() => decodeSlice(rawSlice("web", ["10.0.0.1", "fd00::1"])), {
    message: 'EndpointSlice default/web-1: endpoints[1].addresses[0]: expected an IPv4 address, found "fd00::1"',
  });
});

t.test("any value in any field gives an object or an InputError", async (t) => {
  const endpoints = [{ addresses: ["10.0.0.1"], nodeName: "a", conditions: {}, hints: { forNodes: [{ name: "a" }] } }];
  const subsets = [{ addresses: [{ ip: "10.0.0.1" }], ports: [{ port: 1 }] }];
  const samples = fc.constantFrom<[(raw: unknown) => unknown, object]>(
    [decodeService, rawService("web", { loadBalancerSourceRanges: ["::/0"] }, { labels: {}, annotations: {} })],
    [decodeSlice, rawSlice("web", [], { endpoints })],
    [decodeEndpoints, { metadata: { name: "web" }, subsets }],
    [decodeNode, rawNode("a", { spec: { podCIDRs: ["10.0.0.0/8"], taints: [{}] } })],
  );
  const survives = fc.property(samples, fc.nat(20), fc.jsonValue({ maxDepth: 2 }), ([decode, sample], nth, value) => {
    let seen = 0;
    try {
      decode(JSON.parse(JSON.stringify(sample), (_, original) => (seen++ === nth ? value : original)));
      return true;
    } catch (error) {
      return error instanceof InputError;
    }
  });
  t.doesNotThrow(() => fc.assert(survives, { seed: 7, numRuns: 2000 }));
});

t.test("the store reports real changes only, under each Service they concern", async (t) => {
  const { store, changes } = recorders();
  const slice = (fields: Partial<EndpointSlice>) => ({ ...decodeSlice(rawSlice("web", ["10.0.0.1"]))!, ...fields });
  for (let round = 0; round < 2; round++) {
    store.putService(decodeService(rawService("web")));
    store.putNode(decodeNode(rawNode()));
    store.putNode(decodeNode(rawNode("node-b")));
    store.putSlice(slice({ triggeredAt: 5 }));
    store.deleteService("default/absent");
  }
  store.putSlice(slice({ triggeredAt: 5, endpoints: [] }));
  store.putSlice(slice({ serviceName: "shop" }));
  t.strictSame(changes, [
    { kind: "service", service: "default/web" },
    { kind: "node" },
    { kind: "slice", service: "default/web", triggeredAt: 5 },
    { kind: "slice", service: "default/web", triggeredAt: undefined },
    { kind: "slice", service: "default/web", triggeredAt: undefined },
    { kind: "slice", service: "default/shop", triggeredAt: undefined },
  ]);
  store.putSlice(slice({ serviceName: "shop", name: "a" }));
  t.strictSame(
    [store.slices("default/web"), store.slices("default/shop").map(({ name }) => name)],
    [[], ["a", "web-1"]],
  );
});
