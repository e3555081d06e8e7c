// The way in that all of a family's unbound addresses share: a chain marks their packets, and a rule routes by the mark.
import { setMark } from "../desired/marks.js";
import { CAPTURE_CHAIN, JUMPS } from "../desired/rules.js";
import { familyOf, type Address, type Family } from "../model/address.js";
import type { ObservedState } from "./observed.js";

export function capturedAddresses(observed: ObservedState, family: Family): Address[] {
  return [...observed.captured.entries()].filter((address) => familyOf(address) === family);
}

/** Whether addresses have their routes, but no packet comes to them. Mending that brings them all back at once. */
export function isCaptureDown(observed: ObservedState, family: Family): boolean {
  return !isCapturing(observed, family) && capturedAddresses(observed, family).length > 0;
}

function isCapturing(observed: ObservedState, family: Family): boolean {
  const routed = observed.markRules.filter((rule) => rule.family === family);
  const raw = observed.table(family, "raw");
  if (raw === undefined) return routed.length > 0;
  const jump = JUMPS.find(({ table, to }) => table === "raw" && to === CAPTURE_CHAIN);
  if (!jump || raw.get(jump.from)?.includes(jump.rule) !== true) return false;
  return routed.some(({ mark }) => raw.get(CAPTURE_CHAIN)?.some((rule) => rule.endsWith(setMark(Math.log2(mark)))));
}
