// An address that was local and is now to get DNAT. files/ has the plain cases.
import t from "tap";
import type { Protocol } from "../../src/model/ipvs.js";
import { localAddresses } from "../support/fake-traffic.js";
import { OUTSIDE, REMOTE_1, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const ADDRESS = "203.0.113.10";
const REAL = `${REMOTE_1}:8080`;
const isLocal = (node: TestNode): boolean => localAddresses(node.kernel).includes(ADDRESS);

/** As kube-proxy leaves an external IP, with a connection open. */
async function bound(protocol: Protocol = "TCP"): Promise<TestNode> {
  const node = await TestNode.with(
    [service("web", "10.96.0.20", { protocol, externalIps: [ADDRESS] }), slice("web", [REMOTE_1], { protocol })],
    { settings: { semantics: "compatible" } },
  );
  node.kernel.ipvs.setConnections(`${protocol} ${ADDRESS}:80`, REAL, 1);
  return node;
}

function addFlow(
  node: TestNode,
  protocol: Protocol,
  port: number,
  replySource = { address: REMOTE_1, port: 8080 },
): void {
  const ends = { source: { address: OUTSIDE, port: 4000 }, destination: { address: ADDRESS, port }, replySource };
  node.kernel.conntrack.addFlow({ protocol, ...ends });
}

await t.test("it stays local no longer than --drain-timeout, and the node is ready meanwhile", async (t) => {
  const node = await bound();
  await node.restart({ semantics: "strict", drainTimeoutMs: 12_000 });
  await node.advance(11_999);
  t.strictSame([isLocal(node), node.syncer.status().ready, node.syncer.status().waitingSince], [true, true, undefined]);
  await node.advance(1);
  t.strictSame([isLocal(node), await node.plan()], [false, []]);
});

await t.test("a connection that began after the last reading keeps it local too", async (t) => {
  const node = await TestNode.with([service("web", "10.96.0.20", { balancer: ADDRESS }), slice("web", [REMOTE_1])]);
  node.kernel.ipvs.setConnections(`TCP ${ADDRESS}:80`, REAL, 1);
  await node.apply(service("web", "10.96.0.20", { externalIps: [ADDRESS] }));
  await node.advance(2 * SYNC_PERIOD_MS);
  t.ok(isLocal(node));
  node.kernel.ipvs.setConnections(`TCP ${ADDRESS}:80`, REAL, 0);
  await node.advance(5000);
  t.notOk(isLocal(node));
});

await t.test("it stays local until DNAT works, and serves throughout", async (t) => {
  const node = await bound();
  node.kernel.ipvs.setConnections(`TCP ${ADDRESS}:80`, REAL, 0);
  const served = new Set<number>();
  node.kernel.requests.afterWrite = () => served.add(node.connect(OUTSIDE, `TCP ${ADDRESS}:80`).length);
  node.fail(({ facility, access }) => facility === "iptables" && access === "write", { fail: "busy" });
  await node.restart({ semantics: "strict" });
  await node.advance(SYNC_PERIOD_MS);
  t.ok(isLocal(node));
  node.heal();
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([isLocal(node), [...served]], [false, [1]]);
});

const PROTECTIONS: Record<string, (node: TestNode) => Promise<void>> = {
  "--never-bind lists it": (node) => node.restart({ neverBind: [`${ADDRESS}/32`] }),
  "the kubeconfig names it": (node) => node.restart({ apiServerAddresses: [ADDRESS] }),
  "an API server has it": (node) => node.apply(slice("kubernetes", [ADDRESS], { namespace: "default" })),
  "it becomes the default gateway": (node) => {
    node.kernel.routing.gateways.add(ADDRESS);
    return node.advance(SYNC_PERIOD_MS);
  },
};

for (const [reason, protect] of Object.entries(PROTECTIONS)) {
  await t.test(`it goes at once, whatever is connected, when ${reason}`, async (t) => {
    for (const semantics of ["strict", "compatible"] as const) {
      const node = await bound();
      await node.restart({ semantics });
      t.ok(isLocal(node));
      await protect(node);
      t.notOk(isLocal(node), semantics);
      t.strictSame(node.connect(OUTSIDE, `TCP ${ADDRESS}:80`), [`${REAL} masqueraded`]);
    }
  });
}

await t.test("UDP flows keep it local too, and those to the Service's port are cleared when it goes", async (t) => {
  const node = await bound("UDP");
  addFlow(node, "UDP", 80);
  addFlow(node, "UDP", 81);
  addFlow(node, "TCP", 80);
  await node.restart({ semantics: "strict", drainTimeoutMs: 12_000 });
  t.ok(isLocal(node));
  await node.advance(12_000);
  t.notOk(isLocal(node));
  t.strictSame(
    node.kernel.conntrack.flows().map(({ protocol, destination }) => `${protocol} ${destination.port}`),
    ["UDP 81", "TCP 80"],
  );
});

const LOSSES = {
  "local route": [{ balancer: ADDRESS }, { kind: "delete-local-route", table: 255, address: ADDRESS }],
  "DNAT rule": [
    { externalIps: [ADDRESS] },
    { kind: "set-chain", family: "IPv4", table: "nat", chain: "IPVS-PROXY-DNAT-10", rules: [] },
  ],
  "DNAT member": [
    { externalIps: [ADDRESS] },
    { kind: "delete-member", set: "IPVS-PROXY-DNAT", member: `${ADDRESS},udp:80` },
  ],
  "jump to the DNAT rule": [
    { externalIps: [ADDRESS] },
    { kind: "set-chain", family: "IPv4", table: "nat", chain: "IPVS-PROXY-DNAT", rules: [] },
  ],
} as const;

for (const [part, [spec, loss]] of Object.entries(LOSSES)) {
  await t.test(`a flow that began without the ${part} is cleared by its repair`, async (t) => {
    const udp = { protocol: "UDP" } as const;
    const node = await TestNode.with([
      service("dns", "10.96.0.20", { ...udp, ...spec }),
      slice("dns", [REMOTE_1], udp),
    ]);
    node.kernel.applyNow([loss]);
    addFlow(node, "UDP", 80, { address: ADDRESS, port: 80 });
    await node.advance(SYNC_PERIOD_MS);
    t.strictSame(node.kernel.conntrack.flows(), []);
  });
}

await t.test("a balancer's address that is the next hop of a new route is given back at once", async (t) => {
  const node = await TestNode.with([slice("web", [REMOTE_1])]);
  node.kernel.routing.nextHops.add(ADDRESS);
  await node.apply(service("web", "10.96.0.20", { balancer: ADDRESS }));
  t.strictSame([isLocal(node), node.connect(OUTSIDE, `TCP ${ADDRESS}:80`)], [false, [`${REAL} masqueraded`]]);
});
