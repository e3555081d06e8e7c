import type { DesiredState } from "../desired/state.js";
import type { Family } from "../model/address.js";
import type { Guards } from "../plan/guards.js";
import type { ObservedState } from "../plan/observed.js";
import type { Backlog } from "./backlog.js";
import type { RuleLane } from "./rule-lane.js";

/** All that a pass consults as it writes. */
export interface Circumstances {
  readonly desired: DesiredState;
  readonly observed: ObservedState;
  readonly guards: Guards;
  readonly backlog: Backlog;
  readonly lanes: ReadonlyMap<Family, RuleLane>;
}
