import { FAMILIES } from "../../src/model/address.js";
import type { RuleWrite } from "../../src/model/writes.js";
import { given, type Cases } from "./case.js";

const filter = { family: "IPv4", table: "filter" } as const;
const setChain = (chain: string, ...rules: string[]): RuleWrite => ({ ...filter, kind: "set-chain", chain, rules });
const deleteChain = (chain: string): RuleWrite => ({ ...filter, kind: "delete-chain", chain });
const inInput = (kind: "insert-rule" | "delete-rule", rule: string): RuleWrite => ({
  ...filter,
  kind,
  chain: "INPUT",
  rule,
});

export const iptablesCases: Cases = {
  async "a chain reads back as written, in its own family and table"(t, { iptables }) {
    const rules = ['-m comment --comment "two words" -j MARK --set-xmark 0x4000/0x4000', "-p udp -j RETURN"];
    await iptables.apply([{ kind: "set-chain", family: "IPv6", table: "nat", chain: "CONTRACT-A", rules }]);
    for (const family of FAMILIES) {
      const table = await iptables.readTable(family, "nat");
      t.strictSame(table.get("CONTRACT-A"), family === "IPv6" ? rules : undefined);
      t.strictSame(table.get("POSTROUTING"), []);
    }
    await iptables.apply([{ kind: "delete-chain", family: "IPv6", table: "nat", chain: "CONTRACT-A" }]);
  },

  async "setting a chain replaces its rules, and a jump may come before its target"(t, { iptables }) {
    await iptables.apply([setChain("CONTRACT-A", "-j CONTRACT-B"), setChain("CONTRACT-B", "-j DROP")]);
    await iptables.apply([setChain("CONTRACT-B", "-j RETURN")]);
    const table = await iptables.readTable("IPv4", "filter");
    t.strictSame([table.get("CONTRACT-A"), table.get("CONTRACT-B")], [["-j CONTRACT-B"], ["-j RETURN"]]);
    await t.rejects(iptables.apply([deleteChain("CONTRACT-B")]), { name: "KernelError", code: "in-use" });
    await iptables.apply([deleteChain("CONTRACT-B"), deleteChain("CONTRACT-A"), deleteChain("CONTRACT-ABSENT")]);
    t.strictSame([...(await iptables.readTable("IPv4", "filter")).keys()].sort(), ["FORWARD", "INPUT", "OUTPUT"]);
  },

  async "a rule is inserted first, and one copy is deleted at a time"(t, { iptables }) {
    const [udp, tcp] = ["-p udp -j ACCEPT", "-p tcp -j ACCEPT"];
    await iptables.apply([udp, tcp, udp].map((rule) => inInput("insert-rule", rule)));
    await iptables.apply([inInput("delete-rule", udp)]);
    t.strictSame((await iptables.readTable("IPv4", "filter")).get("INPUT"), [tcp, udp]);
    await iptables.apply([inInput("delete-rule", udp), inInput("delete-rule", tcp)]);
  },

  async "a table is all or nothing, and a rule needs what it names"(t, { iptables, ipset }) {
    await given(ipset, [{ kind: "create-set", spec: { name: "SIX", type: "hash:ip", family: "IPv6" } }]);
    for (const [write, code] of [
      [inInput("delete-rule", "-j DROP"), "not-found"],
      [inInput("insert-rule", "-j CONTRACT-ABSENT"), "not-found"],
      [inInput("insert-rule", "-m set --match-set ABSENT dst -j DROP"), "not-found"],
      [inInput("insert-rule", "-m set --match-set SIX dst -j DROP"), "invalid"],
    ] as const) {
      await t.rejects(iptables.apply([setChain("CONTRACT-A"), write]), { name: "KernelError", code });
    }
    t.equal((await iptables.readTable("IPv4", "filter")).has("CONTRACT-A"), false);
  },
};
