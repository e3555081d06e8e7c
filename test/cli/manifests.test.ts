// `diff` and `explain` beside a manifest that cannot be read, run as a user runs them.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import t from "tap";

const GOLDEN = "test/fixtures/golden";
const SETTINGS = "--hostname-override node-a --cluster-cidr 10.244.0.0/16,fd00:244::/32 --semantics compatible";

t.test("they plan as the daemon does, and say what they could not read", async (t) => {
  const mistaken = readFileSync(`${GOLDEN}/cluster.yaml`, "utf8")
    .replace("loadBalancerSourceRanges", "loadBalancerSourceRange")
    .replaceAll("- 10.244.1.20\n", "- 10.244.1.311\n");
  const directory = t.testdir({ "cluster.yaml": mistaken });
  const cli = (...args: string[]) => {
    const command = ["dist/src/cli/main.js", ...args, "-f", directory, "--state", GOLDEN, ...SETTINGS.split(" ")];
    const { status, stdout, stderr } = spawnSync(process.execPath, command, { encoding: "utf8" });
    return { status, stdout, stderr };
  };
  t.match(cli("diff"), {
    status: 2,
    stdout: /^No changes.\n$/,
    stderr: /skipped .*cluster.yaml: Service shop\/db: spec.loadBalancerSourceRange: .*\d+ writes withheld/s,
  });
  t.match(cli("explain", "shop/web"), { status: 0, stdout: /EndpointSlice shop\/web\S* to be readable/ });
  t.notMatch(cli("status").stdout, /leftover|foreign/);
  t.match(cli("doctor"), { status: 1, stdout: /manifests.*loadBalancerSourceRange:/ });
  t.match(cli("explain", "shop/db"), {
    status: 2,
    stderr: /ipvs-proxy: .* leaves its entries as they are: .*SourceRange/,
  });
});
