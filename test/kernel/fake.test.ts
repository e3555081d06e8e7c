// The test controls of the fakes. What they accept and refuse is in the contract suite.
import t from "tap";
import { FakeKernel } from "../../src/kernel/fake.js";
import { FakeIPVS } from "../../src/kernel/ipvs/fake.js";
import type { IpvsWrite, RuleWrite } from "../../src/model/writes.js";
import { matchWholeLists } from "../support/lists.js";

const add = (port: number): IpvsWrite => ({
  kind: "add-virtual",
  virtual: { protocol: "TCP", address: "10.96.0.1", port, scheduler: "rr", flags: 0, persistenceSeconds: 0 },
});
const ports = (ipvs: FakeIPVS): number[] => ipvs.virtuals().map((virtual) => virtual.port);

t.test("a fault fails one write of a batch, which may land all the same", async (t) => {
  const ipvs = new FakeIPVS();
  const answers = [{ fail: "busy" }, { fail: "timeout", landed: true }, undefined] as const;
  let next = 0;
  const seen: number[][] = [];
  ipvs.requests.fault = () => answers[next++];
  ipvs.requests.afterWrite = () => seen.push(ports(ipvs));
  const failures = await ipvs.apply([add(1), add(2), add(3)]);
  matchWholeLists(t, failures, [
    { error: { code: "busy", operation: "add-virtual TCP 10.96.0.1:1" } },
    { error: { code: "timeout" } },
  ]);
  t.same(seen, [[2], [2, 3]]);
});

t.test("a stalled write holds up nothing else", async (t) => {
  const ipvs = new FakeIPVS();
  let release = (): void => undefined;
  const stall = new Promise<undefined>((resolve) => (release = () => resolve(undefined)));
  ipvs.requests.fault = ({ access }) => (access === "write" ? stall : undefined);
  const applying = ipvs.apply([add(1)]);
  t.same(await ipvs.listVirtuals(), []);
  release();
  await applying;
  t.same(ports(ipvs), [1]);
});

t.test("a fault in a table undoes that table alone, and requests are counted", async (t) => {
  const kernel = new FakeKernel();
  const chain = { kind: "set-chain", family: "IPv4", chain: "A", rules: [] } as const;
  const doomed: RuleWrite = { ...chain, table: "filter", chain: "B" };
  kernel.requests.fault = ({ write }) => (write === doomed ? { fail: "failed" } : undefined);
  const writes: RuleWrite[] = [{ ...chain, table: "nat" }, { ...chain, table: "filter" }, doomed];
  await t.rejects(kernel.iptables.apply([...writes, { ...chain, family: "IPv6", table: "nat" }]), { code: "failed" });
  t.ok(kernel.iptables.table("IPv4", "nat").has("A"));
  t.ok(kernel.iptables.table("IPv6", "nat").has("A"));
  t.notOk((await kernel.iptables.readTable("IPv4", "filter")).has("A"));
  t.same(kernel.requests.total(), { reads: 1, writes: 4, processes: 3 });
});

t.test("another program's writes pass the hooks by", async (t) => {
  const kernel = new FakeKernel();
  kernel.requests.fault = () => ({ fail: "interrupted" });
  kernel.applyNow([add(1)]);
  t.same(ports(kernel.ipvs), [1]);
  t.equal(kernel.requests.total().writes, 0);
  t.throws(() => kernel.applyNow([add(1)]), { code: "exists" });
  await t.rejects(kernel.ipvs.listVirtuals(), { code: "interrupted" });
});
