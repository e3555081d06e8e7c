// What a daemon that started now would leave as it is, because some object cannot be read.
import type { DesiredState } from "../desired/state.js";
import type { ClusterView } from "../model/objects.js";
import type { ObservedState } from "../plan/observed.js";
import type { Operation } from "../plan/operation.js";
import { Prerequisites } from "../plan/prerequisites.js";
import { unlessUnreadable } from "../plan/unreadable.js";

export function withhold(
  planned: Operation[],
  desired: DesiredState,
  observed: ObservedState,
  { unreadable = [] }: ClusterView,
): { operations: Operation[]; withheld: Operation[] } {
  if (unreadable.length === 0) return { operations: planned, withheld: [] };
  observed.unclaimed.update(unreadable, desired, desired.services.keys());
  const state = new Prerequisites(desired, observed);
  const operations: Operation[] = [];
  const withheld: Operation[] = [];
  for (const each of planned) (unlessUnreadable(each, state) ? withheld : operations).push(each);
  return { operations, withheld };
}
