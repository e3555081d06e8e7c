// The iptables back end against stand-in tools. The contract suite runs it against the real ones.
import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t, { type Test } from "tap";
import { openIptables } from "../../../src/kernel/iptables/command.js";
import type { Backend, Host } from "../../../src/kernel/iptables/tools.js";
import type { RuleWrite } from "../../../src/model/writes.js";

if (process.platform === "win32") t.plan(0, "the stand-in tools are shell scripts");

interface Setup {
  readonly plain?: Backend;
  readonly legacyTables?: string;
  /** Shell commands by tool, for IPv4. Other tools print nothing. */
  readonly scripts?: Readonly<Record<string, string>>;
}

function makeHost(t: Test, setup: Setup): { host: Host; calls: () => string[]; input: () => string } {
  const directory = t.testdir({ if_inet6: "", calls: "", ip_tables_names: setup.legacyTables ?? "" });
  const at = (name: string): string => join(directory, name);
  for (const tool of ["nft-save", "nft-restore", "legacy-save", "legacy-restore"]) {
    for (const name of [`iptables-${tool}`, `ip6tables-${tool}`]) {
      const body = setup.scripts?.[name.replace(/^iptables-/, "")] ?? `cat >>"${at("input")}"`;
      writeFileSync(at(name), `#!/bin/sh\necho ${name} "$@" >>"${at("calls")}"\n${body}\n`, { mode: 0o755 });
    }
  }
  symlinkSync(`iptables-${setup.plain ?? "nft"}-save`, at("iptables-save"));
  return {
    host: { searchPath: directory, procNet: directory },
    calls: () => readFileSync(at("calls"), "utf8").split("\n").filter(Boolean),
    input: () => (existsSync(at("input")) ? readFileSync(at("input"), "utf8") : ""),
  };
}

const HINT = "echo ':KUBE-IPTABLES-HINT - [0:0]'";
const NO_NF_TABLES = "echo 'Could not fetch rule set generation id: Invalid argument' >&2; exit 4";
const INCOMPATIBLE = `echo "# Table 'mangle' is incompatible, use 'nft' tool."`;
const NAT = { family: "IPv4", table: "nat" } as const;
const WRITE: RuleWrite = { ...NAT, kind: "set-chain", chain: "A", rules: ["-j B"] };

if (process.platform !== "win32") {
  const legacyTables = "mangle\nnat\n";
  const detections: [string, Setup, Backend, number][] = [
    ["no legacy table", {}, "nft", 1],
    ["a hint in legacy", { legacyTables, scripts: { "legacy-save": HINT } }, "legacy", 2],
    ["a hint in both", { plain: "legacy", legacyTables, scripts: { "legacy-save": HINT, "nft-save": HINT } }, "nft", 2],
    ["more legacy rules", { legacyTables, scripts: { "legacy-save": "echo '-A X'" } }, "legacy", 5],
    ["no rules", { plain: "legacy" }, "legacy", 3],
    ["no nf_tables", { plain: "legacy", scripts: { "nft-save": "echo not supported >&2; exit 1" } }, "legacy", 1],
    ["no nf_tables and no legacy table", { scripts: { "nft-save": NO_NF_TABLES } }, "legacy", 1],
    ["any invalid argument", { scripts: { "nft-save": "echo Invalid argument >&2; exit 1" } }, "legacy", 1],
    ["native rules", { legacyTables, scripts: { "nft-save": INCOMPATIBLE, "legacy-save": "echo '-A X'" } }, "nft", 5],
  ];
  for (const [name, setup, backend, processes] of detections) {
    t.test(`${name} means ${backend}`, async (t) => {
      const { host, calls } = makeHost(t, setup);
      t.equal((await openIptables({ host })).backend, backend);
      t.equal(calls().length, processes);
    });
  }

  t.test("a tool that does not answer in time decides nothing", async (t) => {
    const { host } = makeHost(t, { scripts: { "nft-save": "exec sleep 600" } });
    await t.rejects(openIptables({ host, deadlineMs: 20 }), { code: "timeout" });
  });

  t.test("missing tools are named", async (t) => {
    const host = { searchPath: t.testdir(), procNet: t.testdirName };
    await t.rejects(openIptables({ host }), { code: "unsupported", message: /install the iptables package/ });
  });

  t.test("only the table asked for is saved, and only if it exists", async (t) => {
    const scripts = { "legacy-save": "printf '*nat\\n:A - [0:0]\\n-A A -j RETURN\\nCOMMIT\\n'" };
    const { host, calls } = makeHost(t, { legacyTables, scripts });
    const iptables = await openIptables({ host, backend: "legacy" });
    t.same((await iptables.readTable("IPv4", "nat")).get("A"), ["-j RETURN"]);
    t.same([...(await iptables.readTable("IPv4", "raw")).keys()], ["PREROUTING", "OUTPUT"]);
    t.same(calls(), ["iptables-legacy-save -t nat"]);
  });

  t.test("a table that is not printed whole is unknown", async (t) => {
    const iptables = await openIptables(makeHost(t, { scripts: { "nft-save": "echo '*nat'" } }));
    await t.rejects(iptables.readTable("IPv4", "nat"), { code: "interrupted" });
  });

  t.test("a restore declares first and deletes last, in one process", async (t) => {
    const { host, calls, input } = makeHost(t, {});
    const iptables = await openIptables({ host, backend: "nft" });
    await iptables.apply([
      { ...NAT, kind: "delete-chain", chain: "OLD" },
      WRITE,
      { ...NAT, kind: "insert-rule", table: "filter", chain: "INPUT", rule: "-j ACCEPT" },
      { ...NAT, kind: "delete-rule", chain: "OUTPUT", rule: "-j OLD" },
    ]);
    t.same(calls(), ["iptables-nft-restore --noflush --wait 5"]);
    const nat = "*nat\n:OLD - [0:0]\n:A - [0:0]\n-A A -j B\n-D OUTPUT -j OLD\n-X OLD\nCOMMIT\n";
    t.equal(input(), `${nat}*filter\n-I INPUT -j ACCEPT\nCOMMIT\n`);
  });

  t.test("text that would leave its line starts no process", async (t) => {
    const { host, calls } = makeHost(t, {});
    const iptables = await openIptables({ host, backend: "nft" });
    await t.rejects(iptables.apply([{ ...WRITE, rules: ["-j RETURN\n-F"] }]), { code: "invalid" });
    await t.rejects(iptables.apply([{ ...WRITE, chain: "A -j DROP" }]), { code: "invalid" });
    t.same(calls(), []);
  });

  const failures: [string, { code: string; message?: RegExp }][] = [
    ["echo 'Another app is currently holding the xtables lock.' >&2; exit 4", { code: "busy" }],
    [`echo "line 3: Chain 'B' does not exist" >&2; exit 2`, { code: "not-found", message: /\(-A A -j B\)$/ }],
    ["echo 'iptables-restore: line 4 failed' >&2; exit 1", { code: "failed", message: /line 4 failed$/ }],
    [`echo 'unknown option "--random-fully"' >&2; exit 2`, { code: "unsupported", message: /1\.6\.2 or later/ }],
    [`echo "unrecognized option '--wait'" >&2; exit 1`, { code: "unsupported", message: /1\.6\.2 or later/ }],
    ["kill -9 $$", { code: "failed", message: /SIGKILL/ }],
  ];
  for (const [script, error] of failures) {
    t.test(`a restore fails: ${script}`, async (t) => {
      const iptables = await openIptables(makeHost(t, { scripts: { "nft-restore": script } }));
      await t.rejects(iptables.apply([WRITE]), error);
    });
  }

  const refusals: [string, boolean][] = [
    ["unable to initialize table 'nat'", true],
    ["line 4: CHAIN_ADD failed (No such file or directory): chain OUTPUT", true],
    ["Another app is currently holding the xtables lock.", false],
  ];
  for (const [message, isCertain] of refusals) {
    t.test(`a family is given up only for what will not pass: ${message}`, async (t) => {
      const iptables = await openIptables(makeHost(t, { scripts: { "nft-restore": `echo "${message}" >&2; exit 2` } }));
      t.equal((await iptables.whyUnusable("IPv4"))?.includes(message) ?? false, isCertain);
    });
  }

  t.test("a hung restore ends at its deadline, or on closing", async (t) => {
    const { host } = makeHost(t, { scripts: { "nft-restore": "exec sleep 600" } });
    await t.rejects((await openIptables({ host, backend: "nft", deadlineMs: 20 })).apply([WRITE]), { code: "timeout" });
    const iptables = await openIptables({ host });
    const applying = iptables.apply([WRITE]);
    iptables.close();
    await t.rejects(applying, { code: "interrupted" });
  });
}
