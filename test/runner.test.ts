import { join } from "node:path";
import t from "tap";
import { runTestFile } from "../hack/test-file.js";

const FILES = [
  ["passes", `t.test("a", async (t) => { t.pass(); t.pass(); });`, { passed: 2, failed: 0 }],
  ["fails", `t.pass(); t.fail();`, { passed: 1, failed: 1 }],
  ["has no test", ``, { passed: 0, failed: 1 }],
  ["has a test that asserts nothing", `t.test("a", async () => {});`, { passed: 0, failed: 1 }],
  ["crashes", `process.kill(process.pid, "SIGKILL");`, { passed: 0, failed: 1 }],
] as const;

const fileWith = (dir: string): string => join(dir, "file.mjs");

for (const [what, code, counts] of FILES) {
  t.test(`the counts of a file that ${what}`, async (t) => {
    const file = fileWith(t.testdir({ "file.mjs": `import t from "tap"; ${code}` }));
    const { passed, failed } = await runTestFile(file, { grep: undefined, verbose: false, limitSeconds: 60 });
    t.strictSame({ passed, failed }, counts);
  });
}

t.test("a file that hangs fails", async (t) => {
  const code = `import t from "tap"; t.test("a", () => new Promise(() => setInterval(() => {}, 100)));`;
  const file = fileWith(t.testdir({ "file.mjs": code }));
  const { failures } = await runTestFile(file, { grep: undefined, verbose: false, limitSeconds: 1 });
  t.match(failures[0], /timeout!|ended with SIGKILL/);
});
