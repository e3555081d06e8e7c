// Whether an operation may go ahead, given what earlier steps achieved. What depends on a failed step is skipped.
import type { Claims } from "../desired/claims.js";
import { isServing } from "../desired/endpoints.js";
import { KNOWN_SETS, portMember, SETS, type KnownSet } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Address, Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import type { Guards } from "../plan/guards.js";
import type { ObservedState } from "../plan/observed.js";
import type { IpvsOperation, Operation } from "../plan/operation.js";
import { planRules, tablesInUse } from "../plan/rules.js";
import { isUsable } from "../plan/sets.js";
import type { Backlog } from "./backlog.js";
import type { RuleLane } from "./rule-lane.js";

export interface Circumstances {
  readonly desired: DesiredState;
  readonly observed: ObservedState;
  readonly guards: Guards;
  readonly backlog: Backlog;
  readonly lanes: ReadonlyMap<Family, RuleLane>;
}

/** Good for one step. */
export class Preconditions {
  private unsettledSubjects: Set<string> | undefined;
  /** Those with a virtual server that should have gone. */
  private staleAddresses: Set<Address> | undefined;

  constructor(private readonly now: Circumstances) {}

  allow(operation: Operation): boolean {
    const { desired, observed, backlog } = this.now;
    switch (operation.kind) {
      case "add-virtual":
      case "update-virtual":
      case "add-real":
      case "update-real":
      case "delete-real":
        return operation.step === "retire" ? this.mayRetire(operation) : !backlog.unsettled.has(operation.key);
      case "add-member":
      case "delete-member": {
        const set = KNOWN_SETS.get(operation.set);
        const held = observed.sets.get(operation.set);
        if (!set || !held || !isUsable(held, set)) return false;
        if (set.role === "bound" && operation.step === "forget" && observed.bound.mayHave(operation.member))
          return false;
        if (operation.step === "members") return true;
        if (
          operation.step === "dismantle" &&
          this.now.guards.isSurplus(SETS[set.family].loadBalancer, operation.member)
        )
          return false;
        const subject = subjectOf(set, operation.member);
        return !this.isUnsettled(subject) && !this.now.guards.isSurplus(SETS[set.family].detoured, subject);
      }
      case "bind-address":
        return observed.hasDevice && this.mayExpose(operation.address, desired.bound);
      case "add-local-route":
        return this.mayExpose(operation.address, desired.captured);
      case "unbind-address":
      case "delete-local-route":
        return this.isDelivered(operation.address) && !this.isUnsettled(operation.address);
      case "destroy-set": {
        const set = KNOWN_SETS.get(operation.set);
        if (operation.step !== "dismantle" || !set) return true;
        return this.isPruned(set.family);
      }
      case "delete-mark-rule":
        return this.isPruned(operation.rule.family);
      default:
        return true;
    }
  }

  /** A server that still works is kept until one that should replace it is there. */
  private mayRetire(operation: IpvsOperation): boolean {
    const { desired, observed, backlog } = this.now;
    const frontEnd = desired.frontEnd(operation.key);
    if (!backlog.unsettled.has(operation.key) || !frontEnd || !("real" in operation)) return true;
    const held = observed.virtuals.get(operation.key)?.reals;
    return (
      frontEnd.reals.length === 0 ||
      frontEnd.reals.some(({ key, weight }) => weight > 0 && (held?.get(key)?.weight ?? 0) > 0) ||
      !frontEnd.candidates.some((candidate) => candidate.key === operation.real.key && isServing(candidate))
    );
  }

  /** An address makes every virtual server on it reachable. */
  private mayExpose(address: Address, claims: Claims): boolean {
    const { desired, observed, guards, backlog } = this.now;
    this.staleAddresses ??= new Set(
      [...backlog.unsettled].filter(([key]) => !desired.frontEnd(key)).map(([, id]) => id.address),
    );
    if (this.staleAddresses.has(address)) return false;
    let served = false;
    for (const key of claims.ownersOf(address)) {
      const frontEnd = desired.frontEnd(key);
      if (!frontEnd || !observed.virtuals.has(key)) continue;
      if (!guards.protect(frontEnd)) return false;
      served = true;
    }
    return served;
  }

  /** When an address moves between being bound and being captured, the new way must work first. */
  private isDelivered(address: Address): boolean {
    const { desired, observed } = this.now;
    return (
      (!desired.bound.has(address) || observed.bound.has(address)) &&
      (!desired.captured.has(address) || observed.captured.has(address))
    );
  }

  private isUnsettled(subject: string): boolean {
    this.unsettledSubjects ??= new Set(
      [...this.now.backlog.unsettled.values()].flatMap((id) => [
        id.address,
        portMember(id),
        `${id.protocol} ${id.port}`,
      ]),
    );
    return this.unsettledSubjects.has(subject);
  }

  /** Sets and mark rules go last: rules use them, and they are the sign that raw and mangle may hold chains of ours. */
  private isPruned(family: Family): boolean {
    const { desired, observed, backlog, lanes } = this.now;
    if (backlog.hasPendingRemovals || lanes.get(family)?.knows(tablesInUse(desired, observed, family)) !== true)
      return false;
    return planRules(desired, observed, family).every(({ step }) => step === "detours");
  }
}

/** The address, the node port or the front end whose traffic a member bears on. */
function subjectOf(set: KnownSet, member: Member): string {
  if (set.spec.type === "bitmap:port") return `${set.role.slice(-3)} ${member}`;
  const [address = "", port, source = ""] = member.split(",");
  if (set.role === "loopBack") return source;
  return port === undefined ? address : `${address},${port}`;
}
