// Narrowing a plan to one Service.
import type { DesiredService } from "../../desired/service.js";
import type { DesiredState } from "../../desired/state.js";
import type { ServiceKey } from "../../model/objects.js";
import type { Operation } from "../../plan/operation.js";
import { InputError } from "../../support/errors.js";
import { didYouMean } from "../../support/suggest.js";

/** A name without a namespace is in `default`, as for kubectl. */
export function parseServiceKey(text: string): ServiceKey {
  if (!/^(?:[^/:\s]+\/)?[^/:\s]+$/.test(text))
    throw new InputError(`expected NAMESPACE/NAME, got ${JSON.stringify(text)}`);
  return text.includes("/") ? text : `default/${text}`;
}

export function findService(key: ServiceKey, desired: DesiredState): DesiredService {
  const found = desired.services.get(key);
  if (found !== undefined) return found;
  const keys = [...desired.services.keys()];
  const namesakes = keys.filter((other) => other.endsWith(key.slice(key.indexOf("/")))).sort();
  const hint = namesakes.length > 0 ? `; did you mean ${namesakes.slice(0, 3).join(" or ")}?` : didYouMean(key, keys);
  throw new InputError(`there is no Service ${key}${hint}`);
}

/** The Service's own operations, and those for addresses and members that it shares with another. */
export function operationsOf(key: ServiceKey, desired: DesiredState, operations: readonly Operation[]): Operation[] {
  const frontEnds = desired.services.get(key)?.frontEnds ?? [];
  const addresses = new Set(frontEnds.map(({ virtual }) => virtual.address));
  const members = new Set(frontEnds.flatMap((each) => each.members.map(({ set, member }) => `${set.name} ${member}`)));
  return operations.filter(
    (operation) =>
      operation.service === key ||
      ("address" in operation && addresses.has(operation.address)) ||
      ("member" in operation && members.has(`${operation.set} ${operation.member}`)),
  );
}

/** Whether it concerns the rules, sets or device that every Service relies on. */
export function isShared(operation: Operation): boolean {
  return operation.service === undefined && !("key" in operation || "member" in operation || "address" in operation);
}
