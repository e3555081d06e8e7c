// Plans for leaving a node: bare, or serving in the form that kube-proxy expects. Both work from the kernel alone.
import { IN_CLUSTER_CHAIN, MARK_MASQ, NODE_TO_ROUTED_IPV6, sharedChains } from "../desired/chains.js";
import { protectionOf } from "../desired/delivery.js";
import { inClusterRule, matchIdOf } from "../desired/front-end-rules.js";
import type { NodeFacts } from "../desired/node.js";
import { KNOWN_SETS, OWN_PREFIX, parsePortMember, portMember, SETS, STANDARD_MAX_ELEMENTS } from "../desired/sets.js";
import { familyOf, parseHostPort, type Address } from "../model/address.js";
import { namesSet, targetOf, withoutComments, type Rule } from "../model/iptables.js";
import { isEndpoint, virtualKey } from "../model/ipvs.js";
import { FWMARK_TABLE, LOCAL_TABLE, SERVICE_DEVICE } from "../model/network.js";
import type { ObservedState, ObservedVirtual } from "../plan/observed.js";
import { inOrder, type Operation, type Step } from "../plan/operation.js";
import { ownership } from "../plan/ownership.js";
import { ALL_TABLES } from "../plan/rules.js";
import { planRemoval } from "../plan/servers.js";
import { TableEditor } from "../plan/table-editor.js";
import { closeTunnel } from "../plan/tunnels.js";

export interface Teardown {
  readonly operations: Operation[];
  /** What could not be done, each as a sentence. */
  readonly problems: string[];
}

const [service, device] = [undefined, SERVICE_DEVICE];
const deleteMember = (set: string, member: string, step: Step = "delete-members"): Operation => {
  return { facility: "ipset", kind: "delete-member", step, service, set, member };
};
const destroySet = (set: string): Operation => ({
  facility: "ipset",
  kind: "destroy-set",
  step: "delete-sets",
  service,
  set,
});

/** Removes all that is ours. What another program's rule refers to is emptied and left. */
export function planCleanup(observed: ObservedState, node: NodeFacts): Teardown {
  const operations = deleteRouting(observed);
  const problems: string[] = [];
  const isOurs = ownership(observed, node);
  for (const held of observed.virtuals.values())
    if (isOurs(held)) operations.push(planRemoval(held, service, observed));
  if (observed.hasDevice)
    operations.push({ facility: "links", kind: "delete-device", step: "delete-addresses", service, device });

  const remaining: Rule[] = [];
  for (const editor of editors(observed)) {
    const shared = sharedChains(node, editor.family).filter(({ table }) => table === editor.name);
    const isOurChain = (chain: string): boolean =>
      chain.startsWith(OWN_PREFIX) || shared.some(({ name }) => name === chain);
    const jumps = editor.ourJumps();
    const foreign = [...editor.table]
      .filter(([chain]) => !isOurChain(chain))
      .flatMap(([chain, rules]) =>
        rules.filter((rule) => !jumps.some(([from, jump]) => from === chain && jump === rule)),
      );
    const referred = new Set(foreign.map(targetOf));
    for (const [chain, rule] of jumps) editor.editRule("delete-rules", "delete-rule", chain, rule);
    for (const [chain, rules] of [...editor.table].filter(([name]) => isOurChain(name))) {
      if (!referred.has(chain)) {
        editor.deleteChain(chain);
        continue;
      }
      // Network plugins borrow this one, and it marks only what they send to it.
      if (chain !== MARK_MASQ && rules.length > 0) editor.setChain("delete-rules", chain, rules, []);
      problems.push(`${editor.family} ${editor.name} chain ${chain} stays, because another program's rule jumps to it`);
    }
    for (const rule of foreign) remaining.push(rule);
    for (const operation of editor.operations) operations.push(operation);
  }

  for (const [set, { members }] of observed.sets) {
    if (!remaining.some((rule) => namesSet(rule, set))) {
      operations.push(destroySet(set));
      continue;
    }
    for (const member of members.entries()) operations.push(deleteMember(set, member));
    problems.push(`set ${set} stays, empty, because another program's rule refers to it`);
  }
  return { operations: inOrder(operations), problems };
}

/**
 * Binds every Service address, restores the sets' sizes and removes our extras. Connections that DNAT has translated
 * last, because only their first packet needed the rules. If an address must not be bound, nothing is changed.
 */
export function planHandback(observed: ObservedState, node: NodeFacts): Teardown {
  const addresses = unboundAddresses(observed).filter((address) => !node.hostAddresses.includes(address));
  const clusterIps = new Set(addressesIn("clusterIp", observed));
  const problems = addresses.flatMap((address) => {
    const protection = clusterIps.has(address) ? undefined : protectionOf(address, node);
    const advice = "kube-proxy would bind it, so nothing was changed: take it out of its Service first";
    return protection === undefined ? [] : `${address} is ${protection}; ${advice}`;
  });
  if (problems.length > 0) return { operations: [], problems };

  const operations = deleteRouting(observed);
  for (const address of addresses) {
    const set = SETS[familyOf(address)].localAddress.name;
    operations.push(
      { facility: "ipset", kind: "add-member", step: "add-members", service, set, member: address },
      { facility: "links", kind: "bind-address", step: "add-addresses", service, device, address },
    );
  }
  for (const held of observed.virtuals.values()) {
    // After the members that lead there, and before the set that shows it to be ours.
    if (observed.isSparePort(held.virtual))
      operations.push({ ...planRemoval(held, service, observed), step: "delete-members" });
    operations.push(...backToNat(held, observed));
  }

  const isExtra = (name: string | undefined): boolean => name?.startsWith(OWN_PREFIX) === true;
  for (const editor of editors(observed)) {
    for (const { table, name, rules: known = [] } of sharedChains(node, editor.family)) {
      const rules = table === editor.name && !isExtra(name) ? (editor.table.get(name) ?? []) : [];
      const forOurSets = known.filter(({ need }) => need && SETS[editor.family][need].own);
      const extras = [...forOurSets, NODE_TO_ROUTED_IPV6].map(({ bare }) => bare);
      const namesOurSet = (rule: Rule): boolean =>
        [...observed.sets.keys()].some((set) => isExtra(set) && namesSet(rule, set));
      const kept = rules.filter((rule) => !extras.includes(withoutComments(rule)) && !namesOurSet(rule));
      if (kept.length < rules.length) editor.setChain("delete-rules", name, rules, kept);
    }
    for (const [chain, rule] of editor.ourJumps()) {
      if (isExtra(targetOf(rule))) editor.editRule("delete-rules", "delete-rule", chain, rule);
    }
    for (const chain of editor.table.keys()) if (isExtra(chain)) editor.deleteChain(chain);
    for (const operation of editor.operations) operations.push(operation);
  }
  restoreSets(observed, { operations, problems });
  return { operations: inOrder(operations), problems };
}

/** A front end under direct return gets the real servers of the virtual server that its pods are sent to. */
function backToNat({ key, virtual, reals }: ObservedVirtual, observed: ObservedState): Operation[] {
  const family = familyOf(virtual.address);
  const { tunnelled, loadBalancerLocal } = SETS[family];
  if (!observed.has(tunnelled, portMember(virtual))) return [];
  const rules = observed.rules.table(family, "nat")?.get(IN_CLUSTER_CHAIN) ?? [];
  const { matchId } = inClusterRule(virtual, virtual);
  const isItsRule = (rule: Rule): boolean => matchIdOf(IN_CLUSTER_CHAIN, rule) === matchId;
  const target = parseHostPort(rules.find(isItsRule)?.split(" ").at(-1) ?? "");
  const wanted = target && observed.virtuals.get(virtualKey({ ...virtual, ...target }))?.reals;
  const common = { facility: "ipvs", service, key, virtual } as const;
  const operations = [deleteMember(loadBalancerLocal.name, portMember(virtual), "add-members")];
  for (const real of wanted?.all ?? [])
    if (!reals.get(real.key)) operations.push({ ...common, kind: "add-real", step: "add-servers", real });
  for (const from of reals.all.filter((real) => !isEndpoint(real))) {
    const real = wanted?.get(from.key) ?? { ...from, weight: 0 };
    operations.push({ ...common, kind: "update-real", step: "drain-reals", real, from });
  }
  return operations;
}

function unboundAddresses(observed: ObservedState): Address[] {
  const translated = addressesIn("dnat", observed);
  return [...new Set([...observed.routed.entries(), ...observed.fwmarkRoutes.entries(), ...translated])];
}

function addressesIn(role: "clusterIp" | "dnat", observed: ObservedState): Address[] {
  const ports = observed.families.flatMap((family) => [...(observed.membersOf(SETS[family][role])?.entries() ?? [])]);
  return ports.flatMap((member) => parsePortMember(member)?.address ?? []);
}

function deleteRouting(observed: ObservedState): Operation[] {
  const { families, routed, fwmarkRoutes, markRules } = observed;
  const [facility, step] = ["routing", "delete-addresses"] as const;
  const deleteRoute =
    (table: number) =>
    (address: Address): Operation => ({ facility, kind: "delete-local-route", step, service, table, address });
  return [
    ...families.flatMap((family) => closeTunnel(family, observed)),
    ...Array.from(routed.entries(), deleteRoute(LOCAL_TABLE)),
    ...Array.from(fwmarkRoutes.entries(), deleteRoute(FWMARK_TABLE)),
    ...markRules.map((rule): Operation => ({ facility, kind: "delete-mark-rule", step: "delete-sets", service, rule })),
  ];
}

function restoreSets(observed: ObservedState, { operations, problems }: Teardown): void {
  for (const [name, { header, members }] of observed.sets) {
    const set = KNOWN_SETS.get(name);
    if (set === undefined || set.own) {
      for (const member of set?.effect === "dnat" ? members.entries() : [])
        operations.push(deleteMember(name, member, "delete-addresses"));
      operations.push(destroySet(name));
      continue;
    }
    const isHairpin = (member: string): boolean => member.startsWith(`${member.slice(member.lastIndexOf(",") + 1)},`);
    const extras = set.role === "loopBack" ? [...members.entries()].filter((member) => !isHairpin(member)) : [];
    for (const member of extras) operations.push(deleteMember(name, member));

    const from = header.maxElements;
    const size = members.size - extras.length;
    if (from === undefined || from === STANDARD_MAX_ELEMENTS) continue;
    if (size <= STANDARD_MAX_ELEMENTS)
      operations.push({ facility: "ipset", kind: "resize-set", step: "delete-sets", service, spec: set.spec, from });
    else
      problems.push(
        `set ${name} has ${size} members; kube-proxy does not sync unless they fit in ${STANDARD_MAX_ELEMENTS}`,
      );
  }
}

function editors(observed: ObservedState): TableEditor[] {
  return observed.families.flatMap((family) =>
    ALL_TABLES.flatMap((name) => {
      const table = observed.rules.table(family, name);
      return table ? new TableEditor(family, name, table) : [];
    }),
  );
}
