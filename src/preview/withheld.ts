// What a daemon that started now would leave as it is, because some object cannot be read.
import type { DesiredState } from "../desired/state.js";
import type { ClusterView } from "../model/objects.js";
import type { ObservedState } from "../plan/observed.js";
import type { Operation } from "../plan/operation.js";
import { Prerequisites } from "../plan/prerequisites.js";
import { unlessUnreadable } from "../plan/unreadable.js";

export function withhold(
  all: Operation[],
  desired: DesiredState,
  observed: ObservedState,
  { unreadable = [] }: ClusterView,
): { planned: Operation[]; withheld: Operation[] } {
  if (unreadable.length === 0) return { planned: all, withheld: [] };
  observed.unclaimed.update(unreadable, desired, desired.services.keys());
  const state = new Prerequisites(desired, observed);
  const planned: Operation[] = [];
  const withheld: Operation[] = [];
  for (const each of all) (unlessUnreadable(each, state) ? withheld : planned).push(each);
  return { planned, withheld };
}
