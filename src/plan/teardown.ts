// Plans for leaving a node: bare, or serving in the form that kube-proxy expects. Both work from the kernel alone.
import { reasonNotToBind, type NodeFacts } from "../desired/node.js";
import { CAPTURE_CHAINS, JUMPS, MARK_MASQ, sharedChains } from "../desired/rules.js";
import { KNOWN_SETS, OWN_PREFIX, SETS, STANDARD_MAX_ELEMENTS } from "../desired/sets.js";
import { familyOf, type Family } from "../model/address.js";
import { targetOf, withoutComments, type Rule, type TableName } from "../model/iptables.js";
import { CAPTURE_TABLE, SERVICE_DEVICE } from "../model/network.js";
import type { ObservedState } from "./observed.js";
import { inOrder, type Operation } from "./operation.js";
import { ownership } from "./ownership.js";
import { ALL_TABLES, TableEditor } from "./rules.js";
import { planWithdrawal } from "./servers.js";

export interface Teardown {
  readonly operations: Operation[];
  /** What could not be done, each as a sentence. */
  readonly problems: string[];
}

const service = undefined;

/** Removes all that is ours. What another program's rule refers to is emptied and left. */
export function planCleanup(observed: ObservedState, node: NodeFacts): Teardown {
  const operations: Operation[] = [];
  const problems: string[] = [];
  const isOurs = ownership(observed, node);
  for (const [key, held] of observed.virtuals) if (isOurs(held)) operations.push(planWithdrawal(key, held, service));
  if (observed.hasDevice) operations.push({ kind: "delete-device", step: "conceal", service, device: SERVICE_DEVICE });
  for (const address of observed.captured.entries()) {
    operations.push({ kind: "delete-local-route", step: "conceal", service, table: CAPTURE_TABLE, address });
  }

  const remaining: Rule[] = [];
  for (const [family, editor] of editors(observed)) {
    const shared = sharedChains(node, family).filter(({ table }) => table === editor.name);
    const isOurChain = (chain: string): boolean =>
      chain.startsWith(OWN_PREFIX) || shared.some(({ name }) => name === chain);
    const foreign = [...editor.table]
      .filter(([chain]) => !isOurChain(chain))
      .flatMap(([chain, rules]) => rules.filter((rule) => !isOurJump(editor.name, chain, rule)));
    const referred = new Set(foreign.map(targetOf));
    removeChains(editor, isOurChain, (chain) => referred.has(chain));
    for (const [chain, rules] of editor.table) {
      if (!isOurChain(chain) || !referred.has(chain)) continue;
      // Network plugins borrow this one, and it marks only what they send to it.
      if (chain !== MARK_MASQ && rules.length > 0) editor.setChain("prune", chain, rules, []);
      problems.push(`${family} ${editor.name} chain ${chain} stays, because another program's rule jumps to it`);
    }
    for (const rule of foreign) remaining.push(rule);
    operations.push(...editor.operations);
  }

  for (const [set, { members }] of observed.sets) {
    if (!remaining.some((rule) => rule.includes(`-set ${set} `))) {
      operations.push({ kind: "destroy-set", step: "dismantle", service, set });
      continue;
    }
    for (const member of members.entries())
      operations.push({ kind: "delete-member", step: "forget", service, set, member });
    problems.push(`set ${set} stays, empty, because another program's rule refers to it`);
  }
  for (const rule of observed.markRules)
    operations.push({ kind: "delete-mark-rule", step: "dismantle", service, rule });
  return { operations: inOrder(operations), problems };
}

/** Binds what we captured, restores the sets' sizes and removes our extras. No virtual server is touched. */
export function planHandback(observed: ObservedState, node: NodeFacts): Teardown {
  const operations: Operation[] = [];
  const problems: string[] = [];
  const stillCaptured = new Set<Family>();
  for (const address of observed.captured.entries()) {
    const reason = reasonNotToBind(node, address);
    if (reason !== undefined) {
      stillCaptured.add(familyOf(address));
      problems.push(
        `${address} is ${reason} and stays unbound, but kube-proxy will bind it: take it out of its Service first`,
      );
      continue;
    }
    operations.push(
      { kind: "add-member", step: "members", service, set: SETS[familyOf(address)].bound.name, member: address },
      { kind: "bind-address", step: "expose", service, device: SERVICE_DEVICE, address },
      { kind: "delete-local-route", step: "conceal", service, table: CAPTURE_TABLE, address },
    );
  }

  for (const [family, editor] of editors(observed)) {
    const stays = (name: string): boolean => stillCaptured.has(family) && usedByCapture(name);
    const isExtra = (name: string): boolean => name.startsWith(OWN_PREFIX) && !stays(name);
    for (const { table, name } of sharedChains(node, family)) {
      const rules = table === editor.name && !isExtra(name) ? (editor.table.get(name) ?? []) : [];
      const kept = rules.filter((rule) => !withoutComments(rule).split(" ").some(isExtra));
      if (kept.length < rules.length) editor.setChain("prune", name, rules, kept);
    }
    removeChains(editor, isExtra, () => false);
    operations.push(...editor.operations);
  }
  for (const rule of observed.markRules) {
    if (!stillCaptured.has(rule.family))
      operations.push({ kind: "delete-mark-rule", step: "dismantle", service, rule });
  }
  restoreSets(observed, stillCaptured, { operations, problems });
  return { operations: inOrder(operations), problems };
}

function restoreSets(
  observed: ObservedState,
  stillCaptured: ReadonlySet<Family>,
  { operations, problems }: Teardown,
): void {
  for (const [name, { header, members }] of observed.sets) {
    const set = KNOWN_SETS.get(name);
    if (set === undefined || set.own) {
      const stays = set !== undefined && stillCaptured.has(set.family) && usedByCapture(name);
      if (!stays) operations.push({ kind: "destroy-set", step: "dismantle", service, set: name });
      continue;
    }
    const isHairpin = (member: string): boolean => member.startsWith(`${member.slice(member.lastIndexOf(",") + 1)},`);
    const extras = set.role === "loopBack" ? [...members.entries()].filter((member) => !isHairpin(member)) : [];
    for (const member of extras) operations.push({ kind: "delete-member", step: "forget", service, set: name, member });

    const from = header.maxElements;
    const size = members.size - extras.length;
    if (from === undefined || from === STANDARD_MAX_ELEMENTS) continue;
    if (size <= STANDARD_MAX_ELEMENTS)
      operations.push({ kind: "resize-set", step: "dismantle", service, spec: set.spec, from });
    else
      problems.push(
        `set ${name} has ${size} members; kube-proxy does not sync unless they fit in ${STANDARD_MAX_ELEMENTS}`,
      );
  }
}

function usedByCapture(name: string): boolean {
  const role = KNOWN_SETS.get(name)?.role;
  return CAPTURE_CHAINS.includes(name) || role === "vital" || role === "refusing" || role === "checkedEarly";
}

function isOurJump(table: TableName, chain: string, rule: Rule): boolean {
  return JUMPS.some((jump) => jump.table === table && jump.from === chain && jump.rule === rule);
}

function removeChains(
  editor: TableEditor,
  goes: (chain: string) => boolean,
  isPinned: (chain: string) => boolean,
): void {
  for (const [chain, rules] of editor.table) {
    const jumps = rules.filter((rule) => isOurJump(editor.name, chain, rule) && goes(targetOf(rule) ?? ""));
    for (const rule of jumps) editor.editRule("prune", "delete-rule", chain, rule);
  }
  editor.deleteChains(
    "prune",
    [...editor.table.keys()].filter((chain) => goes(chain) && !isPinned(chain)),
  );
}

function editors(observed: ObservedState): [Family, TableEditor][] {
  return observed.families.flatMap((family) =>
    ALL_TABLES.flatMap((name): [Family, TableEditor][] => {
      const table = observed.table(family, name);
      return table ? [[family, new TableEditor(family, name, table)]] : [];
    }),
  );
}
