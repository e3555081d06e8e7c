import type { Test } from "tap";
import type { Lab } from "../../../hack/lab/lab.js";
import { IPV4 } from "../../../hack/lab/topology.js";
import { packetChecks } from "../support/packets.js";

/** Another mode's rules can translate packets before IPVS sees them, and so go on using endpoints that have gone. */
export async function followOtherMode(t: Test, lab: Lab, mode: "iptables" | "nftables"): Promise<void> {
  const service = await lab.service([IPV4.local1]);
  await (await lab.startProxy("", `kube-proxy --proxy-mode ${mode}`)).stop();
  await service.setEndpoints(IPV4.local2);

  const warned = await lab.startProxy();
  const complaint = new RegExp(`^.*another kube-proxy mode.*${mode}.*$`, "m");
  const advice = complaint.exec(await warned.logOnceMatching(complaint))?.[0] ?? "";
  const commands = [...advice.matchAll(/'((?:nft|kube-proxy) [^']+)'/g)].map(([, command]) => command);
  t.not(commands.length, 0, "the log says what was found, and what to run", { advice });
  await warned.stop();

  if (advice.includes("twice")) await lab.node.run(commands.join("\n"));
  await lab.node.sh(commands.join("\n"));
  const proxy = await lab.startProxy();
  await packetChecks(lab).reaches(t, service.clusterIp("client"), [IPV4.local2]);
  await proxy.stop();
  t.notMatch(proxy.log(), complaint, "the advice worked");
}
