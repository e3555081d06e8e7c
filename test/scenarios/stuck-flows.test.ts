// A SYN that came before its front end leaves a conntrack entry, which keeps the client's next try from the nat table.
import t from "tap";
import type { Flow } from "../../src/kernel/conntrack/interface.js";
import { LOCAL_1, numbered, OUTSIDE, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [CLUSTER_IP, BALANCER, EXTERNAL_IP] = ["10.96.0.20", "203.0.113.10", "203.0.113.11"];
const web = service("web", CLUSTER_IP, { balancer: BALANCER, externalIps: [EXTERNAL_IP] });

function call(node: TestNode, address: string, more: Partial<Flow> = {}): Flow {
  const ends = { source: { address: OUTSIDE, port: 4000 }, destination: { address, port: 80 } };
  return node.kernel.conntrack.addFlow({ protocol: "TCP", answered: false, ...ends, ...more });
}

await t.test("only entries that were neither answered nor translated go, and only the Service's", async (t) => {
  const node = await TestNode.with([slice("web", [REMOTE_1])]);
  const kept = [CLUSTER_IP, BALANCER, EXTERNAL_IP].flatMap((address) => {
    call(node, address);
    return [
      call(node, address, { answered: true }),
      call(node, address, { replySource: { address: REMOTE_1, port: 8080 } }),
      call(node, address, { destination: { address, port: 81 } }),
    ];
  });
  await node.apply(web);
  await node.advance(1000);
  t.strictSame(node.kernel.conntrack.flows(), kept);
});

await t.test("they go when a front end is repaired, or its rules come late", async (t) => {
  const node = await TestNode.with([slice("web", [REMOTE_1])]);
  node.fail(({ facility }) => facility === "iptables", { fail: "busy" });
  await node.apply(web);
  await node.advance(5000);
  call(node, EXTERNAL_IP);
  node.heal();
  await node.advance(SYNC_PERIOD_MS);
  t.strictSame(node.kernel.conntrack.flows(), []);

  node.kernel.applyNow([{ kind: "delete-local-route", table: 255, address: BALANCER }]);
  call(node, BALANCER);
  await node.advance(SYNC_PERIOD_MS);
  t.strictSame(node.kernel.conntrack.flows(), []);
});

await t.test("a start of many passes costs two dumps at most, and a restart none", async (t) => {
  const node = await TestNode.with(Array.from({ length: 300 }, (_, n) => numbered(n)).flat(), { passLimit: 60 });
  await node.advance(SYNC_PERIOD_MS);
  t.equal(node.kernel.requests.counts.conntrack.reads, 2);
  await node.restart();
  await node.advance(SYNC_PERIOD_MS);
  t.equal(node.kernel.requests.counts.conntrack.reads, 2);
});

await t.test("a change of endpoints costs no dump", async (t) => {
  for (const policy of ["Cluster", "Local"] as const) {
    const node = await TestNode.with([{ ...web, externalPolicy: policy, internalPolicy: policy }]);
    await node.advance(1000);
    node.kernel.requests.resetCounts();
    for (const endpoints of [[REMOTE_1], [LOCAL_1, REMOTE_2], [REMOTE_1], []]) {
      await node.apply(slice("web", endpoints));
      await node.advance(2000);
    }
    t.equal(node.kernel.requests.counts.conntrack.reads, 0, policy);
  }
});
