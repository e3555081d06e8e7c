// Taking a node over from kube-proxy's iptables or nftables mode. Its rules go on deciding until ours serve, and are
// then removed. Conntrack holds the NAT of the connections that they began, so those need no rule.
import { MARK_MASQ, SERVICES_CHAIN } from "../desired/chains.js";
import { jumpTo, printRule } from "../desired/rule.js";
import { OWN_PREFIX, SETS } from "../desired/sets.js";
import type { Family } from "../model/address.js";
import { targetOf, type Rule, type TableName } from "../model/iptables.js";
import type { ObservedRules } from "./observed-rules.js";
import type { Operation } from "./operation.js";
import { TableEditor } from "./table-editor.js";

export const NFTABLES_MODE_TABLE = "kube-proxy";
/** In the order of removal. The iptables mode has only a canary in mangle, by which nothing would look there. */
export const IPTABLES_MODE_TABLES: readonly TableName[] = ["mangle", "filter", "nat"];

const OLD_SERVICES_CHAIN = `${OWN_PREFIX}TAKEOVER`;
const MASQUERADE_CHAIN = `${OWN_PREFIX}TAKEOVER-MASQ`;
/** They exist only during a takeover, and go with the other mode's rules. */
export const TAKEOVER_CHAINS: readonly string[] = [OLD_SERVICES_CHAIN, MASQUERADE_CHAIN];

/** The iptables mode's own chains. Each kind jumps only to those below it. */
const CHAIN_KINDS = [
  /^KUBE-(?:NODEPORTS|EXTERNAL-SERVICES|PROXY-CANARY)$/,
  ...["FW", "EXT|XLB", "SVC|SVL", "SEP"].map((kind) => new RegExp(`^KUBE-(?:${kind})-[A-Z2-7]{16}$`)),
];
const BUILT_IN_CHAINS = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
/** These jumps lead to a chain that we use too. */
const FIREWALL_JUMP = '--comment "kubernetes load balancer firewall"';

const kindOf = (chain: string): number => CHAIN_KINDS.findIndex((pattern) => pattern.test(chain));

export function isIptablesModeChain(table: TableName, chain: string): boolean {
  return chain === SERVICES_CHAIN ? table === "filter" : kindOf(chain) >= 0;
}

function isIptablesModeDispatch(rules: readonly Rule[]): boolean {
  return rules.some((rule) => kindOf(targetOf(rule) ?? "") >= 0);
}

/** Keeps the other mode serving. It belongs in the transaction that first writes our KUBE-SERVICES, after our jumps. */
export function planOverlap(editor: TableEditor, nftablesMode: readonly Family[]): void {
  if (editor.name !== "nat") return;
  const held = editor.table.get(SERVICES_CHAIN);
  const add = (chain: string, rules: readonly Rule[], ...hooks: string[]): void => {
    const jump = printRule({ matches: [], target: jumpTo(chain), comment: "ipvs-proxy takeover" });
    editor.setChain("add-rules", chain, editor.table.get(chain), rules);
    for (const hook of hooks)
      if (!editor.table.get(hook)?.includes(jump)) editor.editRule("add-rules", "insert-rule", hook, jump);
  };
  // Both modes use this name, and ours leads to no backend until the virtual servers are in.
  if (held && isIptablesModeDispatch(held)) add(OLD_SERVICES_CHAIN, held, "PREROUTING", "OUTPUT");
  else if (held || !nftablesMode.includes(editor.family)) return;

  // Once an address is local the node sends to it from that address, which a remote pod cannot answer.
  const fromServiceAddress = printRule({
    matches: [
      { kind: "set", set: SETS[editor.family].localAddress, fields: "src" },
      { kind: "state", states: ["DNAT"] },
    ],
    target: jumpTo(MARK_MASQ),
  });
  add(MASQUERADE_CHAIN, [fromServiceAddress], "POSTROUTING");
}

export function hasOurDispatch(rules: ObservedRules, family: Family): boolean {
  const dispatch = rules.table(family, "nat")?.get(SERVICES_CHAIN);
  return dispatch !== undefined && !isIptablesModeDispatch(dispatch);
}

/** All that the other modes left in one family, and nothing unless our own rules have replaced theirs. */
export function planOtherModeRemoval(rules: ObservedRules, family: Family): Operation[] {
  if (!hasOurDispatch(rules, family)) return [];
  const removal = { facility: "nftables", kind: "delete-table", step: "delete-rules", service: undefined } as const;
  const tables: Operation[] = rules.nftablesMode.includes(family)
    ? [{ ...removal, family, table: NFTABLES_MODE_TABLE }]
    : [];
  return tables.concat(
    ...IPTABLES_MODE_TABLES.map((name) => {
      const editor = new TableEditor(family, name, rules.table(family, name) ?? new Map());
      removeChains(editor);
      return editor.operations;
    }),
  );
}

/** No write needs a later one, so the list can be cut into transactions anywhere. */
function removeChains(editor: TableEditor): void {
  const { table, name } = editor;
  const isOld = (chain: string): boolean => isIptablesModeChain(name, chain) || TAKEOVER_CHAINS.includes(chain);
  const referred = new Set<string>();
  for (const [chain, rules] of table) {
    for (const rule of isOld(chain) ? [] : rules) {
      const target = targetOf(rule) ?? "";
      const isOldJump =
        rule.includes(FIREWALL_JUMP) || (isOld(target) && /--comment "(?:kubernetes|ipvs-proxy) /.test(rule));
      if (isOldJump && BUILT_IN_CHAINS.includes(chain)) editor.editRule("delete-rules", "delete-rule", chain, rule);
      else referred.add(target);
    }
  }
  const old = [...table]
    .filter(([chain]) => isOld(chain))
    .map(([chain, rules]) => ({ chain, rules, kind: kindOf(chain) }));
  for (const { chain, rules } of old.sort((a, b) => a.kind - b.kind)) {
    // Another program's jump keeps its target, which then does nothing.
    if (!referred.has(chain)) editor.deleteChain(chain);
    else if (rules.length > 0) editor.setChain("delete-rules", chain, rules, []);
  }
}

/** Which modes have left any rule, each in words for an operator. It goes by the nat and filter tables. */
export function otherModesIn(rules: ObservedRules, families: readonly Family[]): string[] {
  const has = (isSought: (table: TableName, chain: string) => boolean): boolean =>
    families.some((family) =>
      (["nat", "filter"] as const).some((name) =>
        [...(rules.table(family, name) ?? [])].some(([chain, held]) => held.length > 0 && isSought(name, chain)),
      ),
    );
  const modes = [
    ...(has(isIptablesModeChain) ? ["kube-proxy's iptables mode"] : []),
    ...(families.some((family) => rules.nftablesMode.includes(family)) ? ["kube-proxy's nftables mode"] : []),
  ];
  return modes.length === 0 && has((_, chain) => TAKEOVER_CHAINS.includes(chain)) ? ["an unfinished takeover"] : modes;
}
