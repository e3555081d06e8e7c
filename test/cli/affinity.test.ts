import t from "tap";
import { checkAffinity } from "../../src/cli/doctor/affinity.js";
import { service } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

t.test("doctor names only the Services whose affinity timeout IPVS cannot keep", async (t) => {
  const timeouts = { none: 0, short: 10, long: 120 };
  const node = await TestNode.with(
    Object.entries(timeouts).map(([name, affinitySeconds], n) => service(name, `10.96.0.2${n}`, { affinitySeconds })),
  );
  t.match(checkAffinity(node.syncer.desired), [{ level: "warn", message: /affinity of shop\/short outlasts/ }]);
  t.strictSame(checkAffinity((await TestNode.with([service("web", "10.96.0.20")])).syncer.desired), []);
});
