import t from "tap";
import { checkBoundAddresses, checkConnectionTable } from "../../src/cli/doctor/size.js";
import { FakeKernel } from "../../src/kernel/fake.js";
import { preview } from "../../src/preview/preview.js";
import { service } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const ROUTED = { routeClusterIps: ["10.96.0.0/12"] };

void t.test("doctor suggests routes for many bound cluster IPs, and only then", async (t) => {
  const fixes = async (count: number, settings = {}) => {
    const node = new TestNode({ settings });
    node.put(...Array.from({ length: count }, (_, at) => service(`s${at}`, `10.96.${1 + (at >> 8)}.${at & 255}`)));
    return checkBoundAddresses((await preview(node.kernel, node.store, node.settings)).desired).map(({ fix }) => fix);
  };
  t.matchOnly(await fixes(1000), [/--route-cluster-ips/]);
  t.strictSame([await fixes(999), await fixes(1000, ROUTED)], [[], []]);
});

void t.test("doctor names a range to route that misses every cluster IP of its family", async (t) => {
  const messages = async (...routeClusterIps: string[]) => {
    const node = new TestNode({ settings: { routeClusterIps } });
    node.put(service("a", "10.96.0.20"), service("b", "10.97.0.20", { balancer: "10.244.9.9" }));
    const { desired } = await preview(node.kernel, node.store, node.settings);
    return checkBoundAddresses(desired).map(({ message }) => message);
  };
  t.matchOnly(await messages("10.244.0.0/16"), [/10\.244\.0\.0\/16.*10\.96\.0\.20/]);
  t.strictSame([await messages("10.96.0.0/16"), await messages("10.96.0.0/12", "fd00:96::/108")], [[], []]);
});

void t.test("doctor names a connection table that is too small for the node's load", async (t) => {
  const checks = async (bits: string | undefined, connections: number) => {
    const kernel = new FakeKernel();
    if (bits) kernel.sysctl.values.set("module.ip_vs.conn_tab_bits", bits);
    kernel.sysctl.values.set("net.netfilter.nf_conntrack_count", String(connections));
    return (await checkConnectionTable(kernel)).map(({ check }) => check).join();
  };
  t.equal(await checks("12", 200_000), "connection-table");
  t.strictSame([await checks("12", 2000), await checks("18", 3e6), await checks(undefined, 200_000)], ["", "", ""]);
});
