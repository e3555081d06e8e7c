// The package's exports. Each is a promise to keep it working in every later release, so add few.
export { desiredState, parseCluster, plan } from "./library.js";
export type { Cluster, Desired, Host, Plan, Settings } from "./library.js";
export type { PlanJson } from "./print/json.js";

export { openKernel } from "./kernel/open.js";
export { openIpvs } from "./kernel/ipvs/netlink.js";
export { openIpset } from "./kernel/ipset/netlink.js";
export { openIptables } from "./kernel/iptables/command.js";

export { KernelError, type Failure, type KernelErrorCode } from "./kernel/errors.js";
export { InputError } from "./support/errors.js";

export type { Kernel, KernelReader } from "./kernel/kernel.js";
export type { Conntrack, Flow } from "./kernel/conntrack/interface.js";
export type { Ipset } from "./kernel/ipset/interface.js";
export type { Iptables } from "./kernel/iptables/interface.js";
export type { Ipvs } from "./kernel/ipvs/interface.js";
export type { Links } from "./kernel/links/interface.js";
export type { Routing } from "./kernel/routing/interface.js";
export type { Sysctl } from "./kernel/sysctl/interface.js";
export type { SetSpec } from "./model/ipset.js";
export { VirtualFlag, type RealServer, type RealStatus, type VirtualId, type VirtualServer } from "./model/ipvs.js";
export type { IpsetWrite, IpvsWrite, LinkWrite, RoutingWrite, RuleWrite, Write } from "./model/writes.js";
