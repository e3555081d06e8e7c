import t from "tap";
import { realKey, type Protocol } from "../../src/model/ipvs.js";
import { LOCAL_1, POD, REMOTE_1, REMOTE_2, service, slice, terminating, unready } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const VIP = "10.96.0.20";
const [OLD, NEW] = [`${REMOTE_1}:8080`, `${REMOTE_2}:8080`];
const WEB = `TCP ${VIP}:80`;

/** A Service whose one endpoint has a connection open. */
async function busy(protocol: Protocol): Promise<TestNode> {
  const node = await TestNode.with([service("web", VIP, { protocol }), slice("web", [REMOTE_1], { protocol })]);
  node.kernel.ipvs.setConnections(`${protocol} ${VIP}:80`, OLD, 0, 1);
  return node;
}

function addFlow(node: TestNode, address: string, port: number, backend?: string): void {
  const translation = backend && { replySource: { address: backend, port: 8080 } };
  node.kernel.conntrack.addFlow({
    protocol: "UDP",
    source: { address: POD, port: 4000 },
    destination: { address, port },
    ...translation,
  });
}

const flows = (node: TestNode) =>
  node.kernel.conntrack.flows().map((flow) => `${realKey(flow.destination)} ${flow.replySource.address}`);

await t.test("a connection that arrives just before weight 0 takes effect is not cut", async (t) => {
  const node = await TestNode.with([service("web", VIP), slice("web", [REMOTE_1])]);
  node.kernel.requests.fault = ({ name }) =>
    void (name === "update-real" && node.kernel.ipvs.setConnections(WEB, OLD, 1));
  await node.apply(slice("web", [REMOTE_2]));
  t.strictSame(node.weights(WEB), { [OLD]: 0, [NEW]: 1 });
});

await t.test("a draining server is counted, and is neither a difference nor damage", async (t) => {
  const node = await busy("TCP");
  await node.apply(slice("web", [REMOTE_2]));
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([node.syncer.status().drainingServers, await node.plan()], [1, []]);
  node.kernel.ipvs.setConnections(WEB, OLD, 0);
  await node.advance(5000);
  t.strictSame([node.syncer.status().drainingServers, node.drift], [0, []]);
});

await t.test("an SCTP association stays while its endpoint serves, and moves as soon as it does not", async (t) => {
  const protocol = "SCTP";
  const node = await busy(protocol);
  await node.apply(slice("web", [terminating(REMOTE_1), REMOTE_2], { protocol }));
  t.strictSame(node.weights(`SCTP ${VIP}:80`), { [OLD]: 0, [NEW]: 1 });
  await node.apply(slice("web", [unready(REMOTE_1), REMOTE_2], { protocol }));
  t.strictSame(node.weights(`SCTP ${VIP}:80`), { [NEW]: 1 });
});

await t.test(
  "a translated TCP connection outlasts an endpoint that leaves while ready, not a terminated pod",
  async (t) => {
    const balancer = { address: "203.0.113.10", port: 80 };
    const node = await TestNode.with([
      service("web", VIP, { balancer: balancer.address, externalPolicy: "Local" }),
      slice("web", [LOCAL_1, REMOTE_1, terminating(REMOTE_2)]),
    ]);
    for (const address of [REMOTE_1, REMOTE_2]) {
      const ends = {
        source: { address: POD, port: 4000 },
        destination: balancer,
        replySource: { address, port: 8080 },
      };
      node.kernel.conntrack.addFlow({ protocol: "TCP", ...ends });
    }
    await node.apply(slice("web", [LOCAL_1]));
    t.strictSame(flows(node), [`203.0.113.10:80 ${REMOTE_1}`]);
  },
);

await t.test(
  "a flow older than its Service is cleared, whichever object comes first and despite a failure",
  async (t) => {
    const objects = [service("web", VIP, { protocol: "UDP" }), slice("web", [REMOTE_1], { protocol: "UDP" })];
    for (const order of [objects, objects.toReversed()]) {
      const node = await TestNode.with([]);
      addFlow(node, VIP, 80);
      node.fail("listFlows", { fail: "interrupted" }, 1);
      for (const object of order) await node.apply(object);
      await node.advance(100);
      t.strictSame(flows(node), []);
    }
  },
);

await t.test(
  "a flow to an in-cluster client's remote endpoint is cleared, though that was never a real server",
  async (t) => {
    const udp = { protocol: "UDP" } as const;
    const objects = [
      service("web", VIP, { ...udp, balancer: "203.0.113.10", externalPolicy: "Local" }),
      slice("web", [LOCAL_1, REMOTE_1, REMOTE_2], udp),
    ];
    const node = await TestNode.with(objects, { settings: { semantics: "strict" } });
    addFlow(node, "203.0.113.10", 80, REMOTE_1);
    await node.apply(slice("web", [LOCAL_1, REMOTE_2], udp));
    t.strictSame(flows(node), []);
  },
);

await t.test("a flow that began while its front end's set member was lost is cleared by the repair", async (t) => {
  const udp = { protocol: "UDP" } as const;
  const node = await TestNode.with([service("web", VIP, udp), slice("web", [REMOTE_1], udp)]);
  node.kernel.applyNow([{ kind: "delete-member", set: "KUBE-CLUSTER-IP", member: `${VIP},udp:80` }]);
  addFlow(node, VIP, 80);
  await node.advance(SYNC_PERIOD_MS);
  t.strictSame(flows(node), []);
});

await t.test("a clean-up among 100,000 other flows spares them and holds up no change", async (t) => {
  const udp = { protocol: "UDP" } as const;
  const node = await TestNode.with([
    service("dns", "10.96.0.10", udp),
    slice("dns", [REMOTE_1], udp),
    service("web", VIP),
  ]);
  for (let n = 0; n < 100_000; n++) addFlow(node, "10.96.0.10", 1000 + (n % 60_000));
  addFlow(node, "10.96.0.10", 80, REMOTE_1);
  const resume = node.stall(({ facility }) => facility === "conntrack");
  await node.apply(slice("dns", [REMOTE_2], udp));
  await node.apply(slice("web", [REMOTE_2]));
  t.strictSame(node.weights(WEB), { [NEW]: 1 });
  await resume();
  t.equal(flows(node).length, 100_000);
});
