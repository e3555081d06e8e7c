// A capture of what kube-proxy v1.34.3 made of a real cluster.
import { fileURLToPath } from "node:url";
import t from "tap";
import { readManifests } from "../../src/cluster/manifests/read.js";
import { readSavedNode } from "../../src/kernel/saved/files.js";
import { preview } from "../../src/preview/preview.js";
import { dump } from "../support/fake-traffic.js";
import { TestNode } from "../support/test-node.js";

const golden = fileURLToPath(new URL("../../../test/fixtures/golden", import.meta.url));
const captured = await readSavedNode(golden);
const addresses = (await captured.links.listAddresses()).filter(({ device }) => device !== "kube-ipvs0");
const node = new TestNode({ kernel: { addresses }, settings: { semantics: "compatible" } });
await readManifests({ paths: [`${golden}/cluster.yaml`], store: node.store });

await t.test("an empty node ends up with kube-proxy's servers, members, addresses and rules", async (t) => {
  await node.restart();
  const wanted = await dump(captured);
  t.ok(wanted.length > 200);
  t.strictSame(await dump(node.kernel), wanted);
  t.strictSame([...node.failures, ...node.warnings], []);
  t.strictSame(node.healthChecks.get("shop/ingress"), { port: 30090, localEndpoints: { IPv4: 1 } });
});

await t.test("taking over kube-proxy's node changes nothing", async (t) => {
  t.strictSame((await preview(captured, node.store, node.settings)).operations, []);
});

await t.test("a restart writes nothing, and neither do the drift checks that follow", async (t) => {
  node.kernel.requests.resetCounts();
  await node.restart();
  await node.advance(100_000);
  t.equal(node.kernel.requests.total().writes, 0);
  t.strictSame(node.drift, []);
  t.ok(node.syncer.status().ready);
});
