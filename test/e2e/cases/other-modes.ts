/** Taking a node over from kube-proxy's iptables or nftables mode under traffic, and giving it back. */
import type { Test } from "tap";
import type { Target } from "../../../hack/lab/agent/clients.js";
import { IPVS_PROXY, type Lab } from "../../../hack/lab/lab.js";
import type { NodeProcess } from "../../../hack/lab/process.js";
import { IPV4, type Network } from "../../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../../hack/lab/wait.js";
import { succeeds } from "../support/commands.js";
import { lines } from "../support/kernel.js";
import { packetChecks } from "../support/packets.js";
import { EXTERNAL_LOCAL, newAddressIn } from "../support/stage.js";
import { underTraffic } from "../support/traffic.js";
import type { Extent } from "./swaps.js";

export type Mode = "iptables" | "nftables";

export interface Takeover extends Extent {
  readonly mode: Mode;
  /** Neither proxy is told the pods' range, as is usual on EKS. kube-proxy then masquerades no cluster IP. */
  readonly withoutPodRange?: boolean;
  /** Runs while kube-proxy still serves. */
  readonly beforehand?: () => Promise<void>;
  /** Runs once the daemon is ready, with the targets still under traffic. */
  readonly onceReady?: (proxy: NodeProcess, targets: Target[]) => Promise<void>;
}

const OLD_RULES = /KUBE-(?:SVC-|SEP-|EXT-|NODEPORTS|PROXY-CANARY)|balancer firewall|TAKEOVER|table ip6? kube-proxy/;

async function pathsIn(lab: Lab, net: Network): Promise<[Target, backend: string][]> {
  const remote = await lab.service([net.remote1], { ingress: newAddressIn(net) });
  const externalIp = newAddressIn(net);
  const local = await lab.service([net.local1], {
    protocol: "UDP",
    ingress: newAddressIn(net),
    spec: { ...EXTERNAL_LOCAL, externalIPs: [externalIp] },
  });
  const toRemote = [remote.clusterIp("client"), remote.clusterIp("node"), remote.nodePort("outside")];
  const toLocal = [local.clusterIp("client"), local.loadBalancer("outside"), local.at(externalIp, "outside")];
  return [
    ...[...toRemote, remote.loadBalancer("outside")].map((target): [Target, string] => [target, net.remote1]),
    ...toLocal.map((target): [Target, string] => [target, net.local1]),
  ];
}

/** Returns the daemon, running. */
export async function takeOver(t: Test, lab: Lab, takeover: Takeover): Promise<NodeProcess> {
  const { mode, networks, pauseMs, withoutPodRange, beforehand, onceReady } = takeover;
  const { reaches, hold, staysOn, movesTo } = packetChecks(lab);
  const moved = await lab.service([IPV4.local1], { protocol: "UDP" });
  const empty = await lab.service([], { net: IPV4 });
  const paths = (await Promise.all(networks.map((net) => pathsIn(lab, net)))).flat();
  const targets = paths.map(([target]) => target);

  const flags = withoutPodRange ? lab.flags.replace(/--cluster-cidr \S+/, "") : lab.flags;
  const launch = (program: string): Promise<NodeProcess> =>
    lab.start(`${program} ${flags} --proxy-mode ${mode} --conntrack-max-per-core 0 --iptables-min-sync-period 0s`);
  const kubeProxy = await launch("kube-proxy");
  // A SYN that comes before kube-proxy's rules leaves a conntrack entry, on which a later connection can hang.
  for (const net of networks) await lab.settle(kubeProxy, net);
  const toMove = await hold(t, { ...moved.clusterIp("client"), timeoutMs: 2000 }, IPV4.local1);
  const idle = await Promise.all(
    paths.map(async ([target, backend]) => ({ flow: await hold(t, target, backend), backend })),
  );
  await beforehand?.();

  const proxy = await launch(IPVS_PROXY);
  await proxy.logOnceMatching(/waiting for it to stop/, { limitMs: 4 * PATIENCE_MS });
  const swap = async (): Promise<void> => {
    await kubeProxy.stop();
    await moved.setEndpoints(IPV4.local2);
    await empty.setEndpoints(IPV4.local1);
    await lab.ready(proxy);
    await onceReady?.(proxy, targets);
    t.match(await proxy.logOnceMatching(/Removed the old rules/), `${mode} mode`, "the log says that its rules went");
  };
  await underTraffic(t, lab, targets, swap, pauseMs);

  await Promise.all(idle.map(({ flow, backend }) => staysOn(t, flow, backend)));
  await movesTo(t, toMove, IPV4.local2);
  await reaches(t, empty.clusterIp("client"), [IPV4.local1]);
  const rules = await lab.node.sh("iptables-save; ip6tables-save; nft list tables || true");
  t.strictSame(
    lines(rules).filter((line) => OLD_RULES.test(line)),
    [],
    "none of the mode's rules is left",
  );
  if (mode === "iptables") t.match(rules, /-A KUBE-FIREWALL .*localnet/, "the guard of route_localnet stays");
  return proxy;
}

/** The way back of docs/migrating.md. */
export async function giveBack(t: Test, lab: Lab, proxy: NodeProcess, mode: Mode): Promise<void> {
  const { reaches, hold, movesTo } = packetChecks(lab);
  const paths = await pathsIn(lab, IPV4);
  for (const [target, backend] of paths) await reaches(t, target, [backend]);
  const udp = paths.filter(([{ protocol }]) => protocol === "UDP");
  const flows = await Promise.all(udp.map(([target]) => hold(t, { ...target, timeoutMs: 1000 }, IPV4.local1)));

  await proxy.stop();
  await succeeds(t, lab, "cleanup");
  const kubeProxy = await lab.launchProxy("", `kube-proxy --proxy-mode ${mode}`);
  await lab.settle(kubeProxy);
  for (const [target, backend] of paths) await reaches(t, target, [backend]);
  await Promise.all(flows.map((flow) => movesTo(t, flow, IPV4.local1)));
  t.equal(await lab.node.sh("ipvsadm -Sn; ipset list -n"), "", "nothing of ours is left");
  await kubeProxy.stop();
}
