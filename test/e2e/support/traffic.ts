import type { Test } from "tap";
import type { Target } from "../../../hack/lab/agent/clients.js";
import type { Tally } from "../../../hack/lab/agent/traffic.js";
import type { Lab } from "../../../hack/lab/lab.js";
import { NETWORKS } from "../../../hack/lab/topology.js";
import { until } from "../../../hack/lab/wait.js";
import { describe, packetChecks, RESET } from "./packets.js";

export interface Stream extends Target {
  /** Its connections may be reset, though none may hang. */
  readonly mayBeReset?: boolean;
}

const total = ({ answers, failures }: Tally): number =>
  [...Object.values(answers), ...Object.values(failures)].reduce((sum, count) => sum + count, 0);

/**
 * Makes Services that the test then leaves alone, and returns their cluster IPs, node ports and load-balancer
 * addresses once all answer. Some are UDP, which unlike TCP does not hide a lost packet by sending it again.
 */
export async function bystanders(t: Test, lab: Lab, networks = NETWORKS): Promise<Target[]> {
  const targets = networks.flatMap((net) =>
    (["TCP", "UDP"] as const).map(async (protocol) => {
      const service = await lab.service([net.remote1], { protocol, ingress: net.external(0xff00) });
      const fronts = [service.clusterIp("client"), service.nodePort("outside"), service.loadBalancer("outside")];
      for (const target of fronts) await packetChecks(lab).reaches(t, target, [net.remote1]);
      return fronts;
    }),
  );
  return (await Promise.all(targets)).flat();
}

/** Runs `action` while a long connection and a stream of new ones use each target, and asserts that none fails. */
export async function underTraffic(t: Test, lab: Lab, targets: Stream[], action: () => Promise<void>, pauseMs = 400) {
  const plans = targets.flatMap((target) => [true, false].map((held) => ({ ...target, held, pauseMs })));
  const streams = await Promise.all(plans.map((plan) => lab.node.startTraffic(plan)));
  const tallies = (): Promise<Tally[]> => Promise.all(streams.map((stream) => stream.tally()));
  const everyStreamMoves = async (): Promise<void> => {
    const before = (await tallies()).map(total);
    await until("traffic moves", async () =>
      (await tallies()).every((now, index) => total(now) > (before[index] ?? 0)),
    );
  };
  try {
    await everyStreamMoves();
    await action();
    await everyStreamMoves();
  } finally {
    await Promise.all(streams.map((stream) => stream.close()));
  }
  const ended = await tallies();
  const failed = plans.flatMap((plan, index) =>
    Object.entries(ended[index]?.failures ?? {})
      .filter(([failure]) => !(plan.mayBeReset && failure === RESET))
      .map(([failure, count]) => `${plan.held ? "long" : "new"}: ${describe(plan)}: ${count} ${failure}`),
  );
  t.strictSame(failed, [], "no request failed meanwhile", { requests: ended.map(total).join(" ") });
}
