/** The API server fails; Services that nobody touched go on working, and the node catches up unaided. */
import t, { type Test } from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { until } from "../../hack/lab/wait.js";
import { hasNoChanges } from "./support/commands.js";
import { kernelChecks, lines } from "./support/kernel.js";
import { packetChecks } from "./support/packets.js";
import { bystanders, underTraffic } from "./support/traffic.js";

const TOKEN_FILE = "/run/token";
const TO_API = "-p tcp --dport 6443";

const lab = await enterLab();
const { node, api } = lab;
const { reaches } = packetChecks(lab);
const { hasWeights } = kernelChecks(lab);

const firstToken = await api.nodeProxierToken("first");
await node.writeFile(TOKEN_FILE, firstToken);
const proxy = await lab.startProxy(`--kubeconfig ${api.writeKubeconfig("rotating", { tokenFile: TOKEN_FILE })}`);
const targets = await bystanders(t, lab, [IPV4]);

/** After `fault`, in which `change` edits one Service and deletes another, the same daemon has programmed both. */
async function survives(t: Test, fault: (change: () => Promise<void>) => Promise<void>): Promise<void> {
  const [edited, deleted] = [await lab.service([IPV4.local1]), await lab.service([IPV4.local1])];
  await lab.settle(proxy);
  await underTraffic(t, lab, targets, async () => {
    await fault(async () => {
      await edited.setEndpoints(IPV4.local2);
      await deleted.delete();
    });
    await lab.settle(proxy);
    await reaches(t, edited.clusterIp("client"), [IPV4.local2]);
    await hasWeights(t, deleted.clusterIp("client"), undefined);
  });
}

/** Runs `action` while the node's connections to the API server are reset, and waits until some have been. */
async function whileUnreachable(action: () => Promise<void>): Promise<void> {
  const rule = `OUTPUT ${TO_API} -j REJECT --reject-with tcp-reset`;
  await node.sh(`iptables -w -I ${rule}`);
  await action();
  const resets = async (): Promise<number> => Number(/-c (\d+)/.exec(await node.sh("iptables -w -vS OUTPUT 1"))?.[1]);
  await until("the daemon has tried again", async () => (await resets()) >= 6, { pauseMs: 500 });
  await node.sh(`iptables -w -D ${rule}`);
}

t.test("the API server is unreachable for a while", (t) => survives(t, whileUnreachable));

t.test("the API server restarts, and has stopped accepting the old token", (t) =>
  survives(t, async (change) => {
    await node.writeFile(TOKEN_FILE, await api.nodeProxierToken("second"));
    await api.request("DELETE", "/api/v1/namespaces/kube-system/serviceaccounts/first");
    await api.killApiServer();
    await api.startApiServer();
    await change();
  }),
);

t.test("etcd is compacted past the daemon's last version", (t) =>
  survives(t, (change) =>
    whileUnreachable(async () => {
      await change();
      await api.compactEtcd();
      await api.killApiServer(); // Or its cache would still have the history.
      await api.startApiServer();
    }),
  ),
);

t.test("open connections to the API server go silent", (t) =>
  survives(t, async (change) => {
    await node.sh(`
      iptables -w -I OUTPUT ${TO_API} --syn -j CONNMARK --set-mark 1
      iptables -w -A OUTPUT ${TO_API} -m connmark ! --mark 1 -j DROP
      iptables -w -I INPUT -p tcp --sport 6443 -m connmark ! --mark 1 -j DROP`);
    await change();
  }),
);

t.test("afterwards the node is right, with few connections and no token in the log", async (t) => {
  await hasNoChanges(t, lab);
  const connections = lines(await node.sh("ss -Htn state established dport = :6443"));
  t.ok(connections.length <= 6, "at most a watch and a spare for each resource", { connections });
  t.notOk(proxy.log().includes(firstToken));
});
