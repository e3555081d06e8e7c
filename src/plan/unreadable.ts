// The writes that wait because they would harm what an unreadable object may own.
import type { FrontEnd } from "../desired/front-end.js";
import type { DesiredService, HealthCheck } from "../desired/service.js";
import { KNOWN_SETS, portMember, SETS, type KnownSet } from "../desired/sets.js";
import { FAMILIES, type Address } from "../model/address.js";
import type { Member } from "../model/ipset.js";
import { virtualKey, type Protocol, type RealId, type VirtualKey } from "../model/ipvs.js";
import type { Unreadable } from "../model/objects.js";
import type { Operation, RuleUsers } from "./operation.js";
import type { Prerequisites, Unmet } from "./prerequisites.js";
import { namedBy } from "./sets.js";

type Owner = Unreadable | undefined;

export function unlessUnreadable(operation: Operation, state: Prerequisites): Unmet {
  const owner = state.observed.unclaimed.isEmpty ? undefined : ownerOf(operation, state);
  return owner && { reason: "unreadable", subject: owner.name };
}

/** A real server that stays on this node still serves, so the balancer must not be told to go away. */
export function healthCheckOf(
  { healthCheck, frontEnds }: DesiredService,
  state: Prerequisites,
): HealthCheck | undefined {
  const { observed } = state;
  if (healthCheck === undefined || observed.unclaimed.isEmpty) return healthCheck;
  const localEndpoints = { ...healthCheck.localEndpoints };
  for (const family of FAMILIES) {
    const local = frontEnds.flatMap((frontEnd) =>
      observed.unclaimed
        .keptReals(frontEnd.key, frontEnd)
        .filter(({ real }) => real.weight > 0 && observed.has(SETS[family].loopBack, hairpin(frontEnd.virtual, real)))
        .map(({ real }) => real.address),
    );
    if (local.length > 0) localEndpoints[family] = (localEndpoints[family] ?? 0) + new Set(local).size;
  }
  return { ...healthCheck, localEndpoints };
}

function ownerOf(operation: Operation, state: Prerequisites): Owner {
  const { unclaimed } = state.observed;
  switch (operation.kind) {
    case "delete-virtual":
      return unclaimed.ownerOfVirtual(operation.key);
    case "update-virtual":
      // A slice's weight can decide the scheduler, and the other slices' weights.
      return ownerOfEndpoints(state.desired.frontEnd(operation.key), state);
    case "update-real":
    case "delete-real": {
      const frontEnd = state.desired.frontEnd(operation.key);
      if (operation.real.weight === 0) return frontEnd && unclaimed.ownerOfReal(frontEnd, operation.real.key);
      return operation.from.weight > 0 ? ownerOfEndpoints(frontEnd, state) : undefined;
    }
    case "add-member":
    case "delete-member": {
      const set = KNOWN_SETS.get(operation.set);
      // This member shuts outside clients out, for want of a local endpoint.
      const isHarmful = operation.kind === "delete-member" || set?.role === "clusterOnly";
      return set && isHarmful ? ownerOfMember(set, operation.member, state) : undefined;
    }
    case "unbind-address":
    case "delete-local-route":
      return state.desired.node.heardAddresses.includes(operation.address)
        ? undefined
        : ownerOfAddress(operation.address, state);
    case "delete-rule":
      return operation.usedBy && ownerOfRule(operation.usedBy, state);
    case "delete-chain":
    case "destroy-set":
      return operation.step === "create-sets" ? undefined : ownerOfAnything(state);
    default:
      return undefined;
  }
}

function ownerOfEndpoints(frontEnd: FrontEnd | undefined, state: Prerequisites): Owner {
  const kept = frontEnd && state.observed.unclaimed.keptReals(frontEnd.key, frontEnd);
  return kept?.find(({ real }) => real.weight > 0)?.owner;
}

function ownerOfMember(set: KnownSet, member: Member, state: Prerequisites): Owner {
  const { desired, observed } = state;
  if (set.role === "loopBack") return keptHairpins(state).get(withoutSource(member));
  if (set.role === "healthCheck") return observed.unclaimed.ownerOfVirtual();
  if (set.spec.type === "hash:ip") return ownerOfAddress(member, state);
  const keys = namedBy(set, member, desired).map(virtualKey);
  const frontEnd = keys.map((key) => desired.frontEnd(key)).find(Boolean);
  if (frontEnd === undefined) return ownerOfVirtuals(keys, state);
  // A readable Service decides its own members, but for those that follow from where its endpoints are.
  return set.role === "inCluster" || set.role === "clusterOnly" ? ownerOfEndpoints(frontEnd, state) : undefined;
}

function ownerOfAddress(address: Address, state: Prerequisites): Owner {
  return ownerOfVirtuals(
    Array.from(state.observed.virtualsAt(address), ({ key }) => key),
    state,
  );
}

function ownerOfVirtuals(keys: readonly VirtualKey[], { observed }: Prerequisites): Owner {
  return keys.map((key) => observed.unclaimed.ownerOfVirtual(key)).find(Boolean);
}

function ownerOfRule(users: RuleUsers, state: Prerequisites): Owner {
  if (users === "fwmark-routes" || users.members === undefined) return ownerOfAnything(state);
  return users.members.map((member) => ownerOfMember(users.set, member, state)).find(Boolean);
}

/** Shared rules, chains and sets do no harm while they are unused, so they all stay as long as anything does. */
function ownerOfAnything(state: Prerequisites): Owner {
  const [ofReal] = keptHairpins(state).values();
  return state.observed.unclaimed.ownerOfVirtual() ?? ofReal;
}

const hairpinsByState = new WeakMap<Prerequisites, Map<string, Unreadable>>();

/** The real servers that stay, each as a hairpin member names it. */
function keptHairpins(state: Prerequisites): ReadonlyMap<string, Unreadable> {
  let owners = hairpinsByState.get(state);
  if (owners) return owners;
  hairpinsByState.set(state, (owners = new Map<string, Unreadable>()));
  const { unclaimed, virtuals } = state.observed;
  for (const key of unclaimed.keys()) {
    const virtual = virtuals.get(key)?.virtual;
    if (virtual === undefined) continue;
    for (const { real, owner } of unclaimed.keptReals(key, state.desired.frontEnd(key)))
      owners.set(withoutSource(hairpin(virtual, real)), owner);
  }
  return owners;
}

function hairpin({ protocol }: { readonly protocol: Protocol }, { address, port }: RealId): Member {
  return `${portMember({ protocol, address, port })},${address}`;
}

function withoutSource(member: Member): string {
  return member.slice(0, member.lastIndexOf(","));
}
