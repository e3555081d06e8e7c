// The iptables rules that Services share, written exactly as iptables-save prints them.
// Chain names, rule order and the comments on jumps are kube-proxy's, so that either program can take over.
import type { Family } from "../model/address.js";
import type { Rule, TableName } from "../model/iptables.js";
import { PROTOCOLS } from "../model/ipvs.js";
import { CAPTURE_TABLE, type MarkRule } from "../model/network.js";
import type { Need } from "./front-end.js";
import { clearMark, maskOf, setMark } from "./marks.js";
import { podMatch, type NodeFacts } from "./node.js";
import { ENTRANCES, OWN_PREFIX, SETS, type SetRole } from "./sets.js";

export interface SharedRule {
  readonly rule: Rule;
  /** Written only while some front end has this need. */
  readonly need?: Need | undefined;
  /** Written whenever its chain is, and never removed, though nothing is amiss without it until it is needed. */
  readonly eager?: boolean;
}

export interface SharedChain {
  readonly table: TableName;
  readonly name: string;
  /** The chain exists only while some front end has this need. */
  readonly need?: Need;
  readonly rules: readonly SharedRule[];
}

/** A rule of ours in a built-in chain. */
export interface Jump {
  readonly table: TableName;
  readonly from: string;
  readonly to: string;
  readonly rule: Rule;
}

/** Where the nat table's work on a new connection begins. */
export const SERVICES_CHAIN = "KUBE-SERVICES";
/** Holds each front end's `nodeBlock`, in no particular order. */
export const NODE_BLOCK_CHAIN = "KUBE-IPVS-OUT-FILTER";
/** Holds each detour's `dispatch`, in no particular order. */
export const DISPATCH_CHAIN = `${OWN_PREFIX}DETOURS`;
/** Marks the packets for unbound addresses. */
export const CAPTURE_CHAIN = `${OWN_PREFIX}CAPTURE`;

const RELEASE = `${OWN_PREFIX}RELEASE`;
const DETOURED = `${OWN_PREFIX}RELEASE-DETOURED`;
const RANGES = `${OWN_PREFIX}SOURCE-RANGES`;
/** The chains that set and clear the capture bit. */
export const MARKING_CHAINS: readonly string[] = [CAPTURE_CHAIN, RELEASE, DETOURED];
/** The chains that an unbound address depends on. */
export const CAPTURE_CHAINS: readonly string[] = [...MARKING_CHAINS, RANGES];
/** The sets whose members `CAPTURE_CHAIN` marks. */
export const CAPTURED_SETS: readonly SetRole[] = ["loadBalancer", "externalIp", "externalIpLocal"];
/** Rejects the ports of a bound address that are in none of the `ENTRANCES`. */
export const ACCESS_CHAIN = "KUBE-IPVS-FILTER";
export const MARK_MASQ = "KUBE-MARK-MASQ";

/** Ahead of every network plugin's rules. The table holds only Service addresses, so it takes nothing from them. */
const CAPTURE_PRIORITY = 5;

function jump(table: TableName, from: string, to: string, comment: string): Jump {
  return { table, from, to, rule: `-m comment --comment "${comment}" -j ${to}` };
}

/** In order of insertion: each goes on top of its chain. A jump is wanted while its target is. */
export const JUMPS: readonly Jump[] = [
  jump("raw", "PREROUTING", CAPTURE_CHAIN, "ipvs-proxy unbound addresses"),
  jump("raw", "PREROUTING", RANGES, "ipvs-proxy source ranges"),
  jump("raw", "OUTPUT", RELEASE, "ipvs-proxy unbound addresses"),
  jump("raw", "OUTPUT", RANGES, "ipvs-proxy source ranges"),
  jump("mangle", "PREROUTING", DETOURED, "ipvs-proxy unbound addresses"),
  jump("mangle", "OUTPUT", CAPTURE_CHAIN, "ipvs-proxy unbound addresses"),
  jump("mangle", "POSTROUTING", RELEASE, "ipvs-proxy unbound addresses"),
  jump("nat", "OUTPUT", SERVICES_CHAIN, "kubernetes service portals"),
  jump("nat", "PREROUTING", SERVICES_CHAIN, "kubernetes service portals"),
  jump("nat", "POSTROUTING", "KUBE-POSTROUTING", "kubernetes postrouting rules"),
  jump("filter", "FORWARD", "KUBE-FORWARD", "kubernetes forwarding rules"),
  jump("filter", "INPUT", "KUBE-NODE-PORT", "kubernetes health check rules"),
  jump("filter", "INPUT", "KUBE-PROXY-FIREWALL", "kube-proxy firewall rules"),
  jump("filter", "FORWARD", "KUBE-PROXY-FIREWALL", "kube-proxy firewall rules"),
  jump("filter", "INPUT", ACCESS_CHAIN, "kubernetes ipvs access filter"),
  jump("filter", "OUTPUT", NODE_BLOCK_CHAIN, "kubernetes ipvs access filter"),
];

export function captureRule(node: NodeFacts, family: Family): MarkRule {
  return { family, priority: CAPTURE_PRIORITY, mark: 2 ** node.settings.captureBit, table: CAPTURE_TABLE };
}

/** Every chain and rule that this node could need, whether or not it does now. */
export function sharedChains(node: NodeFacts, family: Family): readonly SharedChain[] {
  const known = chainsByNode.get(node) ?? {};
  chainsByNode.set(node, known);
  const words = vocabulary(node, family);
  return (known[family] ??= [...earlyChains(words), ...natChains(words), ...filterChains(words)]);
}

const chainsByNode = new WeakMap<NodeFacts, Partial<Record<Family, readonly SharedChain[]>>>();

interface Vocabulary {
  readonly node: NodeFacts;
  readonly family: Family;
  readonly pods: string | undefined;
  readonly inSet: (role: SetRole, fields?: string) => string;
  readonly notInSet: (role: SetRole) => string;
}

function vocabulary(node: NodeFacts, family: Family): Vocabulary {
  return {
    node,
    family,
    pods: podMatch(node, family),
    inSet: (role, fields = "dst,dst") => `-m set --match-set ${SETS[family][role].name} ${fields}`,
    notInSet: (role) => `-m set ! --match-set ${SETS[family][role].name} dst,dst`,
  };
}

const always = (...parts: string[]): SharedRule => ({ rule: parts.filter(Boolean).join(" ") });
const when = (need: Need, ...parts: string[]): SharedRule => ({ ...always(...parts), need });
const note = (text: string): string => `-m comment --comment "${text}"`;

function natChains(words: Vocabulary): SharedChain[] {
  const { node, inSet } = words;
  const mark = maskOf(node.settings.masqueradeBit);
  const nodePorts = PROTOCOLS.flatMap((protocol) => {
    const [local, any] = [`nodePortLocal${protocol}`, `nodePort${protocol}`] as const;
    const [match, fields] = [`-p ${protocol.toLowerCase()}`, protocol === "SCTP" ? "dst,dst" : "dst"];
    return [
      when(local, match, note("Local policy keeps the client address"), inSet(local, fields), "-j RETURN"),
      when(any, match, note("masquerade node ports"), inSet(any, fields), `-j ${MARK_MASQ}`),
    ];
  });
  const balancers = [
    when("loadBalancerLocal", note("Local policy keeps the client address"), inSet("loadBalancerLocal"), "-j RETURN"),
    always(`-j ${MARK_MASQ}`),
  ];
  const leaving = [
    // Eager, so that a first local endpoint does not have to wait for iptables.
    {
      ...when("loopBack", note("masquerade hairpins"), inSet("loopBack", "dst,dst,src"), "-j MASQUERADE"),
      eager: true,
    },
    always(`-m mark ! --mark ${mark}/${mark} -j RETURN`),
    // The mark is cleared, or a packet that is encapsulated next would be masqueraded twice.
    always(`-j MARK --set-xmark ${mark}/0x0`),
    always(note("masquerade marked Service traffic"), "-j MASQUERADE --random-fully"),
  ];
  return [
    { table: "nat", name: MARK_MASQ, rules: [always(setMark(node.settings.masqueradeBit))] },
    { table: "nat", name: "KUBE-POSTROUTING", rules: leaving },
    { table: "nat", name: "KUBE-NODE-PORT", rules: nodePorts },
    { table: "nat", name: "KUBE-LOAD-BALANCER", rules: balancers },
    { table: "nat", name: DISPATCH_CHAIN, need: "detoured", rules: [] },
    { table: "nat", name: SERVICES_CHAIN, rules: serviceRules(words) },
  ];
}

function serviceRules({ node, family, pods, inSet }: Vocabulary): SharedRule[] {
  const fromNode = "-m addrtype --src-type LOCAL";
  const masquerade = `-j ${MARK_MASQ}`;
  const clusterIp = node.settings.masqueradeAll
    ? [note("masquerade all cluster IP traffic"), inSet("clusterIp")]
    : pods === undefined
      ? [note("masquerade cluster IP traffic from the node"), inSet("clusterIp", "src,dst")]
      : [`! ${pods}`, note("masquerade cluster IP traffic unless from pods"), inSet("clusterIp")];
  const acceptExternal = (role: SetRole): SharedRule[] => [
    when(role, inSet(role), "-m physdev ! --physdev-is-in -m addrtype ! --src-type LOCAL -j ACCEPT"),
    when(role, inSet(role), "-m addrtype --dst-type LOCAL -j ACCEPT"),
  ];
  const detour = [note("in-cluster clients reach every endpoint"), inSet("detoured")];
  const masqueradeNode = (role: SetRole): SharedRule =>
    when(role, note("masquerade the node to remote endpoints"), inSet(role), fromNode, masquerade);
  return [
    always(`-s ${family === "IPv4" ? "127.0.0.0/8" : "::1/128"} -j RETURN`),
    masqueradeNode("clusterOnly"),
    masqueradeNode("detoured"),
    when("detoured", ...detour, fromNode, `-j ${DISPATCH_CHAIN}`),
    ...(pods === undefined ? [] : [when("detoured", pods, ...detour, `-j ${DISPATCH_CHAIN}`)]),
    when("loadBalancer", inSet("loadBalancer"), "-j KUBE-LOAD-BALANCER"),
    when("clusterIp", ...clusterIp, masquerade),
    when("externalIp", note("masquerade external IPs"), inSet("externalIp"), masquerade),
    ...acceptExternal("externalIp"),
    ...acceptExternal("externalIpLocal"),
    always("-m addrtype --dst-type LOCAL -j KUBE-NODE-PORT"),
    when("clusterIp", inSet("clusterIp"), "-j ACCEPT"),
    when("loadBalancer", inSet("loadBalancer"), "-j ACCEPT"),
  ];
}

function filterChains({ node, family, pods, inSet }: Vocabulary): SharedChain[] {
  const mark = maskOf(node.settings.masqueradeBit);
  const isNew = "-m conntrack --ctstate NEW";
  const unreachable = family === "IPv4" ? "icmp-port-unreachable" : "icmp6-port-unreachable";
  const outsiders = pods === undefined ? "" : `! ${pods}`;
  const firewall = [
    when("firewalled", note("check source ranges"), inSet("firewalled"), "-j KUBE-SOURCE-RANGES-FIREWALL"),
    when("clusterOnly", outsiders, note("Local policy with no local endpoint"), isNew, inSet("clusterOnly"), "-j DROP"),
    // IPVS would answer with ICMP, which the kernel cannot send from an address that it does not have.
    when("refusing", "-p tcp", note("no endpoints"), isNew, inSet("refusing"), "-j REJECT --reject-with tcp-reset"),
  ];
  const ranges = [
    when("sourceCidr", inSet("sourceCidr", "dst,dst,src"), "-j RETURN"),
    when("sourceIp", inSet("sourceIp", "dst,dst,src"), "-j RETURN"),
    always(note("outside the source ranges"), "-j DROP"),
  ];
  const access = [
    ...ENTRANCES.map((role) => always(inSet(role), "-j RETURN")),
    always(inSet("healthCheck", "dst"), "-j RETURN"),
    always(
      note("no host port on a Service address"),
      isNew,
      inSet("bound", "dst"),
      `-j REJECT --reject-with ${unreachable}`,
    ),
  ];
  const forward = [
    always(`-m mark --mark ${mark}/${mark} -j ACCEPT`),
    always("-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"),
  ];
  return [
    { table: "filter", name: "KUBE-FORWARD", rules: forward },
    { table: "filter", name: "KUBE-NODE-PORT", rules: [always(inSet("healthCheck", "dst"), "-j ACCEPT")] },
    { table: "filter", name: "KUBE-SOURCE-RANGES-FIREWALL", rules: ranges },
    { table: "filter", name: "KUBE-PROXY-FIREWALL", rules: firewall },
    { table: "filter", name: ACCESS_CHAIN, rules: access },
    { table: "filter", name: NODE_BLOCK_CHAIN, rules: [] },
  ];
}

/** Arriving packets are marked in raw, because network plugins accept established ones first in mangle. */
function earlyChains({ node, family, inSet, notInSet }: Vocabulary): SharedChain[] {
  const [capture, release] = [setMark(node.settings.captureBit), clearMark(node.settings.captureBit)];
  const translated = "-m conntrack --ctstate DNAT";
  const ports = CAPTURED_SETS.map((role) => always(inSet(role), capture));
  const tooBig = family === "IPv4" ? "-p icmp -m icmp --icmp-type 3/4" : "-p ipv6-icmp -m icmp6 --icmpv6-type 2";
  // Only a change in mangle makes the kernel route the node's own packet again.
  const sent = [
    always(note("already balanced"), "-m ipvs --ipvs -j RETURN"),
    always(note("on a detour"), translated, "-j RETURN"),
    always(note("let IPVS refuse it"), "-m conntrack --ctstate NEW", inSet("refusing"), "-j RETURN"),
    ...ports,
  ];
  const ranges = [
    always(notInSet("checkedEarly"), "-j RETURN"),
    always(notInSet("firewalled"), "-j RETURN"),
    always(inSet("sourceCidr", "dst,dst,src"), "-j RETURN"),
    always(inSet("sourceIp", "dst,dst,src"), "-j RETURN"),
    always(note("outside the source ranges"), "-j DROP"),
  ];
  return [
    { table: "raw", name: RANGES, need: "checkedEarly", rules: ranges },
    // Path MTU discovery for replies needs the router's complaint to reach IPVS as well.
    { table: "raw", name: CAPTURE_CHAIN, need: "capture", rules: [...ports, always(tooBig, capture)] },
    { table: "raw", name: RELEASE, need: "capture", rules: [always(release)] },
    { table: "mangle", name: DETOURED, need: "capture", rules: [always(translated, release)] },
    { table: "mangle", name: CAPTURE_CHAIN, need: "capture", rules: sent },
    { table: "mangle", name: RELEASE, need: "capture", rules: [always(release)] },
  ];
}
