export type TableName = "raw" | "mangle" | "nat" | "filter";

/** A rule as `iptables-save` prints it after `-A CHAIN `, comments included. */
export type Rule = string;

/** Every chain of a table, built-in or not, with its rules in order. */
export type Table = ReadonlyMap<string, readonly Rule[]>;

const COMMENT = /-m comment --comment (?:"(?:[^"\\]|\\.)*"|\S+) ?/g;

/** Comments differ between us and kube-proxy, and mean nothing to a packet. */
export function withoutComments(rule: Rule): string {
  return rule.includes("-m comment") ? rule.replace(COMMENT, "").trimEnd() : rule;
}

export function targetOf(rule: Rule): string | undefined {
  return /(?:^| )-[jg] (\S+)/.exec(withoutComments(rule))?.[1];
}
