// Finds the iptables tools, and what the kernel holds for the legacy ones, without starting a process.
import { accessSync, constants, existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { Family } from "../../model/address.js";

export type Backend = "legacy" | "nft";

export interface Host {
  /** Where to look for the tools, in the form of `PATH`. */
  readonly searchPath: string;
  /** The directory `/proc/net`. */
  readonly procNet: string;
}

export function thisHost(): Host {
  return { searchPath: [process.env.PATH ?? "", "/usr/sbin", "/sbin"].join(delimiter), procNet: "/proc/net" };
}

/** With no back end, the tool of the plain name: `iptables-save`. */
export function findTool(host: Host, family: Family, verb: "save" | "restore", backend?: Backend): string | undefined {
  const name = [family === "IPv4" ? "iptables" : "ip6tables", backend, verb].filter(Boolean).join("-");
  const directories = host.searchPath.split(delimiter).filter(Boolean);
  return directories.map((directory) => join(directory, name)).find(isExecutable);
}

/** The legacy tables that exist in this network namespace, or `undefined` if that cannot be told. */
export function legacyTables(host: Host, family: Family): string[] | undefined {
  try {
    const names = readFileSync(join(host.procNet, family === "IPv4" ? "ip_tables_names" : "ip6_tables_names"), "utf8");
    return names.split("\n").filter(Boolean);
  } catch (error) {
    // The file appears when the module is loaded.
    return (error as NodeJS.ErrnoException).code === "ENOENT" && existsSync(host.procNet) ? [] : undefined;
  }
}

export function hasIpv6(host: Host): boolean {
  return existsSync(join(host.procNet, "if_inet6"));
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
