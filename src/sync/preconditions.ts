// Whether an operation may go ahead, given what earlier steps achieved. What depends on a failed step is skipped.
import { isServing } from "../desired/endpoints.js";
import { nodeBlockOf } from "../desired/front-end.js";
import { captureRule, MARKING_CHAINS, NODE_BLOCK_CHAIN } from "../desired/rules.js";
import { KNOWN_SETS, portMember, SETS, type KnownSet } from "../desired/sets.js";
import type { Address, Family } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { sameMarkRule } from "../plan/observed.js";
import type { IpvsOperation, Operation, RuleOperation } from "../plan/operation.js";
import { planRules, tablesInUse } from "../plan/rules.js";
import { isUsable } from "../plan/sets.js";
import type { Circumstances } from "./circumstances.js";
import { Exposure } from "./exposure.js";

/** Good for one step. */
export class Preconditions {
  private unsettledSubjects: Set<string> | undefined;
  private readonly exposure: Exposure;

  constructor(private readonly now: Circumstances) {
    this.exposure = new Exposure(now);
  }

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
        if (operation.step === "expose")
          return this.exposure.allowsServers(desired.membersOf(set).ownersOf(operation.member));
        if (
          operation.step === "dismantle" &&
          this.now.guards.isSurplus(SETS[set.family].loadBalancer, operation.member)
        )
          return false;
        const subject = subjectOf(set, operation.member);
        return !this.isUnsettled(subject) && !this.now.guards.isSurplus(SETS[set.family].detoured, subject);
      }
      case "bind-address":
        return observed.hasDevice && this.exposure.allowsAddress(operation.address, desired.bound);
      case "add-local-route":
        return this.exposure.allowsAddress(operation.address, desired.captured);
      case "unbind-address":
      case "delete-local-route":
        return this.isDelivered(operation.address) && !this.isUnsettled(operation.address);
      case "destroy-set": {
        const set = KNOWN_SETS.get(operation.set);
        if (operation.step !== "dismantle" || !set) return true;
        return this.isPruned(set.family);
      }
      case "add-mark-rule":
        return operation.step !== "expose" || this.exposure.allowsCapture(operation.rule.family);
      case "delete-mark-rule":
        return this.isPruned(operation.rule.family);
      case "set-chain":
      case "delete-chain":
      case "insert-rule":
      case "delete-rule":
        if (!this.hasSets(operation.family)) return false;
        if (operation.step === "expose") return this.exposure.allowsCapture(operation.family);
        if (operation.step === "rules" && MARKING_CHAINS.includes(operation.chain))
          return !this.awaitsMarkRule(operation.family);
        return operation.step !== "prune" || this.mayPrune(operation);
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

  /** A rule stays while it may still guard something. A front end's own rule waits for that front end alone. */
  private mayPrune(operation: RuleOperation): boolean {
    const { backlog } = this.now;
    if (!backlog.hasPendingRemovals) return true;
    if (operation.kind !== "set-chain" || operation.chain !== NODE_BLOCK_CHAIN) return false;
    const going = operation.from?.filter((rule) => !operation.rules.includes(rule)) ?? [];
    return ![...backlog.unsettled.values()].some((id) => going.includes(nodeBlockOf(id)));
  }

  /** When the capture bit changes, packets keep the old mark until the new one is routed. */
  private awaitsMarkRule(family: Family): boolean {
    const held = this.now.observed.markRules.filter((rule) => rule.family === family);
    return held.length > 0 && !held.some((rule) => sameMarkRule(rule, captureRule(this.now.desired.node, family)));
  }

  /** Rules must name sets that exist. */
  private hasSets(family: Family): boolean {
    const { desired, observed } = this.now;
    return Object.values(SETS[family]).every(
      ({ name, own, role }) => observed.sets.has(name) || (own && !desired.hasNeed(family, role)),
    );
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
