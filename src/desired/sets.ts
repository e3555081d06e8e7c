// The ipsets: kube-proxy's seventeen per family, under its names, and a few of our own.
import { FAMILIES, hostPrefixLength, familyOf, type Cidr, type Family } from "../model/address.js";
import type { Member, SetSpec, SetType } from "../model/ipset.js";
import { PROTOCOLS, type VirtualId } from "../model/ipvs.js";

/** Sets and chains that kube-proxy does not have start with this, and exist only while a Service needs them. */
export const OWN_PREFIX = "IPVS-PROXY-";

/** Stands in for a set while that is resized. */
export const SCRATCH_SET = `${OWN_PREFIX}RESIZING`;

/** kube-proxy stops syncing if it finds one of its sets with another size. */
export const STANDARD_MAX_ELEMENTS = 65536;

const LONGEST_SET_NAME = 31;

/**
 * In the order in which members are added. What admits comes before what blocks, and a firewall before the external
 * front ends, whose membership is what captures an unbound address.
 */
const CATALOGUE = {
  loopBack: ["KUBE-LOOP-BACK", "hash:ip,port,ip"],
  clusterIp: ["KUBE-CLUSTER-IP", "hash:ip,port"],
  /** Front ends whose in-cluster clients go round IPVS. */
  detoured: [`${OWN_PREFIX}DETOURED`, "hash:ip,port"],
  sourceCidr: ["KUBE-LOAD-BALANCER-SOURCE-CIDR", "hash:ip,port,net"],
  sourceIp: ["KUBE-LOAD-BALANCER-SOURCE-IP", "hash:ip,port,ip"],
  firewalled: ["KUBE-LOAD-BALANCER-FW", "hash:ip,port"],
  /** Firewalled front ends whose ranges are checked before any translation, for every sender. */
  checkedEarly: [`${OWN_PREFIX}CHECKED-EARLY`, "hash:ip,port"],
  /** Front ends whose virtual server holds remote endpoints that outside clients must not reach. */
  clusterOnly: [`${OWN_PREFIX}CLUSTER-ONLY`, "hash:ip,port"],
  externalIp: ["KUBE-EXTERNAL-IP", "hash:ip,port"],
  externalIpLocal: ["KUBE-EXTERNAL-IP-LOCAL", "hash:ip,port"],
  loadBalancerLocal: ["KUBE-LOAD-BALANCER-LOCAL", "hash:ip,port"],
  loadBalancer: ["KUBE-LOAD-BALANCER", "hash:ip,port"],
  nodePortLocalTCP: ["KUBE-NODE-PORT-LOCAL-TCP", "bitmap:port"],
  nodePortLocalUDP: ["KUBE-NODE-PORT-LOCAL-UDP", "bitmap:port"],
  nodePortLocalSCTP: ["KUBE-NODE-PORT-LOCAL-SCTP-HASH", "hash:ip,port"],
  nodePortTCP: ["KUBE-NODE-PORT-TCP", "bitmap:port"],
  nodePortUDP: ["KUBE-NODE-PORT-UDP", "bitmap:port"],
  nodePortSCTP: ["KUBE-NODE-PORT-SCTP-HASH", "hash:ip,port"],
  healthCheck: ["KUBE-HEALTH-CHECK-NODE-PORT", "bitmap:port"],
  /** Unbound front ends with no endpoint. */
  refusing: [`${OWN_PREFIX}REFUSING`, "hash:ip,port"],
  /** A record, which no rule reads: the vital addresses that Services name. See `HostFacts.formerlyVital`. */
  vital: [`${OWN_PREFIX}VITAL`, "hash:ip"],
  bound: ["KUBE-IPVS-IPS", "hash:ip"],
} as const satisfies Record<string, readonly [string, SetType]>;

export type SetRole = keyof typeof CATALOGUE;

/** A front end that is in none of these is rejected if its address is bound, and is not captured if it is unbound. */
export const ENTRANCES: readonly SetRole[] = ["loadBalancer", "clusterIp", "externalIp", "externalIpLocal"];

export interface KnownSet {
  readonly name: string;
  readonly role: SetRole;
  /** Whose rules use it. A bitmap has no family of its own. */
  readonly family: Family;
  readonly spec: SetSpec;
  readonly own: boolean;
  /** Membership takes traffic past masquerading or past IPVS, so it is added late and deleted early. */
  readonly exempts: boolean;
}

export interface SetMember {
  readonly set: KnownSet;
  readonly member: Member;
}

function define(role: SetRole, family: Family): KnownSet {
  const [base, type] = CATALOGUE[role];
  const name = family === "IPv4" ? base : base.replace(/^(KUBE|IPVS-PROXY)-/, "$1-6-").slice(0, LONGEST_SET_NAME);
  const spec = type === "bitmap:port" ? { name, type } : { name, type, family, maxElements: STANDARD_MAX_ELEMENTS };
  const exempts = role === "detoured" || role === "loadBalancerLocal" || role.startsWith("nodePortLocal");
  return { name, role, family, spec, own: base.startsWith(OWN_PREFIX), exempts };
}

function defineAll(family: Family): Readonly<Record<SetRole, KnownSet>> {
  const roles = Object.keys(CATALOGUE) as SetRole[];
  return Object.fromEntries(roles.map((role) => [role, define(role, family)])) as Record<SetRole, KnownSet>;
}

export const SETS = { IPv4: defineAll("IPv4"), IPv6: defineAll("IPv6") } as const;

export const KNOWN_SETS: ReadonlyMap<string, KnownSet> = new Map(
  FAMILIES.flatMap((family) => Object.values(SETS[family])).map((set) => [set.name, set]),
);

const LOWER_CASE = { TCP: "tcp", UDP: "udp", SCTP: "sctp" } as const;

/** `10.96.0.1,tcp:443` */
export function portMember(id: VirtualId): Member {
  return `${id.address},${LOWER_CASE[id.protocol]}:${id.port}`;
}

/** The address, protocol and port with which a member begins. */
export function parsePortMember(member: Member): VirtualId | undefined {
  const [, address = "", name, port] = /^([^,]+),(\w+):(\d+)/.exec(member) ?? [];
  const protocol = PROTOCOLS.find((each) => LOWER_CASE[each] === name);
  return protocol && { protocol, address, port: Number(port) };
}

/** The kernel lists a network of one host without its length, so that is how we must name it. */
export function networkMember(id: VirtualId, range: Cidr): Member {
  const host = `/${hostPrefixLength(familyOf(range))}`;
  return `${portMember(id)},${range.endsWith(host) ? range.slice(0, -host.length) : range}`;
}

export function isRanges({ role }: KnownSet): boolean {
  return role === "sourceCidr" || role === "sourceIp";
}

/** The front end that a source range is for, as a member of the firewall's set. */
export function subjectOfRange(member: Member): Member {
  return member.slice(0, member.lastIndexOf(","));
}

export function nodePortMember(id: VirtualId): Member {
  return id.protocol === "SCTP" ? portMember(id) : String(id.port);
}
