/** What becomes of connections to external addresses when one proxy, release or semantics replaces another. */
import type { Test } from "tap";
import type { Reply, Target } from "../../../hack/lab/agent/clients.js";
import type { Lab } from "../../../hack/lab/lab.js";
import type { NodeProcess } from "../../../hack/lab/process.js";
import type { Network, Place } from "../../../hack/lab/topology.js";
import { poll } from "../../../hack/lab/wait.js";
import { describe, packetChecks, RESET, SILENCE_MS } from "../support/packets.js";
import { EXTERNAL_LOCAL, INTERNAL_LOCAL, newAddressIn } from "../support/stage.js";
import { underTraffic, type Stream } from "../support/traffic.js";

export type Swap = "takeover" | "upgrade" | "handback";

export interface Extent {
  readonly networks: Network[];
  /** Between the requests of a stream. */
  readonly pauseMs?: number;
}

export const EMULATED_PAUSE_MS = 4000;

/** Longer than any swap takes to repeat a lost segment, so that only a connection that hangs runs out of it. */
const HANG_MS = 20_000;

async function pathsIn(lab: Lab, net: Network, swap: Swap): Promise<Stream[]> {
  const everyone = ["outside", "client", "node"] as const;
  const both = [net.local1, net.remote1];
  const paths: Stream[] = [];
  for (const [protocol, endpoints, spec, clients] of [
    ["TCP", [net.remote1], {}, everyone],
    ["TCP", both, EXTERNAL_LOCAL, everyone],
    ["TCP", both, { ...EXTERNAL_LOCAL, ...INTERNAL_LOCAL }, ["client"]],
    ["UDP", [net.local1], EXTERNAL_LOCAL, ["outside", "client"]],
  ] satisfies [Target["protocol"], string[], object, readonly Place[]][]) {
    const [ingress, externalIp] = [newAddressIn(net), newAddressIn(net)];
    const service = await lab.service(endpoints, { protocol, ingress, spec: { ...spec, externalIPs: [externalIp] } });
    for (const from of clients) {
      // A balancer's address is local on both sides of every swap. An external IP is not.
      paths.push(
        { ...service.loadBalancer(from), mayBeReset: swap === "takeover" && from === "node" },
        { ...service.at(externalIp, from), mayBeReset: swap !== "takeover" || from === "node" },
      );
    }
  }
  return paths;
}

/** Makes Services under the `running` proxy, and runs `action` while each has busy, idle and new connections. */
export async function acrossSwap(
  t: Test,
  lab: Lab,
  swap: Swap,
  running: NodeProcess,
  extent: Extent,
  action: () => Promise<void>,
) {
  const paths = (await Promise.all(extent.networks.map((net) => pathsIn(lab, net, swap)))).flat();

  async function isAnswered(path: Stream): Promise<void> {
    const probe = (): Promise<Reply[]> => lab.node.probe({ ...path, timeoutMs: 2000 });
    const [reply] = await poll(probe, ([each]) => each?.source !== undefined);
    t.ok(reply?.source, `${describe(path)} is answered`, { reply });
  }

  /** Opens a connection, and returns the check of what has become of it. */
  async function leaveIdle(path: Stream): Promise<() => Promise<void>> {
    const flow = await lab.node.hold({ ...path, timeoutMs: path.protocol === "UDP" ? 4 * SILENCE_MS : HANG_MS });
    t.teardown(() => flow.close());
    const { outcome: backend, source } = await flow.ask();
    if (!source) throw new Error(`${describe(path)} began with "${backend}"`);
    return async () => {
      if (path.protocol === "UDP") return packetChecks(lab).movesTo(t, flow, backend);
      const { outcome } = await flow.ask();
      const [allowed, fate] = path.mayBeReset ? [[backend, RESET], "lasts or is reset"] : [[backend], "lasts"];
      t.ok(allowed.includes(outcome), `an idle connection from ${describe(path)} ${fate}`, { outcome });
    };
  }

  // kube-proxy fills its sets last and in any order, and meanwhile may refuse what it has already answered.
  await Promise.all(extent.networks.map((net) => lab.settle(running, net)));
  await Promise.all(paths.map(isAnswered));
  const idleChecks = await Promise.all(paths.map(leaveIdle));
  // A datagram may be lost where a connection may be reset.
  const streams = paths.filter((path) => path.protocol === "TCP" || !path.mayBeReset);
  await underTraffic(t, lab, streams, action, extent.pauseMs ?? 1000);
  await Promise.all(idleChecks.map((check) => check()));
  await Promise.all(paths.map(isAnswered));
}
