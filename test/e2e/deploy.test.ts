// What is in deploy/ and .github/, put to the tools that will read it.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import t from "tap";
import { enterLab, IPVS_PROXY } from "../../hack/lab/lab.js";
import { CACHE, runInstaller, tool, type Tool } from "../../hack/lab/tools.js";
import { API_SERVER, IPV4 } from "../../hack/lab/topology.js";
import { ROOT } from "../../hack/root.js";
import { dashboardQueries } from "../deploy/monitoring.js";

// conda-forge's Prometheus lacks promtool. Debian's is only unpacked, since installing it would start a server.
const PROMTOOL = join(CACHE, "tools/promtool");
if (!existsSync(PROMTOOL)) {
  const script = `work=$(mktemp -d) && cd "$work" && apt-get update -qq && apt-get download -qq prometheus &&
    dpkg-deb -x *.deb . && install -D usr/bin/promtool "$0" && rm -r "$work"`;
  runInstaller("sh", "-c", script, PROMTOOL);
}
const lab = await enterLab({ tools: ["helm", "actionlint", "systemd-analyze", "kubectl"] });

function run(
  name: Tool | "promtool",
  args: string[],
  input = "",
): { status: number | null; stdout: string; stderr: string } {
  const program = name === "promtool" ? PROMTOOL : tool(name);
  const { status, stdout, stderr, error } = spawnSync(program, args, { cwd: ROOT, input, encoding: "utf8" });
  if (error) throw error;
  return { status, stdout, stderr };
}

const QUIET_SUCCESS = { status: 0, stderr: "" };
const TEMPLATE = ["template", "ipvs-proxy", "deploy/chart", "--namespace", "kube-system"];
const render = (...args: string[]): string => run("helm", [...TEMPLATE, ...args]).stdout;
const read = (name: string): string => readFileSync(join(ROOT, "deploy", name), "utf8");
const OWN_CONFIG = ["--set", `canary=false,config.ipvs.scheduler=mh,apiServer=https://${API_SERVER}:6443`];

t.test("the chart lints, and the plain manifests are what it renders", async (t) => {
  t.has(run("helm", ["lint", "--strict", "deploy/chart"]), QUIET_SUCCESS);
  t.strictSame(loadAll(read("ipvs-proxy.yaml")), loadAll(render()), "else run deploy/render.sh");
  const task = render("--show-only", "templates/task.yaml", "--set", "task.node=the-node,task.command=the-command");
  t.strictSame(loadAll(read("task.yaml")), loadAll(task));
  t.match(run("helm", [...TEMPLATE, "--set", "config.clusterCIDR=10.0.0.0/8"]).stderr, /config needs apiServer/);
});

t.test("the API server accepts the manifests and the chart, and their account is enough", async (t) => {
  const custom = ["--set", "extraArgs={--semantics=strict},podLabels.tier=1,imagePullSecrets[0].name=pull,image.tag=2"];
  for (const manifest of [read("ipvs-proxy.yaml"), read("task.yaml"), render(...OWN_CONFIG, ...custom)]) {
    t.has(run("kubectl", ["apply", "--validate=strict", "-f", "-"], manifest), QUIET_SUCCESS);
  }
  const token = run("kubectl", ["create", "token", "-n", "kube-system", "ipvs-proxy"]).stdout.trim();
  const kubeconfig = lab.api.writeKubeconfig("deployed", { token });
  const diff = await lab.node.run(`${IPVS_PROXY} diff --state empty --kubeconfig ${kubeconfig}`);
  t.match(diff, { status: 1, stdout: /default\/kubernetes/ });
});

t.test("the daemon reads the chart's own configuration", async (t) => {
  const [configMap] = loadAll(render(...OWN_CONFIG, "--show-only", "templates/configmap.yaml"));
  await lab.node.writeFile("/run/config.conf", (configMap as { data: { "config.conf": string } }).data["config.conf"]);
  t.match(await lab.node.sh(`${IPVS_PROXY} --config /run/config.conf --write-config-to /run/out; cat /run/out`), "mh");
});

t.test("the migration guide's patch keeps kube-proxy off labelled nodes", async (t) => {
  const guide = readFileSync(join(ROOT, "docs/migrating.md"), "utf8");
  const patch = /patch daemonset kube-proxy --patch '([^']+)'/.exec(guide)?.[1] ?? "";
  const patched = run("kubectl", ["-n", "kube-system", "patch", "daemonset", "ipvs-proxy", "-oyaml", "-p", patch]);
  t.has(patched, QUIET_SUCCESS);
  t.match(patched.stdout, /key: ipvs-proxy\/enabled\s+operator: DoesNotExist/);
});

t.test("the alerts and the dashboard's queries are valid PromQL", async (t) => {
  const rules = dashboardQueries().map((query, index) => ({
    record: `query${index}`,
    expr: query.replaceAll("$__rate_interval", "5m"),
  }));
  const queries = join(lab.dir, "dashboard-rules.json");
  writeFileSync(queries, JSON.stringify({ groups: [{ name: "dashboard", rules }] }));
  t.has(run("promtool", ["check", "rules", "--lint-fatal", "deploy/alerts.yaml", queries]), QUIET_SUCCESS);
});

t.test("promtool objects to nothing in /metrics but a name that is kube-proxy's", async (t) => {
  await lab.startProxy("--service-metrics");
  await lab.service([IPV4.local1]);
  const { body } = await lab.node.httpGet({ from: "node", address: "127.0.0.1", port: 10249 }, "/metrics");
  t.match(body, "ipvs_proxy_service_connections_total{");
  t.strictSame(run("promtool", ["check", "metrics"], body).stderr.trim().split("\n"), [
    'kubeproxy_sync_proxy_rules_no_local_endpoints_total non-counter metrics should not have "_total" suffix',
  ]);
});

t.test("the systemd unit and the workflow", async (t) => {
  t.has(run("systemd-analyze", ["verify", "deploy/ipvs-proxy.service"]), QUIET_SUCCESS);
  t.has(run("actionlint", [".github/workflows/test.yaml"]), { ...QUIET_SUCCESS, stdout: "" });
});
