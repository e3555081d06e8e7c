import t from "tap";
import { ClusterStore } from "../../src/cluster/store.js";
import { deliveryOf, reasonForDnat } from "../../src/desired/delivery.js";
import { nodeFacts, type HostFacts } from "../../src/desired/node.js";
import { desiredService } from "../../src/desired/service.js";
import { FAMILIES } from "../../src/model/address.js";
import type { ProxySettings } from "../../src/model/settings.js";
import { HOST_ADDRESSES, NODE, NODE_IP, service, SETTINGS, slice, type ServiceOptions } from "../support/objects.js";

const [FAR, NEAR, NEAR_6, API_SERVER, PUBLIC_IP] = [
  "203.0.113.10",
  "192.0.2.77",
  "2001:db8::77",
  "198.18.0.1",
  "198.18.0.11",
];

interface Case {
  readonly address?: string;
  readonly spec?: ServiceOptions;
  readonly host?: Partial<HostFacts>;
  readonly settings?: Partial<ProxySettings>;
}

const store = new ClusterStore(NODE.name);
store.putNode({ ...NODE, addresses: [...NODE.addresses, PUBLIC_IP] });
store.putSlice(slice("kubernetes", [API_SERVER], { namespace: "default" }));

const factsOf = ({ host, settings }: Case, semantics: ProxySettings["semantics"]) =>
  nodeFacts(
    store,
    { families: FAMILIES, addresses: HOST_ADDRESSES, gateways: [], ...host },
    { ...SETTINGS, ...settings, semantics },
  );
const ingress = (...addresses: string[]): ServiceOptions => ({
  ingress: addresses.map((address) => ({ address, mode: "VIP" })),
});

/** The delivery under strict semantics, or its reason if it is DNAT, and the delivery under compatible ones. */
const CASES: Record<string, [Case, strict: string, compatible: string]> = {
  "a balancer's address": [{}, "routed", "bound"],
  "one that is an external IP too": [{ spec: { externalIps: [FAR] } }, "routed", "bound"],
  "one of several": [{ spec: ingress(FAR, "203.0.113.11") }, "routed", "bound"],
  "this node's own, even if listed": [{ address: NODE_IP, settings: { neverBind: ["0.0.0.0/0"] } }, "host", "host"],

  "the gateway": [{ host: { gateways: [FAR] } }, "the default gateway", "dnat"],
  "an API server's": [{ address: API_SERVER }, "an address of the API server", "dnat"],
  "the kubeconfig's": [{ settings: { apiServerAddresses: [FAR] } }, "an address of the API server", "dnat"],
  "one that was protected": [
    { host: { formerlyProtected: [FAR] } },
    "one that the API server or a gateway had",
    "dnat",
  ],
  "a listed one": [{ settings: { neverBind: ["203.0.113.0/24"] } }, "listed in --never-bind", "dnat"],

  "an external IP": [{ spec: { ingress: [], externalIps: [FAR] } }, "an external IP, which may be any host's", "bound"],
  "an external IP that is a proxy's": [
    { spec: { ingress: [{ address: FAR, mode: "Proxy" }], externalIps: [FAR] } },
    "an external IP, which may be any host's",
    "bound",
  ],
  "a link-local one": [{ address: "169.254.0.7" }, "link-local, like a cloud's metadata service", "bound"],
  "one that was heard": [{ host: { heard: [FAR] } }, "one that another host sends from", "bound"],
  "a next hop": [{ host: { nextHops: [FAR] } }, "the next hop of a route", "bound"],
  "one beside this node's": [
    { spec: ingress(FAR, NODE_IP) },
    "in an ingress list that names this node, and so probably another node's",
    "bound",
  ],
  "one beside an address that only the Node lists": [
    { spec: ingress(FAR, PUBLIC_IP) },
    "in an ingress list that names this node, and so probably another node's",
    "bound",
  ],
  "one on the node's network": [{ address: NEAR }, "on one of this node's networks", "bound"],
  "the same in IPv6": [{ address: NEAR_6 }, "on one of this node's networks", "bound"],
  "the same with strictARP": [{ address: NEAR, settings: { strictArp: true } }, "routed", "bound"],
};

for (const [title, [given, ...wanted]] of Object.entries(CASES)) {
  const { address = FAR, spec } = given;
  const web = service("web", "10.96.0.20", { balancer: address, ...spec });
  const [strict, compatible] = [factsOf(given, "strict"), factsOf(given, "compatible")];
  const delivery = deliveryOf(address, web, strict);
  const found = [
    delivery === "dnat" ? reasonForDnat(address, web, strict) : delivery,
    deliveryOf(address, web, compatible),
  ];
  t.strictSame(found, wanted, title);
}

t.test("the owner is told of an external IP on the node's network, but not of a balancer there", async (t) => {
  const reasons = (spec: ServiceOptions) =>
    desiredService(service("web", "10.96.0.20", spec), [], factsOf({}, "strict")).warnings.map(({ reason }) => reason);
  t.strictSame(reasons({ externalIps: [NEAR, FAR] }), ["AddressOnLocalNetwork"]);
  t.strictSame(reasons({ balancer: NEAR }), []);
});
