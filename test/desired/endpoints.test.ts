import t from "tap";
import { ClusterStore } from "../../src/cluster/store.js";
import { judge } from "../../src/desired/endpoints.js";
import { desiredState } from "../../src/desired/state.js";
import { FAMILIES } from "../../src/model/address.js";
import type { Endpoint, EndpointSlice } from "../../src/model/objects.js";
import { matchWholeLists } from "../support/lists.js";
import * as o from "../support/objects.js";
import { endpoint, LOCAL_1, LOCAL_2, REMOTE_1, REMOTE_2, slice, terminating, unready } from "../support/objects.js";

function frontEnd(slices: EndpointSlice[], options: o.ServiceOptions = {}, node = o.NODE) {
  const store = new ClusterStore(node.name);
  store.putNode(node);
  store.putService(o.service("web", "10.96.0.20", options));
  for (const each of slices) store.putSlice(each);
  const desired = desiredState(store, { families: FAMILIES, addresses: o.HOST_ADDRESSES, gateways: [] }, o.SETTINGS);
  return { ...desired.frontEnd("TCP 10.96.0.20:80")!, node: desired.node };
}

const inZone = (address: string, zone: string, more: Partial<Endpoint> = {}) =>
  endpoint(address, { zoneHints: [zone], ...more });
const local = { internalPolicy: "Local" } as const;

const CASES: [title: string, endpoints: (string | Endpoint)[], verdicts: string[], options?: o.ServiceOptions][] = [
  ["ready endpoints are used", [LOCAL_1, unready(LOCAL_2), REMOTE_1], ["used", "unready", "used"]],
  ["a terminating endpoint yields to a ready one", [terminating(LOCAL_1), REMOTE_1], ["terminating", "used"]],
  ["terminating endpoints are the last resort", [terminating(LOCAL_1), unready(REMOTE_1)], ["used", "unready"]],
  ["serving alone is not enough", [endpoint(LOCAL_1, { ready: false })], ["unready"]],
  ["zone hints", [inZone(LOCAL_1, "zone-b"), inZone(REMOTE_1, "zone-a")], ["other-zone", "used"]],
  ["hints are ignored unless every ready endpoint has them", [inZone(LOCAL_1, "zone-a"), REMOTE_1], ["used", "used"]],
  [
    "hints are ignored if none names this zone",
    [inZone(LOCAL_1, "zone-b"), inZone(REMOTE_1, "zone-c")],
    ["used", "used"],
  ],
  [
    "an unready endpoint needs no hint",
    [inZone(LOCAL_1, "zone-a"), unready(LOCAL_2), inZone(REMOTE_1, "zone-b")],
    ["used", "unready", "other-zone"],
  ],
  [
    "node hints come before zone hints",
    [inZone(LOCAL_1, "zone-a", { nodeHints: ["node-a"] }), inZone(REMOTE_1, "zone-a", { nodeHints: ["node-b"] })],
    ["used", "other-node"],
  ],
  [
    "zone hints apply when no node hint names this node",
    [inZone(REMOTE_1, "zone-a", { nodeHints: ["node-b"] }), inZone(REMOTE_2, "zone-b", { nodeHints: ["node-c"] })],
    ["used", "other-zone"],
  ],
  [
    "the last resort ignores hints",
    [
      inZone(LOCAL_1, "zone-a", { ready: false, terminating: true }),
      inZone(REMOTE_1, "zone-b", { ready: false, terminating: true }),
    ],
    ["used", "used"],
  ],
  [
    "a Local policy ignores hints",
    [inZone(LOCAL_1, "zone-b"), inZone(REMOTE_1, "zone-a")],
    ["used", "not-local"],
    local,
  ],
  [
    "a Local policy prefers a terminating local endpoint",
    [terminating(LOCAL_1), REMOTE_1],
    ["used", "not-local"],
    local,
  ],
  ["an endpoint with no node is remote", [endpoint(LOCAL_1, { nodeName: undefined })], ["not-local"], local],
];

for (const [title, endpoints, verdicts, options] of CASES) {
  const { candidates, reach, reals, node } = frontEnd([slice("web", endpoints)], options);
  t.strictSame(candidates.map(judge(candidates, reach, node)), verdicts, title);
  t.strictSame(
    reals.map(({ key }) => key),
    candidates.filter((_, at) => verdicts[at] === "used").map(({ key }) => key),
  );
}

await t.test("a node with no zone ignores zone hints", async (t) => {
  const hinted = slice("web", [inZone(LOCAL_1, "zone-a"), inZone(REMOTE_1, "zone-b")]);
  t.equal(frontEnd([hinted], {}, { ...o.NODE, zone: undefined }).reals.length, 2);
});

await t.test("a reused pod address counts as the new pod, whichever slice comes first", async (t) => {
  for (const [old, fresh] of [
    ["a", "b"],
    ["b", "a"],
  ]) {
    const { candidates } = frontEnd([
      slice("web", [terminating(REMOTE_1)], { name: old }),
      slice("web", [REMOTE_1], { name: fresh }),
    ]);
    matchWholeLists(t, candidates, [{ endpoint: { ready: true } }]);
    t.equal(candidates.length, 1);
  }
});

await t.test("ports join by name and protocol, and take the slice's number", async (t) => {
  const ports = ["a", "b", "c"].map((name, at) => ({ name, protocol: "TCP" as const, port: 5672 + at }));
  const named = (name: string) => ({ ports: [{ name, protocol: "TCP" as const, port: 80, nodePort: 0 }] });
  t.strictSame(frontEnd([slice("web", [REMOTE_1], { ports })]).reals, []);
  matchWholeLists(t, frontEnd([slice("web", [REMOTE_1], { ports })], named("b")).reals, [{ key: `${REMOTE_1}:5673` }]);
  t.strictSame(frontEnd([slice("web", [REMOTE_1], { protocol: "UDP" })]).reals, []);
  t.strictSame(frontEnd([slice("web", ["fd00:244:2::5"])]).reals, []);
});
