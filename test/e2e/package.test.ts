// The package as a user gets it: installed outside the checkout, from a tarball and from a git URL.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { CACHE } from "../../hack/lab/tools.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { ROOT } from "../../hack/root.js";
import { packetChecks } from "./support/packets.js";

// The script runs again inside the lab, which must find the same folder.
const WORK = (process.env.PACKAGE_TEST_DIR ??= join(CACHE, `package-${process.pid}`));

function run(cwd: string, command: string, ...args: string[]): string {
  return execFileSync(command, args, { cwd, encoding: "utf8", stdio: "pipe" });
}

function install(): void {
  process.on("exit", () => rmSync(WORK, { recursive: true, force: true }));
  // A copy, so that uncommitted changes are tested too, and packing does not rebuild dist/ under other tests.
  const source = join(WORK, "source");
  for (const file of run(ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")) {
    if (file !== "" && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(source, file));
  }
  run(source, "git", "init");
  run(source, "git", "add", "--all");
  run(source, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=test");
  symlinkSync(join(ROOT, "node_modules"), join(source, "node_modules"));
  run(source, "npm", "pack", "--pack-destination", WORK);

  const tarball = join(WORK, readdirSync(WORK).find((name) => name.endsWith(".tgz")) ?? "");
  for (const [origin, spec] of Object.entries({ tarball, git: `git+${pathToFileURL(source).href}` })) {
    mkdirSync(join(WORK, origin));
    run(WORK, "npm", "install", "--prefix", origin, "--prefer-offline", "--no-audit", "--no-fund", spec);
  }
  rmSync(source, { recursive: true });
}

if (!process.env.LAB_DIR) install();
const lab = await enterLab();

for (const origin of ["tarball", "git"]) {
  t.test(`installed from ${origin}`, async (t) => {
    const program = `env --chdir=/ ${join(WORK, origin, "node_modules/.bin/ipvs-proxy")}`;
    const service = await lab.service([IPV4.local1]);
    t.match(await lab.node.run(`${program} diff ${lab.flags}`), { status: 1, stdout: service.key });

    const proxy = await lab.startProxy("", program);
    await packetChecks(lab).reaches(t, service.clusterIp("client"), [IPV4.local1]);
    t.match(await lab.node.run(`${program} diff ${lab.flags}`), { status: 0, stdout: /No changes/ });
    t.equal(await proxy.stop(), 0);

    const manifest = join(ROOT, "test/fixtures/golden/cluster.yaml");
    t.match(await lab.node.run(`${program} diff -f ${manifest} --state empty`), { status: 1, stdout: "kube-dns" });
    const library = `await import("ipvs-proxy"); console.log(Object.keys(await import("ipvs-proxy/testing")))`;
    t.match(run(join(WORK, origin), process.execPath, "--input-type=module", "--eval", library), "FakeKernel");
  });
}
