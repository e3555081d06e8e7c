// A balancer's address that another host sends from. The kernel notes it in a set, as `sendFrom` does here.
import t from "tap";
import { SETS } from "../../src/desired/sets.js";
import { familyOf } from "../../src/model/address.js";
import { LOCAL_TABLE } from "../../src/model/network.js";
import { NODE_IP, OUTSIDE, POD, REMOTE_1, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [BALANCER, OTHER, VIP] = ["203.0.113.10", "2001:db8:2::10", "10.96.0.20"];
const web = service("web", VIP, { balancer: BALANCER });
const objects = [web, service("other", "fd00:96::21", { balancer: OTHER }), slice("web", [REMOTE_1])];
const routed = ({ kernel }: TestNode): string[] => kernel.routing.table(LOCAL_TABLE).localAddresses.toSorted();

async function sendFrom(node: TestNode, member: string): Promise<void> {
  node.kernel.applyNow([{ kind: "add-member", set: SETS[familyOf(member)].senders.name, member }]);
  await node.advance(1000);
}

function connectFrom(node: TestNode, address: string, replySource = { address: REMOTE_1, port: 8080 }) {
  const ends = { source: { address, port: 4000 }, destination: { address: BALANCER, port: 80 }, replySource };
  return node.kernel.conntrack.addFlow({ protocol: "TCP", ...ends });
}

await t.test("only that address loses its local route, in either family, and a cluster IP nothing", async (t) => {
  const node = await TestNode.with(objects);
  await sendFrom(node, VIP);
  t.strictSame(
    [routed(node), node.bound()],
    [
      [OTHER, BALANCER],
      [VIP, "fd00:96::21"],
    ],
  );
  t.strictSame(node.kernel.ipset.members("IPVS-PROXY-SENDERS"), []);
  await sendFrom(node, OTHER);
  t.strictSame(routed(node), [BALANCER]);
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([routed(node), node.drift, await node.plan()], [[BALANCER], [], []]);
});

await t.test("its local route goes without waiting for iptables, so the balancer's probes are answered", async (t) => {
  const node = await TestNode.with(objects);
  const resume = node.stall(({ facility }) => facility === "iptables");
  await sendFrom(node, BALANCER);
  t.strictSame(routed(node), [OTHER]);
  await resume();
  t.strictSame(node.connect(POD, `TCP ${BALANCER}:80`), [`${REMOTE_1}:8080 masqueraded`]);
});

await t.test("it is ignored while outside clients are connected, since the packet may be forged", async (t) => {
  const node = await TestNode.with(objects);
  const client = connectFrom(node, OUTSIDE);
  node.kernel.requests.resetCounts();
  for (let seconds = 0; seconds < 20; seconds++) await sendFrom(node, BALANCER);
  t.strictSame(routed(node), [OTHER, BALANCER]);
  t.equal(node.kernel.requests.counts.conntrack.reads, 2, "and a flood costs one dump in ten seconds");

  await node.kernel.conntrack.deleteFlows([client]);
  await node.advance(10_000);
  t.strictSame(routed(node), [OTHER, BALANCER], "old packets are not held against it");
  await sendFrom(node, BALANCER);
  t.strictSame(routed(node), [OTHER]);
});

await t.test("pods, the node and a client that reached no endpoint do not show that it is routed here", async (t) => {
  const node = await TestNode.with(objects);
  for (const client of [POD, "10.244.2.99", NODE_IP, BALANCER]) connectFrom(node, client);
  connectFrom(node, OUTSIDE, { address: BALANCER, port: 80 });
  node.kernel.ipvs.setConnections(`TCP ${BALANCER}:80`, `${REMOTE_1}:8080`, 4);
  await sendFrom(node, BALANCER);
  t.strictSame(routed(node), [OTHER]);
});

await t.test("a failed reading loses no sender", async (t) => {
  for (const read of ["listMembers", "listFlows"]) {
    const node = await TestNode.with(objects);
    node.fail(read, { fail: "interrupted" }, 1);
    await sendFrom(node, BALANCER);
    t.strictSame(routed(node), [OTHER, BALANCER]);
    await node.advance(1000);
    t.strictSame(routed(node), [OTHER], read);
  }
});

await t.test("it is forgotten with its Service, whether this daemon heard it or an earlier one", async (t) => {
  for (const restarts of [false, true]) {
    const node = await TestNode.with(objects);
    await sendFrom(node, BALANCER);
    if (restarts) await node.restart();
    t.strictSame(routed(node), [OTHER]);
    await node.delete("shop/web");
    await node.advance(SYNC_PERIOD_MS);
    await node.apply(web);
    t.strictSame(routed(node), [OTHER, BALANCER]);
  }
});

await t.test("nothing is polled unless an address has a local route", async (t) => {
  const node = await TestNode.with([service("web", VIP, { externalIps: [BALANCER], nodePort: 30080 })]);
  const costOfFiveSeconds = async (): Promise<object> => {
    await node.advance(1000);
    let timers = 0;
    const after = node.clock.after.bind(node.clock);
    node.clock.after = (delayMs, action) => (timers++, after(delayMs, action));
    node.kernel.requests.resetCounts();
    await node.advance(5000);
    return { timers, ...node.kernel.requests.total() };
  };
  const idle = { timers: 0, reads: 0, writes: 0, processes: 0 };
  t.strictSame(await costOfFiveSeconds(), idle);
  await node.apply(web);
  t.strictSame(await costOfFiveSeconds(), { ...idle, timers: 5, reads: 5 });
  await node.delete("shop/web");
  t.strictSame(await costOfFiveSeconds(), idle);
});
