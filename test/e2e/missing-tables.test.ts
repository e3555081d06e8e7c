/** A kernel that was built without some of iptables' tables. */
import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { packetChecks } from "./support/packets.js";
import { newAddressIn } from "./support/stage.js";
import { bystanders } from "./support/traffic.js";

const lab = await enterLab();
const { getsNoAnswer } = packetChecks(lab);

t.test("without IPv6 nat, raw and mangle, it serves what it can and says what it cannot", async (t) => {
  const refusals = ["ip6table_nat", "iptable_raw", "iptable_mangle"].map((name) => `install ${name} /bin/false\n`);
  await lab.node.writeFile("/run/modprobe.d/absent.conf", refusals.join(""));
  const spec = { loadBalancerSourceRanges: [`${IPV4.outside}/32`] };
  const guarded = await lab.service([IPV4.local1], { ingress: newAddressIn(IPV4), spec });
  const proxy = await lab.startProxy();
  await bystanders(t, lab, [IPV4]);
  await getsNoAnswer(t, { ...guarded.loadBalancer("outside"), sender: IPV4.outside2 });
  const health = await lab.node.httpGet({ from: "outside", address: IPV4.node, port: 10256 }, "/healthz");
  t.equal(health.status, 200, "it is healthy");
  t.match(proxy.log(), /WARN .*IPv4 only.*table 'nat'/);
  t.match(await proxy.logOnceMatching(/table 'mangle'/), /table 'mangle'/);

  const { stdout } = await lab.cli("doctor");
  for (const lack of [/^warn +ipv6: .*table 'nat'/m, /^warn +tables: .*IPv4 raw/m, /^warn +tables: .*IPv4 mangle/m])
    t.match(stdout, lack);
});
