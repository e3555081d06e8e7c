// What a running daemon knows of endpoints, and their slices do not say.
import type { Address } from "../model/address.js";
import type { ServiceKey } from "../model/objects.js";
import type { Candidate } from "./endpoints.js";
import type { NodeFacts } from "./node.js";

export interface Overrides {
  /** Nodes that have stopped answering, and whose endpoints Kubernetes may still call ready. */
  readonly deadNodes: ReadonlySet<string>;
  /** For each Service under slow start, the endpoints that are below `FULL_SHARE`. */
  readonly shares: ReadonlyMap<ServiceKey, ReadonlyMap<Address, number>>;
}

export const NO_OVERRIDES: Overrides = { deadNodes: new Set(), shares: new Map() };

/** Under slow start every weight is multiplied by its endpoint's share, which goes from 1 to this. */
export const FULL_SHARE = 10;

export function markDead(
  candidates: readonly Candidate[],
  { deadNodes }: Overrides,
  node: NodeFacts,
): readonly Candidate[] {
  if (deadNodes.size === 0 || node.settings.nodeFailover !== "on") return candidates;
  return candidates.map((each) => (deadNodes.has(each.endpoint.nodeName ?? "") ? { ...each, dead: true } : each));
}

/** Verdicts can be wrong, so at most half go, and never the last. */
export function withoutDead(reals: readonly Candidate[], { deadNodes }: Overrides): readonly Candidate[] {
  if (deadNodes.size === 0 || !reals.some(({ dead }) => dead)) return reals;
  let mayGo = Math.floor(reals.filter(({ weight }) => weight > 0).length / 2);
  return reals.filter(({ dead, weight }) => !(dead && weight > 0 && mayGo-- > 0));
}

export function withShares(reals: readonly Candidate[], shares: ReadonlyMap<Address, number> | undefined): Candidate[] {
  return reals.map((real) => ({ ...real, weight: real.weight * (shares?.get(real.address) ?? FULL_SHARE) }));
}
