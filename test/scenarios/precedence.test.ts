// What the cluster assigned outranks what a Service merely lists, however much older that Service is.
import t from "tap";
import { LOCAL_1, NODE_IP, OUTSIDE, POD, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import type { ServiceOptions } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const BALANCER = "203.0.113.10";
const checked = { balancer: BALANCER, externalPolicy: "Local", healthCheckNodePort: 30090 } as const;
const listing = (address: string, port: number) => ({ externalIps: [address], port });

const CASES: [what: string, assigned: ServiceOptions, listed: ServiceOptions, key: string, isServed: boolean][] = [
  ["load balancer address", { balancer: BALANCER }, listing(BALANCER, 80), `${BALANCER}:80`, true],
  ["node port", { nodePort: 30080 }, listing(NODE_IP, 30080), `${NODE_IP}:30080`, true],
  ["node port", { nodePort: 30080 }, { balancer: NODE_IP, port: 30080 }, `${NODE_IP}:30080`, true],
  ["cluster IP", {}, listing("10.96.0.20", 80), "10.96.0.20:80", true],
  ["health check port", checked, listing(NODE_IP, 30090), `${NODE_IP}:30090`, false],
  ["health check port", checked, listing(BALANCER, 30090), `${BALANCER}:30090`, false],
  [
    "load balancer address",
    { ingress: [{ address: BALANCER, mode: "Proxy" }] },
    listing(BALANCER, 80),
    `${BALANCER}:80`,
    false,
  ],
];

for (const semantics of ["strict", "compatible"] as const) {
  for (const [what, assigned, listed, address, isServed] of CASES) {
    await t.test(`${semantics}: the ${what} ${address} stays with its owner`, async (t) => {
      const key = `TCP ${address}`;
      const owner = [service("owner", "10.96.0.20", { ...assigned, createdAt: 2 }), slice("owner", [LOCAL_1])];
      const other = [service("other", "10.96.0.21", { ...listed, createdAt: 1 }), slice("other", [REMOTE_2])];
      const node = await TestNode.with(owner, { settings: { semantics } });
      const reals = () =>
        node.kernel.ipvs.virtuals().some((each) => `${each.address}:${each.port}` === address)
          ? Object.keys(node.weights(key))
          : [];
      await node.apply(...other);
      t.strictSame([reals(), await node.plan()], [isServed ? [`${LOCAL_1}:8080`] : [], []]);
      t.strictSame(node.warnings.filter((each) => each.includes(key)).sort(), [
        `shop/other: it does not get ${key}: it goes to shop/owner, which owns that ${what}`,
        `shop/owner: shop/other asks for ${key} too, and does not get it`,
      ]);
      await node.delete("shop/owner");
      t.strictSame(reals(), [`${REMOTE_2}:8080`], "the other gets it once it is free");
      await node.apply(...owner);
      t.strictSame([reals(), await node.plan()], [isServed ? [`${LOCAL_1}:8080`] : [], []], "and gives it back");
    });
  }
}

await t.test("a balancer's source ranges go on holding when another Service lists its address", async (t) => {
  const web = service("web", "10.96.0.20", { balancer: BALANCER, sourceRanges: [`${POD}/32`], createdAt: 2 });
  const node = await TestNode.with([web, slice("web", [REMOTE_1]), slice("other", [REMOTE_2])]);
  await node.apply(service("other", "10.96.0.21", { ...listing(BALANCER, 80), createdAt: 1 }));
  t.strictSame(
    [OUTSIDE, POD].map((client) => node.connect(client, `TCP ${BALANCER}:80`)),
    [[], [`${REMOTE_1}:8080 masqueraded`]],
  );
});
