import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { succeeds } from "./support/commands.js";
import { lines } from "./support/kernel.js";
import { bystanders } from "./support/traffic.js";

const lab = await enterLab({ kernelArguments: ["ipv6.disable=1"] });

t.test("a host with IPv6 disabled is served on IPv4, and told once", async (t) => {
  const proxy = await lab.startProxy();
  await bystanders(t, lab, [IPV4]);
  const health = await lab.node.httpGet({ from: "outside", address: IPV4.node, port: 10256 }, "/healthz");
  t.equal(health.status, 200, "it is healthy");
  t.equal(lines(proxy.log()).filter((line) => line.includes("IPv6")).length, 1, "one mention", { log: proxy.log() });
  await proxy.stop();
  await succeeds(t, lab, "cleanup");
});
