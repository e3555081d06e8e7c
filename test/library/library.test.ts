import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import t from "tap";
import { ROOT } from "../../hack/root.js";
import * as library from "../../src/index.js";
import * as testing from "../../src/testing.js";
import { HOST_ADDRESSES } from "../support/objects.js";

await t.test("the example in the docs runs", async (t) => {
  const [, example = ""] = /```js\r?\n(.*?)```/s.exec(readFileSync(`${ROOT}/docs/library.md`, "utf8")) ?? [];
  t.match(example, "assert.equal");
  const { status, stderr } = spawnSync(process.execPath, ["--input-type=module"], {
    cwd: ROOT,
    input: example,
    encoding: "utf8",
  });
  t.strictSame({ status, stderr }, { status: 0, stderr: "" });
});

await t.test("no export that was released has gone", async (t) => {
  const released =
    "InputError KernelError VirtualFlag desiredState openIpset openIptables openIpvs openKernel parseCluster plan";
  t.hasProps(library, released.split(" "));
  t.hasProps(
    testing,
    "FakeConntrack FakeIPSet FakeIPVS FakeIptables FakeKernel FakeLinks FakeRouting FakeSysctl".split(" "),
  );
});

await t.test("desiredState describes what a plan writes", async (t) => {
  const cluster = await library.parseCluster(
    readFileSync(`${ROOT}/test/fixtures/golden/cluster.yaml`, "utf8"),
    "node-a",
  );
  for (const semantics of ["compatible", "strict"] as const) {
    const kernel = new testing.FakeKernel({ addresses: HOST_ADDRESSES });
    await (await library.plan(kernel, cluster, { semantics, scheduler: undefined })).apply(kernel);
    const desired = library.desiredState(cluster, { semantics }, { addresses: HOST_ADDRESSES });

    t.equal(desired.virtualServers.length, kernel.ipvs.virtuals().length);
    const held = desired.virtualServers.map(({ service, ...id }) => ({
      ...kernel.ipvs.virtual(id),
      service,
      reals: kernel.ipvs.reals(id).map(({ address, port, weight }) => ({ address, port, weight })),
    }));
    t.strictSame(desired.virtualServers, held);
    const sets = kernel.ipset.sets().map(({ name }) => [name, kernel.ipset.members(name).sort()] as const);
    t.strictSame(desired.members, Object.fromEntries(sets.filter(([, members]) => members.length > 0)));
    t.strictSame(
      desired.chains,
      desired.chains.map((each) => ({
        ...each,
        rules: kernel.iptables.table(each.family, each.table).get(each.chain),
      })),
    );
    t.strictSame(
      desired.boundAddresses,
      kernel.links
        .addresses("kube-ipvs0")
        .map(({ address }) => address)
        .sort(),
    );
  }
});

await t.test("arguments that only a type checker would have caught are refused", async (t) => {
  // Taken for an empty cluster, a missing argument would plan the removal of every Service.
  await t.rejects(library.parseCluster(undefined as never, "node-a"), { name: "InputError", message: /^manifests: / });
  await t.rejects(library.parseCluster([], undefined as never), { name: "InputError", message: /^nodeName: / });
  const cluster = await library.parseCluster([], "node-a");
  const mistakes: [object, RegExp][] = [
    [{ semantics: "Strict" }, /^semantics: expected one of compatible, strict/],
    [{ masqueradeBit: 99 }, /^masqueradeBit: expected a whole number from 0 to 31/],
    [{ captureBit: 13 }, /^unknown setting captureBit/],
    [{ masqueradeAll: "false" }, /^masqueradeAll: /],
    [{ neverBind: ["10.0.0.1"] }, /^neverBind: expected CIDRs/],
    [{ excludeCidrs: "10.0.0.0/8" }, /^excludeCidrs: /],
    [{ schedular: "lc" }, /unknown setting schedular; did you mean scheduler/],
    [{ detectLocal: { mode: "BridgeInterface", name: "br0 -j ACCEPT" } }, /^detectLocal.name: expected an interface/],
    [{ detectLocal: { mode: "Bridge" } }, /^detectLocal.mode: /],
  ];
  for (const [settings, message] of mistakes) {
    t.throws(() => library.desiredState(cluster, settings), { name: "InputError", message });
  }
  const detectLocal = { mode: "ClusterCIDR", cidrs: ["10.244.0.0/16"] } as const;
  t.ok(library.desiredState(cluster, { detectLocal, nodePortAddresses: "primary", drainTimeoutMs: 5, neverBind: [] }));
});

await t.test("bad input is named", async (t) => {
  const service = {
    kind: "Service",
    metadata: { name: "web" },
    spec: { clusterIP: "10.96.0.300", ports: [{ port: 80 }] },
  };
  await t.rejects(library.parseCluster([service], "node-a"), { message: /^Service default\/web: spec.clusterIP/ });
  await t.rejects(library.parseCluster("kind: [", "node-a"), { name: "InputError", message: /^line \d/ });
  t.throws(() => library.desiredState({ nodeName: "node-a" }), /parseCluster/);
});
