/** The lab itself: it boots on any processor, and never waits for a node that has died. */
import { execFileSync, spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { compileXstateShim } from "../../hack/lab/machine.js";
import { CACHE, compileC } from "../../hack/lab/tools.js";
import { ROOT } from "../../hack/root.js";

t.setTimeout(900_000);

t.test("the shim makes the host accept a register state that is too short", async (t) => {
  const dir = t.testdir();
  const program = join(dir, "short-xstate");
  compileC(join(ROOT, "test/e2e/support/short-xstate.c"), program);
  const output = (env: NodeJS.ProcessEnv): string => execFileSync(program, { env, encoding: "utf8" });
  t.equal(output({}), "Bad address\n", "without it, the host refuses");
  t.equal(output({ LD_PRELOAD: compileXstateShim(dir) }), "restored\n");
});

const DEATHS = [
  ["uml", "panics while booting", ["true", "init=/bin/false"], /Kernel panic.*Attempted to kill init/],
  ["uml", "panics", ["echo c >/proc/sysrq-trigger"], /Kernel panic.*sysrq triggered crash/],
  ["uml", "powers off", ["echo o >/proc/sysrq-trigger"], /reboot: (Power down|System halted)/],
  ["uml", "loses its agent", ["kill -KILL $PPID"], /Killed +node dist.hack.lab.agent/],
  ["qemu", "panics", ["echo c >/proc/sysrq-trigger"], /Kernel panic.*sysrq triggered crash/],
] as const;

for (const [kernel, death, args, lastWords] of DEATHS) {
  t.test(`a lab whose ${kernel} node ${death} fails at once, and shows the console`, async (t) => {
    const script = join(ROOT, "dist/test/e2e/support/dying-node.js");
    const { status, stderr } = spawnSync(process.execPath, [script, kernel, ...args], { encoding: "utf8" });
    t.equal(status, 1);
    t.notMatch(stderr, /did not run to its end/, "it did not wait for its time limit");
    t.match(stderr, lastWords);
    const logs = /^The lab's logs are in (.*)$/m.exec(stderr)?.[1];
    if (t.passing() && logs?.startsWith(CACHE)) rmSync(logs, { recursive: true });
  });
}
