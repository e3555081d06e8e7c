// Taking over from kube-proxy's iptables and nftables modes. The end-to-end tests have the packets.
import t from "tap";
import { checkOtherModes } from "../../src/cli/doctor/traps.js";
import { removeOtherModes } from "../../src/daemon/leftovers.js";
import { targetOf, type TableName } from "../../src/model/iptables.js";
import type { RuleWrite } from "../../src/model/writes.js";
import { readNftablesMode } from "../../src/preview/other-modes.js";
import { silentLog } from "../../src/support/log.js";
import { cleanup } from "../../src/teardown/run.js";
import { configOf } from "../daemon/support.js";
import { dump } from "../support/fake-traffic.js";
import { OUTSIDE, REMOTE_1, service, slice } from "../support/objects.js";
import { SYNC_PERIOD_MS, TestNode } from "../support/test-node.js";

const [SVC, SEP] = ["KUBE-SVC-NPX46M4PTMTKRN6Y", "KUBE-SEP-IT2ZTR26TO4XFPTO"];
const chain = (table: TableName, name: string, ...rules: string[]): RuleWrite => ({
  kind: "set-chain",
  family: "IPv4",
  table,
  chain: name,
  rules,
});
const jump = (comment: string, to: string, matches = ""): string =>
  `${matches}-m comment --comment "kubernetes ${comment}" -j ${to}`;
const NEW = "-m conntrack --ctstate NEW ";

const KUBELET = [chain("mangle", "KUBE-IPTABLES-HINT"), chain("filter", "KUBE-FIREWALL", "-d 127.0.0.0/8 -j DROP")];
const IPTABLES_MODE = [
  ...(["mangle", "nat", "filter"] as const).map((table) => chain(table, "KUBE-PROXY-CANARY")),
  chain("nat", SEP, `-p tcp -m tcp -j DNAT --to-destination ${REMOTE_1}:8080`),
  chain("nat", SVC, `-j ${SEP}`),
  chain("nat", "KUBE-NODEPORTS"),
  chain("nat", "KUBE-SERVICES", `-d 10.96.0.20/32 -p tcp -m tcp --dport 80 -j ${SVC}`, "-j KUBE-NODEPORTS"),
  ...["PREROUTING", "OUTPUT"].map((hook) => chain("nat", hook, jump("service portals", "KUBE-SERVICES"))),
  chain("filter", "KUBE-SERVICES", "-d 10.96.0.21/32 -j REJECT"),
  chain("filter", "KUBE-PROXY-FIREWALL"),
  chain(
    "filter",
    "OUTPUT",
    jump("load balancer firewall", "KUBE-PROXY-FIREWALL", NEW),
    jump("service portals", "KUBE-SERVICES", NEW),
  ),
];
const WEB = [service("web", "10.96.0.20", { nodePort: 30080 }), slice("web", [REMOTE_1])];
const config = await configOf();

function nodeWith(...writes: RuleWrite[]): TestNode {
  const node = new TestNode();
  node.kernel.applyNow([...KUBELET, ...writes]);
  node.put(...WEB);
  return node;
}

async function startRemoval({ kernel, syncer, clock }: TestNode, signal = new AbortController().signal): Promise<void> {
  void removeOtherModes({ kernel, syncer, clock, config, signal, log: silentLog, onRefused: () => undefined });
  await clock.advance(0);
}

function oldRulesDecide({ kernel }: TestNode): boolean {
  const nat = kernel.iptables.table("IPv4", "nat");
  const first = targetOf(nat.get("PREROUTING")?.[0] ?? "") ?? "";
  return nat.get(first)?.some((rule) => targetOf(rule) === SVC) === true;
}

async function servedAfresh(): Promise<string[]> {
  const node = nodeWith();
  await node.restart();
  return dump(node.kernel);
}

await t.test("the old rules decide until ours serve, and then nothing of them is left", async (t) => {
  const node = nodeWith(...IPTABLES_MODE);
  const plan = await node.plan();
  for (const gone of [`nat ${SVC}`, "mangle KUBE-PROXY-CANARY", "filter KUBE-SERVICES", "nat IPVS-PROXY-TAKEOVER"])
    t.ok(plan.includes(`(shared by all Services): - chain IPv4 ${gone}`), `diff shows that ${gone} goes`);

  t.match(await checkOtherModes(node.kernel), [{ level: "warn", message: /iptables mode/ }]);

  let gaps = 0;
  node.kernel.requests.afterWrite = () => void (gaps += Number(!oldRulesDecide(node)));
  await node.restart();
  await node.restart();
  t.equal(gaps, 0, "through every write, and a restart");
  await startRemoval(node);
  t.strictSame(await dump(node.kernel), await servedAfresh());
  t.strictSame(await node.plan(), []);
  await node.advance(2 * SYNC_PERIOD_MS);
  t.strictSame([node.failures, node.drift], [[], []]);
});

await t.test("diff shows that the nftables mode's table goes", async (t) => {
  const node = nodeWith();
  node.kernel.nftables.tables.push({ family: "IPv4", name: "kube-proxy" }, { family: "IPv4", name: "firewall" });
  t.strictSame(
    (await node.plan()).filter((line) => line.includes("nftables")),
    ["(shared by all Services): - nftables table IPv4 kube-proxy"],
  );
});

await t.test("a Service that we cannot serve keeps them, but only for a while", async (t) => {
  const node = nodeWith(...IPTABLES_MODE);
  node.fail("add-real", { fail: "failed" });
  await node.restart();
  await startRemoval(node);
  await node.advance(SYNC_PERIOD_MS - 1000);
  t.ok(oldRulesDecide(node));
  await node.advance(2000);
  t.notOk(oldRulesDecide(node));
});

await t.test("a refused removal is tried again, unless another proxy has started", async (t) => {
  const node = nodeWith(...IPTABLES_MODE);
  await node.restart();
  node.fail("delete-chain", { fail: "busy" });
  const alone = new AbortController();
  await startRemoval(node, alone.signal);
  alone.abort();
  node.heal();
  await node.advance(5000);
  t.ok(oldRulesDecide(node));

  node.fail("delete-chain", { fail: "timeout", landed: true }, 3);
  await startRemoval(node);
  await node.advance(5000);
  t.strictSame(await dump(node.kernel), await servedAfresh());
  t.strictSame(node.connect(OUTSIDE, "TCP 192.0.2.11:30080"), [`${REMOTE_1}:8080 masqueraded`]);
});

await t.test("the removal waits if our own rules have just been flushed, and is not given up", async (t) => {
  const node = nodeWith();
  node.kernel.nftables.tables.push({ family: "IPv4", name: "kube-proxy" });
  await node.restart();
  await readNftablesMode(node.kernel, node.syncer.observed);
  node.kernel.applyNow([
    chain("nat", "PREROUTING"),
    chain("nat", "OUTPUT"),
    { kind: "delete-chain", family: "IPv4", table: "nat", chain: "KUBE-SERVICES" },
  ]);
  await startRemoval(node);
  t.match(await checkOtherModes(node.kernel), [{ level: "warn" }]);
  await node.advance(4 * SYNC_PERIOD_MS);
  t.match(await checkOtherModes(node.kernel), [{ level: "ok" }]);
  t.strictSame(await dump(node.kernel), await servedAfresh());
});

await t.test("a chain that another program jumps to is emptied, and the jump stays", async (t) => {
  const node = nodeWith(...IPTABLES_MODE, chain("nat", "MESH", `-j ${SVC}`));
  await node.restart();
  await startRemoval(node);
  const nat = node.kernel.iptables.table("IPv4", "nat");
  t.strictSame([nat.get("MESH"), nat.get(SVC), nat.get(SEP)], [[`-j ${SVC}`], [], undefined]);
  t.match(await checkOtherModes(node.kernel), [{ level: "ok" }], "an empty chain is no cause for alarm");
  t.strictSame(await node.plan(), []);
});

await t.test("cleanup in the middle of a takeover leaves nothing of ours", async (t) => {
  const node = nodeWith(...IPTABLES_MODE);
  await node.restart();
  node.kill();
  await cleanup(node.kernel, node.settings);
  t.notMatch((await dump(node.kernel)).join("\n"), /IPVS-PROXY/);
});
