import t from "tap";
import { LOCAL_TABLE } from "../../src/model/network.js";
import { service } from "../support/objects.js";
import { TestNode } from "../support/test-node.js";

const CLUSTER_IP = "fd00:96::20";
const [OLD, NEW] = ["2001:db8:7::10", "2001:db8:7::77"];

for (const isRunning of [true, false]) {
  await t.test(
    `an IPv6 route follows the node's address while the daemon is ${isRunning ? "up" : "down"}`,
    async (t) => {
      const addresses = [{ device: "eth0", address: OLD, prefixLength: 64 }];
      const settings = { routeClusterIps: ["fd00:96::/108"] };
      const node = await TestNode.with([service("web", CLUSTER_IP)], { kernel: { addresses }, settings });
      const source = () => node.kernel.routing.table(LOCAL_TABLE).sources?.get(CLUSTER_IP);
      t.equal(source(), OLD);

      if (!isRunning) await node.syncer.stop();
      node.kernel.links.applyNow([
        { kind: "bind-address", device: "eth0", address: NEW },
        { kind: "unbind-address", device: "eth0", address: OLD, prefixLength: 64 },
      ]);
      await (isRunning ? node.advance(2000) : node.restart());
      t.equal(source(), NEW);
      t.strictSame(await node.plan(), []);
    },
  );
}
