// What `diff -o json` prints is all that it takes to bring a node into line.
import fc from "fast-check";
import t from "tap";
import { VirtualFlag } from "../../src/model/ipvs.js";
import type { Write } from "../../src/model/writes.js";
import { planJson, type ChangeJson } from "../../src/print/json.js";
import { formatPlan } from "../../src/print/text.js";
import { preview } from "../../src/preview/preview.js";
import { DAMAGE, keyOf, pods, serviceOf, slicesOf, SLOTS, spec } from "../simulation/history.js";
import { damageWrites } from "../simulation/outsiders.js";
import { LOCAL_1, REMOTE_1, REMOTE_2, service, slice } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

/** Reads a change as another program would, from the documented fields alone. */
function writeOf(change: ChangeJson): Write {
  const { kind, set, type, family, maxElements, to } = change;
  if (kind === "add-virtual" || kind === "update-virtual") {
    const settings = to as { flags: ("fallback" | "port")[] };
    const flags = settings.flags.reduce((bits, name) => bits | VirtualFlag[name], 0);
    return { kind, virtual: { ...(change.virtual as object), ...settings, flags } } as Write;
  }
  if (kind === "create-set")
    return {
      kind,
      spec: { name: set, type, family: family ?? undefined, maxElements: maxElements ?? undefined },
    } as Write;
  return { ...change, ...(kind === "set-chain" && { rules: to }) } as unknown as Write;
}

await t.test("names and rules cannot forge a line of the plan, or reorder one", async (t) => {
  const hostile = "a\n+ b\u001b[2J\u202e";
  const text = formatPlan([
    { kind: "destroy-set", facility: "ipset", step: "delete-sets", service: hostile, set: hostile },
  ]);
  t.equal(text.split("\n").length, 5);
  t.match(text, /^[ -~\n]+$/);
});

await t.test("applying a printed plan leaves an empty plan", async (t) => {
  const world = fc.record({
    semantics: fc.constantFrom("compatible" as const, "strict" as const),
    services: fc.array(fc.option(fc.record({ spec, pods })), { minLength: SLOTS, maxLength: SLOTS }),
    damage: fc.array(fc.tuple(fc.constantFrom(...DAMAGE), fc.nat(50)), { maxLength: 2 }),
    busy: fc.boolean(),
  });
  const kinds = new Set<string>();
  const property = fc.asyncProperty(fc.array(world, { minLength: 2, maxLength: 3 }), async (worlds) => {
    const node = new TestNode();
    const { kernel, store } = node;
    for (const { semantics, services, damage, busy } of worlds) {
      services.forEach((each, slot) =>
        each
          ? node.put(serviceOf(slot, each.spec, slot), ...slicesOf(slot, each.pods))
          : store.deleteService(keyOf(slot)),
      );
      for (const [what, pick] of damage) kernel.applyNow(damageWrites(kernel, what, pick));
      for (const virtual of kernel.ipvs.virtuals())
        for (const real of kernel.ipvs.reals(virtual)) kernel.ipvs.setConnections(virtual, real, Number(busy));

      const { operations } = await preview(kernel, store, { ...node.settings, semantics });
      const { changes } = JSON.parse(JSON.stringify(planJson(operations))) as { changes: ChangeJson[] };
      const printed = formatPlan(operations)
        .split("\n")
        .filter((line) => /^[-+~] /.test(line));
      if (
        printed.sort().join() !==
        changes
          .flatMap(({ lines }) => lines)
          .sort()
          .join()
      )
        throw new Error("text and JSON differ");

      for (const { kind } of changes) kinds.add(kind);
      kernel.applyNow(changes.sort((a, b) => a.order - b.order).map(writeOf));
      const left = await node.plan({ semantics });
      if (left.length > 0) throw new Error(left.join("\n"));
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
  t.equal(
    kinds.size,
    19,
    "every kind of change came up, but for resizing a set and deleting the device or a routing rule",
    { kinds },
  );
});

await t.test("each line says what changes, under the Service it concerns", async (t) => {
  const web = { balancer: "203.0.113.10", nodePort: 30080 };
  const node = await TestNode.with([
    service("web", "10.96.0.20", web),
    slice("web", [LOCAL_1, REMOTE_1]),
    service("old", "10.96.0.21", { port: 81 }),
    slice("old", [REMOTE_2]),
  ]);
  await node.syncer.stop();
  node.kernel.ipvs.setConnections("TCP 10.96.0.20:80", `${LOCAL_1}:8080`, 2, 1);
  node.kernel.ipvs.setConnections("TCP 10.96.0.21:81", `${REMOTE_2}:8080`, 1);
  node.store.deleteService("shop/old");
  node.put(service("web", "10.96.0.20", { balancer: web.balancer, affinitySeconds: 600 }), slice("web", [REMOTE_1]));

  t.strictSame(
    (await node.plan()).filter((line) => !line.includes("203.0.113")),
    [
      "(no Service): - virtual TCP 10.96.0.21:81 with 1 real server (cuts 1 open connection)",
      "(no Service): - address 10.96.0.21 on kube-ipvs0",
      "(no Service): - member KUBE-IPVS-IPS 10.96.0.21",
      "(no Service): - member KUBE-CLUSTER-IP 10.96.0.21,tcp:81",
      "(shared by all Services): - rule IPv4 nat KUBE-NODE-PORT -p tcp -m set --match-set KUBE-NODE-PORT-TCP dst -j KUBE-MARK-MASQ",
      "shop/web: ~ virtual TCP 10.96.0.20:80 affinity none => 600s",
      "shop/web: ~ real TCP 10.96.0.20:80 -> 10.244.1.5:8080 weight 1 => 0 (drains 3 connections)",
      "shop/web: - virtual TCP 192.0.2.11:30080 with 2 real servers",
      "shop/web: - member KUBE-NODE-PORT-TCP 30080",
      "shop/web: - member KUBE-LOOP-BACK 10.244.1.5,tcp:8080,10.244.1.5",
    ],
  );
});
