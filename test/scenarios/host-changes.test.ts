// Where the clock hardly moves, no drift check has a part.
import t from "tap";
import { numbered, OUTSIDE, REMOTE_1, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const ADDRESS = "203.0.113.77";
const ARRIVAL = { device: "eth0", address: ADDRESS, prefixLength: 32 };
const web = [service("web", "10.96.0.20", { balancer: ADDRESS, nodePort: 30080 }), slice("web", [REMOTE_1])];
const isBlocked = (node: TestNode): boolean => node.kernel.ipset.has("KUBE-IPVS-IPS", ADDRESS);

await t.test(
  "an address that arrives on an interface is the host's at once, and ours again when it goes",
  async (t) => {
    for (const semantics of ["strict", "compatible"] as const) {
      const node = await TestNode.with(web, { settings: { semantics } });
      t.ok(isBlocked(node));
      node.kernel.links.addAddress(ARRIVAL);
      await node.advance(0);
      t.strictSame([isBlocked(node), await node.plan()], [false, []]);
      t.strictSame(node.connect(OUTSIDE, `TCP ${ADDRESS}:30080`), [`${REMOTE_1}:8080 masqueraded`]);
      node.kernel.links.removeAddress("eth0", ADDRESS);
      await node.advance(0);
      t.strictSame([isBlocked(node), await node.plan(), node.drift], [true, [], []]);
    }
  },
);

await t.test("an address is given up while it is a next hop", async (t) => {
  const node = await TestNode.with(web);
  node.kernel.routing.nextHops.add(ADDRESS);
  await node.advance(0);
  t.notOk(isBlocked(node));
  node.kernel.routing.nextHops.delete(ADDRESS);
  await node.advance(0);
  t.ok(isBlocked(node));
});

await t.test("lost notifications cause a fresh read, and a failed read is tried again", async (t) => {
  const node = await TestNode.with(web);
  const { monitor, links } = node.kernel;
  monitor.losing = true;
  links.addAddress(ARRIVAL);
  monitor.losing = false;
  node.kernel.requests.resetCounts();
  node.fail("listHostAddresses", { fail: "interrupted" }, 2);
  monitor.notify("lost");
  await node.advance(0);
  t.equal(node.kernel.requests.total().writes, 0, "what could not be read is not taken for empty");
  await node.advance(1000);
  t.strictSame([isBlocked(node), node.failures.length], [false, 2]);
});

await t.test("a change that has no notification is found with the next drift check", async (t) => {
  const node = await TestNode.with(web);
  node.kernel.monitor.losing = true;
  node.kernel.links.addAddress(ARRIVAL);
  await node.advance(SYNC_PERIOD_MS);
  t.notOk(isBlocked(node));
});

await t.test("a change during a read is not missed, at the start or later", async (t) => {
  const node = new TestNode();
  node.put(...web);
  let resume = node.stall(({ name }) => name === "listNextHops");
  await node.restart();
  node.kernel.links.addAddress(ARRIVAL);
  await resume();
  t.notOk(isBlocked(node));

  resume = node.stall(({ name }) => name === "listNextHops");
  node.kernel.monitor.notify("lost");
  await node.advance(0);
  node.kernel.links.removeAddress("eth0", ADDRESS);
  await resume();
  t.ok(isBlocked(node));
});

await t.test("neither our own writes nor pods cause a pass or a dump of our addresses", async (t) => {
  const node = new TestNode();
  const reads: string[] = [];
  let passes = 0;
  node.listener.passEnded = () => passes++;
  node.put(...Array.from({ length: 100 }, (_, n) => numbered(n)).flat(), ...web);
  node.kernel.requests.fault = ({ name }) => void (/Addresses|NextHops/.test(name) && reads.push(name));
  await node.restart();
  await node.advance(SYNC_PERIOD_MS / 2);
  t.strictSame(reads.splice(0), ["listAddresses", "listNextHops"]);

  passes = 0;
  node.kernel.links.addAddress({ device: "cali0", address: "fe80::ecee:eeff:feee:eeee", prefixLength: 64 });
  node.kernel.applyNow([{ kind: "delete-device", device: "cali0" }]);
  await node.advance(1000);
  t.strictSame([reads, passes], [["listNextHops"], 0]);
});

await t.test("a bound IPv6 address is deprecated, whoever bound it, but not under compatible semantics", async (t) => {
  const node = await TestNode.with([service("web6", "fd00:96::20")], { settings: { semantics: "compatible" } });
  const deprecated = () => node.kernel.links.addresses("kube-ipvs0").map((each) => each.deprecated === true);
  t.strictSame(deprecated(), [false]);
  t.ok(
    (await node.plan({ semantics: "strict" })).includes(
      "shop/web6: ~ address fd00:96::20 on kube-ipvs0 preferred_lft forever => 0",
    ),
  );
  await node.restart({ semantics: "strict" });
  await node.apply(service("new6", "fd00:96::21"));
  t.strictSame([deprecated(), await node.plan()], [[true, true], []]);

  node.kernel.links.addAddress({ device: "kube-ipvs0", address: "fd00:96::21", prefixLength: 128 });
  await node.advance(SYNC_PERIOD_MS);
  t.strictSame(deprecated(), [true, true], "that is put back like any damage");
});

await t.test("a cluster IP is not served while it is a next hop, and unbound while the host has it", async (t) => {
  for (const semantics of ["strict", "compatible"] as const) {
    const node = await TestNode.with([service("web", ADDRESS), slice("web", [REMOTE_1])], { settings: { semantics } });
    const { routing, links, ipvs } = node.kernel;
    const seen = async (): Promise<unknown[]> => {
      await node.advance(0);
      return [isBlocked(node), links.addresses("kube-ipvs0").length, ipvs.virtuals().length, await node.plan()];
    };
    routing.nextHops.add(ADDRESS);
    t.strictSame(await seen(), [false, 0, 0, []]);
    routing.nextHops.delete(ADDRESS);
    t.strictSame(await seen(), [true, 1, 1, []]);
    links.addAddress(ARRIVAL);
    t.strictSame(await seen(), [false, 0, 1, []]);
    await node.delete("shop/web");
    t.strictSame(await seen(), [false, 0, 0, []]);
  }
});
