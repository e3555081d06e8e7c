import type { Test } from "tap";
import type { Lab } from "../../../hack/lab/lab.js";
import type { NodeProcess } from "../../../hack/lab/process.js";
import { IPV4 } from "../../../hack/lab/topology.js";
import { packetChecks } from "../support/packets.js";

/**
 * Another mode's rules can translate packets before IPVS sees them, and so go on using endpoints that have gone.
 * Does as the daemon advises, and returns it running.
 */
export async function followOtherMode(t: Test, lab: Lab, mode: "iptables" | "nftables"): Promise<NodeProcess> {
  const service = await lab.service([IPV4.local1]);
  const target = service.clusterIp("client");
  const kubeProxy = await lab.launchProxy("", `kube-proxy --proxy-mode ${mode}`);
  await lab.answers(kubeProxy, target);
  await kubeProxy.stop();
  await service.setEndpoints(IPV4.local2);

  let proxy = await lab.launchProxy();
  await lab.ready(proxy);
  const complaint = new RegExp(`^.*another kube-proxy mode.*${mode}.*$`, "m");
  const advice = complaint.exec(await proxy.logOnceMatching(complaint))?.[0] ?? "";
  const script = [...advice.matchAll(/'((?:nft|kube-proxy) [^']+)'/g)].map(([, command]) => command).join("\n");
  t.not(script, "", "the log says what was found, and what to run", { advice });

  const restarts = advice.includes("stop ipvs-proxy");
  if (restarts) await proxy.stop();
  if (advice.includes("twice")) await lab.node.run(script);
  await lab.node.sh(script);
  if (restarts) proxy = await lab.startProxy();
  await packetChecks(lab).reaches(t, target, [IPV4.local2]);
  t.notMatch(
    await lab.node.sh("iptables-save; nft list tables || true"),
    /KUBE-SVC-|table ip6? kube-proxy/,
    "it worked",
  );
  return proxy;
}
