// The real clients, typed by their interfaces, so that the classes behind them are no promise.
import { openIpset as openNetlinkIpset } from "./kernel/ipset/netlink.js";
import type { Ipset } from "./kernel/ipset/interface.js";
import { openIptables as openCommandIptables } from "./kernel/iptables/command.js";
import type { Iptables } from "./kernel/iptables/interface.js";
import type { Ipvs } from "./kernel/ipvs/interface.js";
import { openIpvs as openNetlinkIpvs } from "./kernel/ipvs/netlink.js";
import type { Family } from "./model/address.js";
import type { Log } from "./support/log.js";

export interface IpvsOptions {
  /** Called if the kernel does not know IPVS, before asking once more. Without it, `modprobe ip_vs` runs first. */
  readonly loadModule?: () => Promise<void>;
}

export interface IptablesOptions {
  readonly backend?: "auto" | "legacy" | "nft" | undefined;
  readonly log?: Log | undefined;
  /** How long to wait for the xtables lock before failing with `busy`. */
  readonly lockWaitSeconds?: number;
  /** How long a tool may run before it is killed. */
  readonly deadlineMs?: number;
}

export interface HostIptables extends Iptables {
  readonly backend: "legacy" | "nft";
  /** Why that back end was chosen. */
  readonly evidence: string;
  readonly families: readonly Family[];
}

/** Throws `unsupported` or `permission`, with what to do about it. */
export const openIpvs: (options?: IpvsOptions) => Promise<Ipvs> = openNetlinkIpvs;

/** Throws `unsupported` or `permission`, with what to do about it. */
export const openIpset: () => Promise<Ipset> = openNetlinkIpset;

/** Chooses the back end and finds its tools. Throws `unsupported` if they are not installed. */
export const openIptables: (options?: IptablesOptions) => Promise<HostIptables> = openCommandIptables;
