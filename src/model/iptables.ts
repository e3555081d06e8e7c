export type TableName = "raw" | "mangle" | "nat" | "filter";

/** A rule as `iptables-save` prints it after `-A CHAIN `, comments included. */
export type Rule = string;

/** Every chain of a table, built-in or not, with its rules in order. */
export type Table = ReadonlyMap<string, readonly Rule[]>;
