// The differences between the kernel and the plan that send a connection astray.
import { runningOverrides } from "../../daemon/control/overrides.js";
import { findSorted } from "../../model/sorted.js";
import type { FrontEnd } from "../../desired/front-end.js";
import type { VirtualKey } from "../../model/ipvs.js";
import type { ObservedReal } from "../../plan/observed-reals.js";
import { describe, Prerequisites } from "../../plan/prerequisites.js";
import { preview, type Preview } from "../../preview/preview.js";
import { sleep, systemClock } from "../../support/clock.js";
import { some } from "../../support/text.js";
import { objectsAtHand } from "../inspect/fallback.js";
import type { Output } from "../inspect/output.js";
import { type InputsBeside, daemonWithObjects, plansAsDaemon, type RunningProxy } from "../inspect/proxy.js";
import type { Node } from "../inspect/sources.js";
import { failure, warning, type Finding } from "./finding.js";

export interface Damage {
  readonly key: VirtualKey;
  readonly losesTraffic: boolean;
  readonly message: string;
}

/** Unless `isDaemonsPlan`, it finds only what is wrong under any settings. */
export function damageTo(frontEnds: readonly FrontEnd[], seen: Preview, isDaemonsPlan: boolean): Damage[] {
  const { desired, observed } = seen;
  const state = new Prerequisites(desired, observed);
  const ofFrontEnd = (frontEnd: FrontEnd): Damage | undefined => {
    const { key, kind, virtual, delivery, reals, candidates, nodes = [] } = frontEnd;
    const lost = (message: string): Damage => ({ key, losesTraffic: true, message });
    const held = observed.virtuals.get(key);
    if (!isDaemonsPlan && !held && (kind === "node-port" || kind === "spare-port")) return undefined;
    if (!held) return lost(`IPVS has no virtual server ${key}`);
    const isLocal = observed.bound.has(virtual.address) || observed.routed.has(virtual.address);
    if (!isLocal && state.isDelivered(frontEnd) && (isDaemonsPlan || kind === "cluster-ip")) {
      const lack = { dnat: "has no DNAT", routed: "has no local route", bound: "is not on kube-ipvs0", host: "" };
      return lost(`${virtual.address} ${lack[delivery]}, so its packets never reach IPVS`);
    }

    const inUse = held.reals.all.filter(({ weight }) => weight > 0);
    if (inUse.length === 0 && reals.length > 0) return lost(`IPVS has no usable real server for ${key}`);
    const serving = new Set(
      [...candidates, ...nodes].flatMap((each) => (each.endpoint.ready || each.endpoint.serving ? each.key : [])),
    );
    for (const real of reals) serving.add(real.key);
    const stale = inUse
      .map((real) => real.key)
      .filter((real) => !serving.has(real) && !observed.unclaimed.ownerOfReal(frontEnd, real));
    if (stale.length > 0) return lost(`IPVS still sends ${key} to ${some(stale.sort())}, which no longer serves it`);
    const isTunnel = (real: ObservedReal): boolean => real.forwarding === "tunnel" && !!findSorted(nodes, real.key);
    const odd = inUse.find((real) => (real.forwarding ?? "nat") !== "nat" && !isTunnel(real));
    if (odd) return lost(`IPVS forwards ${key} to ${odd.key} by ${odd.forwarding ?? ""}, and not by NAT`);
    if (!isDaemonsPlan) return undefined;

    const unmet = state.isProtected(frontEnd) ?? (isLocal ? undefined : state.hasOwnRules(frontEnd, "nat"));
    if (unmet && observed.rules.table(frontEnd.family, "nat") && observed.rules.table(frontEnd.family, "filter")) {
      const what = unmet.reason === "members" ? "its set members" : describe(unmet);
      const losesTraffic = unmet.reason !== "source-range-rules" && unmet.reason !== "access-rules";
      return { key, losesTraffic, message: `${key} lacks ${what}` };
    }
    const absent = reals.filter((real) => real.weight > 0 && !held.reals.get(real.key)?.weight).map((real) => real.key);
    if (absent.length === 0) return undefined;
    return { key, losesTraffic: false, message: `IPVS does not send ${key} to its endpoint ${some(absent)}` };
  };
  return frontEnds.flatMap((each) => (desired.frontEnd(each.key) === each ? (ofFrontEnd(each) ?? []) : []));
}

/** Beyond `minSyncPeriod`, the time between two looks. */
const SETTLING_MS = 1500;

/** A daemon that is well is a moment behind the cluster, so beside one, only what a second look finds too counts. */
export async function lastingDamage(
  frontEnds: readonly FrontEnd[],
  seen: Preview,
  node: Node,
  config: InputsBeside,
  output: Output,
): Promise<Damage[]> {
  const { settings } = seen.desired.node;
  const isDaemonsPlan = config.running ? plansAsDaemon(config) : node.semantics === settings.semantics;
  const first = damageTo(frontEnds, seen, isDaemonsPlan);
  if (first.length === 0 || !daemonWithObjects(config)) return first;
  await sleep(systemClock, config.minSyncPeriodMs + SETTLING_MS);
  const { cluster, failure } = await objectsAtHand(config, output, { partial: true });
  if (failure) return first;
  const again = await preview(node, cluster, settings, {
    overrides: await runningOverrides(),
    onUnreadableRules: () => undefined,
  });
  const before = new Set(first.map(({ message }) => message));
  const suspects = first.flatMap(({ key }) => again.desired.frontEnd(key) ?? []);
  return damageTo(suspects, again, isDaemonsPlan).filter(({ message }) => before.has(message));
}

export function checkDamage(damage: readonly Damage[], running: RunningProxy | undefined): Finding[] {
  const worst = damage.find(({ losesTraffic }) => losesTraffic) ?? damage[0];
  if (worst === undefined) return [];
  const more =
    damage.length > 1 ? `, and ${damage.length - 1} more front end${damage.length > 2 ? "s differ" : " differs"}` : "";
  const fix =
    running?.kind === "none"
      ? "start ipvs-proxy"
      : "`ipvs-proxy diff` lists what is due, and the proxy's log says why it is not written";
  return [(worst.losesTraffic ? failure : warning)("kernel", worst.message + more, fix)];
}
