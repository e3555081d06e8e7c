/** Each release of Kubernetes in turn: a takeover from its kube-proxy, its API server, and a restore of its etcd. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import t, { type Test } from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import type { NodeProcess } from "../../hack/lab/process.js";
import { terminating } from "../../hack/lab/service.js";
import { KUBERNETES, tool, toolOfRelease } from "../../hack/lab/tools.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { until } from "../../hack/lab/wait.js";
import { ROOT } from "../../hack/root.js";
import { hasNoChanges, succeeds } from "./support/commands.js";
import { kernelChecks } from "./support/kernel.js";
import { packetChecks } from "./support/packets.js";
import { bystanders, underTraffic } from "./support/traffic.js";

// conda-forge has nothing from v1.26 to v1.28, so the release before them stands in.
const RELEASES = ["1.25.3", "1.30.3", KUBERNETES].map((release) => ({
  release,
  apiServer: toolOfRelease("kube-apiserver", release),
  kubeProxy: `${toolOfRelease("kube-proxy", release)} --proxy-mode ipvs`,
}));
tool("etcdctl");
const lab = await enterLab({ controlPlane: false });
const { api } = lab;
const { reaches } = packetChecks(lab);
const { hasWeights } = kernelChecks(lab);

async function latestVersion(): Promise<number> {
  const list = await api.request<{ metadata: { resourceVersion: string } }>("GET", "/api/v1/namespaces?limit=1");
  return Number(list.metadata.resourceVersion);
}

async function advanceTo(version: number): Promise<void> {
  for (let now = await latestVersion(); now < version; now++) {
    await api.request("PATCH", "/api/v1/namespaces/default", { metadata: { annotations: { at: String(now) } } });
  }
}

/** The daemon is stopped meanwhile, so that it sees nothing of the restored cluster until that is as `passes` says. */
async function followsRestore(t: Test, proxy: NodeProcess, passes: boolean): Promise<void> {
  const kept = await lab.service([IPV4.local1]);
  const restore = api.backUp();
  await advanceTo((await latestVersion()) + 200);
  await kept.setEndpoints(IPV4.local2);
  const lost = await lab.service([IPV4.local1]);
  await reaches(t, lost.clusterIp("client"), [IPV4.local1]);
  await reaches(t, kept.clusterIp("client"), [IPV4.local2]);
  const seen = await latestVersion();

  await proxy.signal("SIGSTOP");
  await restore();
  t.ok((await latestVersion()) < seen - 100, "the cluster went back");
  if (passes) await advanceTo(seen + 10);
  await proxy.signal("SIGCONT");
  await reaches(t, kept.clusterIp("client"), [IPV4.local1]);
  await hasWeights(t, lost.clusterIp("client"), undefined);
}

for (const { release, apiServer, kubeProxy } of RELEASES) {
  await t.test(`Kubernetes v${release}`, async (t) => {
    await api.start(apiServer);
    t.has(await api.request("GET", "/version"), { gitVersion: `v${release}` });
    const headless = { metadata: { name: "headless" }, spec: { clusterIP: "None" } };
    await api.request("POST", "/api/v1/namespaces/default/services", headless);
    const loadBalancerSourceRanges = [IPV4.outsideRange];
    const guarded = await lab.service([IPV4.remote1], {
      ingress: IPV4.external(1),
      spec: { loadBalancerSourceRanges },
    });

    const old = await lab.startProxy("", kubeProxy);
    const targets = [guarded.loadBalancer("outside"), ...(await bystanders(t, lab, [IPV4]))];
    let proxy = old;
    await underTraffic(t, lab, targets, async () => {
      await old.stop();
      proxy = await lab.startProxy();
    });
    t.teardown(async () => {
      await proxy.stop();
      await lab.cli("cleanup");
    });

    const leaving = await lab.service([terminating(IPV4.local2)]);
    await reaches(t, leaving.clusterIp("client"), [IPV4.local2]);
    await hasNoChanges(t, lab, "", 20_000);
    await succeeds(t, lab, "explain default/headless");
    const reasons = async (): Promise<string> => JSON.stringify(await api.request("GET", "/api/v1/events"));
    await until("the start is an event", async () => (await reasons()).includes("ipvs-proxy has started"));
    t.notMatch(proxy.log(), /Cannot (list|send)| ERROR /);

    const manifests = loadAll(readFileSync(join(ROOT, "deploy/ipvs-proxy.yaml"), "utf8")) as { kind: string }[];
    const daemonSet = manifests.find(({ kind }) => kind === "DaemonSet");
    const path = "/apis/apps/v1/namespaces/kube-system/daemonsets?dryRun=All&fieldValidation=Strict";
    await t.resolves(api.request("POST", path, daemonSet), "the server knows every field of our DaemonSet");

    await t.test("etcd is restored, and is behind the daemon", (t) => followsRestore(t, proxy, false));
    await t.test("etcd is restored, and has since passed the daemon", (t) => followsRestore(t, proxy, true));
    await hasNoChanges(t, lab, "", 20_000);
  });
}
