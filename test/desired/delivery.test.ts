import t from "tap";
import { ClusterStore } from "../../src/cluster/store.js";
import { deliveryOf, reasonForDnat } from "../../src/desired/delivery.js";
import { nodeFacts, type HostFacts } from "../../src/desired/node.js";
import { desiredService } from "../../src/desired/service.js";
import { FAMILIES } from "../../src/model/address.js";
import type { Service } from "../../src/model/objects.js";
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
  "a link-local one": [{ address: "169.254.0.7" }, "link-local, and so may be any neighbour's", "bound"],
  "the metadata service": [{ address: "169.254.169.254" }, "a cloud's metadata, DNS or time service", "dnat"],
  "a pod's here": [{ address: "10.244.1.5" }, "in this node's pod range", "dnat"],
  "a pod's elsewhere": [{ address: "10.244.2.5" }, "in the cluster's pod range", "bound"],
  "one that only the Node lists": [{ address: PUBLIC_IP }, "this node's, on a router that translates it", "bound"],
  "a balancer's, where only the external IPs name this node": [{ spec: { externalIps: [NODE_IP] } }, "routed", "bound"],
  "one that was heard": [{ host: { heard: [FAR] } }, "one that another host sends from", "bound"],
  "a next hop": [{ host: { nextHops: [FAR] } }, "the next hop of a route", "dnat"],
  "one beside this node's": [
    { spec: ingress(FAR, NODE_IP) },
    "in an ingress list that names this node, and so probably another node's",
    "dnat",
  ],
  "one beside an address that only the Node lists": [
    { spec: ingress(FAR, PUBLIC_IP) },
    "in an ingress list that names this node, and so probably another node's",
    "dnat",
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

const SEMANTICS = ["strict", "compatible"] as const;
const GATEWAY = "192.0.2.1";
const host = { gateways: [GATEWAY], nextHops: [GATEWAY, NEAR] };

t.test("no field of a Service makes local, or shuts the ports of, an address that the host needs", async (t) => {
  const unservable = [
    "0.0.0.0",
    "127.0.0.1",
    "127.0.0.53",
    "224.0.0.18",
    "239.1.1.1",
    "255.255.255.255",
    "192.0.2.255",
  ];
  const unservable6 = ["::", "::1", "fe80::1", "febf::1", "ff02::1"];
  const others = [GATEWAY, NEAR, API_SERVER, "169.254.169.254", "fd00:ec2::254"];
  for (const semantics of SEMANTICS) {
    for (const address of [...unservable, ...unservable6, ...others, NODE_IP, "2001:db8::11"]) {
      const clusterIp = address.includes(":") ? "fd00:96::20" : "10.96.0.20";
      const fields = {
        clusterIP: service("web", address),
        externalIPs: service("web", clusterIp, { externalIps: [address] }),
        ingress: service("web", clusterIp, { balancer: address }),
      };
      for (const [field, web] of Object.entries(fields)) {
        const { frontEnds, warnings } = desiredService(web, [], factsOf({ host }, semantics));
        const here = frontEnds.filter(({ virtual }) => virtual.address === address);
        const found = {
          deliveries: here.map(({ delivery }) => delivery),
          isShut: here.some(({ members }) => members.some(({ set }) => set.role === "localAddress")),
          isTold: warnings.some(({ message }) => message.includes(`${address} is`)),
        };
        const isOwn = NODE.addresses.includes(address);
        const deliveries = isOwn ? ["host"] : others.includes(address) && field !== "clusterIP" ? ["dnat"] : [];
        t.strictSame(found, { deliveries, isShut: false, isTold: !isOwn }, `${address} in ${field}, ${semantics}`);
      }
    }
  }
});

const keysOf = (web: Service, given: Case = {}, semantics: ProxySettings["semantics"] = "strict"): string[] =>
  desiredService(web, [], factsOf(given, semantics)).frontEnds.map(({ key }) => key);

t.test("addresses that only look like those are served", async (t) => {
  for (const address of ["10.0.0.255", "22.4.0.1", "223.0.0.1", "240.0.0.1", "::11", "ff::1", "fe8::1", "169.254.1.1"])
    t.equal(keysOf(service("web", address)).length, 1, address);
  const addresses = [{ device: "eth0", address: "192.0.2.254", prefixLength: 31 }];
  t.equal(
    keysOf(service("web", "10.96.0.20", { balancer: "192.0.2.255" }), { host: { addresses } }).length,
    2,
    "a /31",
  );
});

t.test("a cluster IP is served though --never-bind covers it, or the kubeconfig names it", async (t) => {
  const settings = { neverBind: ["0.0.0.0/0"], apiServerAddresses: ["10.96.0.1"] };
  const api = service("kubernetes", "10.96.0.1", { namespace: "default" });
  t.strictSame(keysOf(api, { settings }), ["TCP 10.96.0.1:80"]);
  t.strictSame(keysOf(api, { settings, host: { gateways: ["10.96.0.1"] } }), [], "but not if it is the gateway");
});

t.test("the ports of the API server and of kubelets are not taken", async (t) => {
  for (const semantics of SEMANTICS) {
    const outside = (spec: ServiceOptions): string[] =>
      keysOf(service("web", "10.96.0.20", spec), { host }, semantics).slice(1);
    t.strictSame(outside({ externalIps: [API_SERVER, FAR], port: 8080 }), [`TCP ${FAR}:8080`]);
    t.strictSame(outside({ balancer: API_SERVER, port: 8080, protocol: "UDP" }), [`UDP ${API_SERVER}:8080`]);
    t.strictSame(outside({ externalIps: [NODE_IP, NEAR], balancer: FAR, port: 10250 }), [`TCP ${FAR}:10250`]);
    t.strictSame(outside({ nodePort: 10250 }), []);
    t.strictSame(keysOf(service("web", NODE_IP, { port: 10250, balancer: FAR }), {}, semantics), []);
  }
});

t.test("no external IP takes the kubeconfig's server, though no slice lists it", async (t) => {
  const settings = { apiServerAddresses: [FAR], apiServerPort: 6443 };
  for (const semantics of SEMANTICS) {
    const outside = (spec: ServiceOptions): string[] =>
      keysOf(service("web", "10.96.0.20", spec), { settings }, semantics).slice(1);
    t.strictSame(outside({ externalIps: [FAR, NEAR], port: 6443 }), [`TCP ${NEAR}:6443`]);
    t.strictSame(outside({ externalIps: [FAR], port: 443 }), [`TCP ${FAR}:443`]);
    t.strictSame(outside({ balancer: FAR, port: 6443 }), [`TCP ${FAR}:6443`], "a balancer may be the way to it");
  }
});

t.test("the port of the liveness probe is not taken, on this node's address alone", async (t) => {
  const web = service("web", "10.96.0.20", { externalIps: [NODE_IP, FAR], port: 10256 });
  for (const semantics of SEMANTICS) t.strictSame(keysOf(web, {}, semantics).slice(1), [`TCP ${FAR}:10256`]);
  t.strictSame(keysOf(web, { settings: { healthPort: 10356 } }, "strict").length, 3);
});

t.test("the owner is told of what is served at a cost to the host", async (t) => {
  const told = (web: Service): string =>
    desiredService(web, [], factsOf({}, "compatible"))
      .warnings.map(({ message }) => message)
      .join();
  t.match(told(service("git", "10.96.0.20", { externalIps: [NODE_IP], port: 22 })), /takes its SSH port/);
  t.match(told(service("web", NEAR)), /cluster IP 192.0.2.77 is on this node's network/);
  t.match(told(service("web", "10.96.0.20", ingress(FAR, NODE_IP))), /^203.0.113.10 is in an ingress list.*unbound/);
});

t.test("nodePortAddresses gives node ports only to the host's unicast addresses", async (t) => {
  const extra = ["127.0.0.1", "::1", "fe80::1", "239.1.1.1"].map((address) => ({
    device: "eth0",
    address,
    prefixLength: 32,
  }));
  const given = {
    host: { ...host, addresses: [...HOST_ADDRESSES, ...extra] },
    settings: { nodePortAddresses: ["0.0.0.0/0", "::/0"] },
  };
  for (const semantics of SEMANTICS) t.strictSame(factsOf(given, semantics).nodePortAddresses, NODE.addresses);
});

t.test("a long ingress list is not read again for each front end", async (t) => {
  let reads = 0;
  const listed = Array.from({ length: 500 }, (_, n) => ({
    mode: "VIP" as const,
    get address() {
      reads++;
      return `100.64.${n >> 8}.${n & 255}`;
    },
  }));
  t.equal(keysOf(service("web", "10.96.0.20", { ingress: listed })).length, 501);
  t.ok(reads <= 10 * listed.length, `${reads} reads`);
});
