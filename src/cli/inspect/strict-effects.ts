// What strict semantics change, found by computing both desired states and comparing them.
import type { FrontEnd } from "../../desired/front-end.js";
import { SETS, type SetRole } from "../../desired/sets.js";
import { desiredState, type DesiredState } from "../../desired/state.js";
import type { HostFacts } from "../../desired/node.js";
import type { ClusterView, ServiceKey } from "../../model/objects.js";
import { count } from "../../plan/changes.js";
import { sortedBy } from "./output.js";

export interface StrictEffects {
  readonly service: ServiceKey;
  /** What holds under strict semantics and does not under compatible ones. */
  readonly effects: readonly string[];
}

export function strictEffects(desired: DesiredState, cluster: ClusterView, host: HostFacts): StrictEffects[] {
  const { settings } = desired.node;
  const under = (semantics: typeof settings.semantics): DesiredState =>
    semantics === settings.semantics ? desired : desiredState(cluster, host, { ...settings, semantics });
  const [compatible, strict] = [under("compatible"), under("strict")];

  const affected = [...strict.services].flatMap(([service, { frontEnds }]) => {
    const effects = frontEnds.flatMap((after) => {
      const before = compatible.frontEnd(after.key);
      return before?.service === service ? effectsOn(before, after) : [];
    });
    return effects.length === 0 ? [] : [{ service, effects: [...new Set(effects)] }];
  });
  return sortedBy(affected, ({ service }) => service);
}

function effectsOn(before: FrontEnd, after: FrontEnd): string[] {
  const isIn = (frontEnd: FrontEnd, role: SetRole): boolean =>
    frontEnd.members.some(({ set }) => set === SETS[frontEnd.family][role]);
  const joins = (role: SetRole): boolean => isIn(after, role) && !isIn(before, role);
  const lost = before.reals.length - after.reals.length;
  const effects = [
    before.delivery !== after.delivery &&
      `${after.virtual.address} is not bound, and only the Service's ports are taken`,
    lost > 0 && `${after.key} no longer falls back to ${count(lost, "remote endpoint")}`,
    joins("clusterOnly") && `${after.key} drops outside clients, as it has no local endpoint`,
    joins("detoured") && `${after.key} sends pods and the node to all endpoints`,
    joins("checkedEarly") && `${after.key} holds the node's own processes to its source ranges`,
  ];
  return effects.filter((effect) => effect !== false);
}
