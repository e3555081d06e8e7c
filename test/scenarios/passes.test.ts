// A pass takes a bounded share of the backlog, and fresh changes go first. These count writes, not seconds.
import t from "tap";
import type { EndpointSlice, Service } from "../../src/model/objects.js";
import { numbered, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const LIMIT = 100;
const cart = [service("cart", "10.96.0.20"), slice("cart", [REMOTE_1])];
const many = Array.from({ length: 1000 }, (_, n) => numbered(n));
const pods = (second: number) => Array.from({ length: 3000 }, (_, n) => `10.${second}.${n >> 8}.${n & 255}`);

type Objects = (Service | EndpointSlice)[];

const BULK: Record<string, [before: Objects, change: (node: TestNode) => unknown]> = {
  "a thousand new Services": [[], (node) => node.put(...many.flat())],
  "a new endpoint in each of a thousand Services": [
    many.flat(),
    (node) => node.put(...many.map(([{ name }]) => slice(name, [REMOTE_1]))),
  ],
  "the deletion of a thousand Services": [
    many.flat(),
    (node) => many.forEach(([{ name }]) => node.store.deleteService(`shop/${name}`)),
  ],
  "a restart with another scheduler": [many.flat(), (node) => node.restart({ scheduler: "lc" })],
  "the replacement of one Service's 3,000 endpoints": [
    [service("big", "10.96.0.21"), slice("big", pods(128))],
    (node) => node.put(slice("big", pods(129))),
  ],
};

for (const [bulk, [before, change]] of Object.entries(BULK)) {
  await t.test(`a fresh change overtakes ${bulk}`, async (t) => {
    const node = await TestNode.with([...cart, ...before], { passLimit: LIMIT });
    const changedAt = 150;
    let [writes, landedAt] = [0, Infinity];
    node.kernel.requests.afterWrite = ({ write }) => {
      if (++writes === changedAt) node.put(slice("cart", [REMOTE_2]));
      if (write?.kind === "add-real" && write.real.address === REMOTE_2) landedAt = writes;
    };
    await change(node);
    await node.advance(0);
    t.ok(writes >= 10 * LIMIT, `there were ${writes} writes`);
    t.ok(landedAt - changedAt <= 3 * LIMIT, `it waited for ${landedAt - changedAt}`);
    t.strictSame(await node.plan(), [], "and the bulk is finished too");
  });
}

await t.test("fresh changes without pause do not starve the bulk", async (t) => {
  const node = new TestNode({ passLimit: LIMIT });
  let passes = 0;
  node.listener.passEnded = () => {
    if (node.bound().length <= many.length && ++passes < 1000)
      node.put(slice("cart", [passes % 2 ? REMOTE_2 : REMOTE_1]));
  };
  node.put(...cart, ...many.flat());
  await node.restart();
  t.ok(passes > 10 && passes < 300, `the bulk took ${passes} passes`);
});
