// The iptables chains and rules that Services share.
// Chain names, rule order and the comments on jumps are kube-proxy's, so that either program can take over.
import type { Family } from "../model/address.js";
import type { Rule, TableName } from "../model/iptables.js";
import { PROTOCOLS } from "../model/ipvs.js";
import { TUNNELS } from "../model/tunnel.js";
import { routesClusterIps } from "./delivery.js";
import { configuredPodMatch, podMatch, primaryOf, type NodeFacts } from "./node.js";
import { ACCEPT, DROP, jumpTo, not, printRule, RETURN } from "./rule.js";
import type { Match, RuleSpec, Target } from "./rule.js";
import { FRONT_END_SETS, OWN_PREFIX, SETS, type SetRole } from "./sets.js";
import { access, ALWAYS, dnat, FROM_NODE, IS_NEW, IS_REPEATED, IS_TCP, markOf } from "./shared-rule.js";
import { masquerade, other, sourceRange, TO_NODE } from "./shared-rule.js";
import type { InSet, SharedChain, SharedRule } from "./shared-rule.js";
import { TUNNEL_CHAIN, TUNNELLED_CHAIN, tunnelRules, type TunnelRules } from "./tunnel-rules.js";

/** A rule of ours in a built-in chain. */
export interface Jump {
  readonly table: TableName;
  readonly from: string;
  readonly to: string;
  readonly spec: RuleSpec;
  readonly text: Rule;
}

export const MARK_MASQ = "KUBE-MARK-MASQ";
export const NODE_BLOCK_CHAIN = "KUBE-IPVS-OUT-FILTER";
export const IN_CLUSTER_CHAIN = `${OWN_PREFIX}DETOURS`;
export const DNAT_CHAIN = `${OWN_PREFIX}DNAT`;
export const SERVICES_CHAIN = "KUBE-SERVICES";
const ACCESS_CHAIN = "KUBE-IPVS-FILTER";
const RANGES_CHAIN = `${OWN_PREFIX}SOURCE-RANGES`;
const SPARE_PORTS_CHAIN = `${OWN_PREFIX}SPARE-PORTS`;
const SENDERS_CHAIN = `${OWN_PREFIX}SENDERS`;
const UNANSWERED_CHAIN = `${OWN_PREFIX}UNANSWERED`;
const SUSPECTS_CHAIN = `${OWN_PREFIX}SUSPECTS`;
const TO_MASQUERADE = jumpTo(MARK_MASQ);

/** The node sends to a routed IPv6 address from any address of its own, and pods may have no route to that one. */
export const NODE_TO_ROUTED_IPV6 = masquerade(
  "clusterIp",
  [{ kind: "set", set: SETS.IPv6.clusterIp, fields: "dst,dst" }, FROM_NODE],
  TO_MASQUERADE,
  "masquerade the node to routed cluster IPs",
);

function jump(table: TableName, from: string, to: string, comment: string): Jump {
  const spec = { matches: [], target: jumpTo(to), comment };
  return { table, from, to, spec, text: printRule(spec) };
}

/** In order of insertion: each goes on top of its chain. A jump is wanted while its target is. */
export const JUMPS: readonly Jump[] = [
  jump("raw", "PREROUTING", SUSPECTS_CHAIN, "ipvs-proxy node failover"),
  jump("raw", "PREROUTING", TUNNEL_CHAIN, "ipvs-proxy direct return"),
  jump("mangle", "POSTROUTING", UNANSWERED_CHAIN, "ipvs-proxy node failover"),
  jump("mangle", "PREROUTING", RANGES_CHAIN, "ipvs-proxy source ranges"),
  jump("mangle", "OUTPUT", RANGES_CHAIN, "ipvs-proxy source ranges"),
  jump("mangle", "OUTPUT", SPARE_PORTS_CHAIN, "ipvs-proxy spare ports"),
  jump("nat", "OUTPUT", SERVICES_CHAIN, "kubernetes service portals"),
  jump("nat", "PREROUTING", SERVICES_CHAIN, "kubernetes service portals"),
  jump("nat", "PREROUTING", SENDERS_CHAIN, "ipvs-proxy addresses of other hosts"),
  jump("nat", "POSTROUTING", "KUBE-POSTROUTING", "kubernetes postrouting rules"),
  jump("filter", "FORWARD", "KUBE-FORWARD", "kubernetes forwarding rules"),
  jump("filter", "INPUT", "KUBE-NODE-PORT", "kubernetes health check rules"),
  jump("filter", "INPUT", "KUBE-PROXY-FIREWALL", "kube-proxy firewall rules"),
  jump("filter", "FORWARD", "KUBE-PROXY-FIREWALL", "kube-proxy firewall rules"),
  jump("filter", "INPUT", ACCESS_CHAIN, "kubernetes ipvs access filter"),
  jump("filter", "OUTPUT", NODE_BLOCK_CHAIN, "kubernetes ipvs access filter"),
];

const chainsByNode = new WeakMap<NodeFacts, Partial<Record<Family, readonly SharedChain[]>>>();

/** Every chain and rule that this node could need, whether or not it does now. */
export function sharedChains(node: NodeFacts, family: Family): readonly SharedChain[] {
  const known = chainsByNode.get(node) ?? {};
  chainsByNode.set(node, known);
  return (known[family] ??= allChains(node, family));
}

function allChains(node: NodeFacts, family: Family): SharedChain[] {
  const inSet: InSet = (role, fields = "dst,dst") => ({ kind: "set", set: SETS[family][role], fields });
  const tunnel = tunnelRules(node, family, inSet);
  return [
    ...earlyChains(family, inSet),
    { table: "raw", name: TUNNEL_CHAIN, need: "nodes", rules: tunnel.arriving },
    ...failoverChains(family, inSet, tunnel),
    ...natChains(node, family, inSet, tunnel),
    ...filterChains(node, family, inSet, tunnel),
  ];
}

function natChains(node: NodeFacts, family: Family, inSet: InSet, tunnel: TunnelRules): SharedChain[] {
  const mark = markOf(node);
  const keepsClient = "Local policy keeps the client address";
  const nodePorts = PROTOCOLS.flatMap((protocol) => {
    const [local, any] = [`nodePortLocal${protocol}`, `nodePort${protocol}`] as const;
    const matching = (role: SetRole): Match[] => [
      { kind: "protocol", protocol },
      inSet(role, protocol === "SCTP" ? "dst,dst" : "dst"),
    ];
    return [
      masquerade(local, matching(local), RETURN, keepsClient),
      masquerade(any, matching(any), TO_MASQUERADE, "masquerade node ports"),
    ];
  });
  const balancers = [
    masquerade("loadBalancerLocal", [inSet("loadBalancerLocal")], RETURN, keepsClient),
    masquerade(ALWAYS, [], TO_MASQUERADE),
  ];
  const hairpins = [inSet("loopBack", "dst,dst,src")];
  const leaving = [
    // Written ahead of need, so that a first local endpoint does not have to wait for iptables.
    {
      ...other("loopBack", hairpins, { kind: "MASQUERADE", randomFully: false }, "masquerade hairpins"),
      prewritten: true,
    },
    masquerade(ALWAYS, [not(mark.isSet)], RETURN),
    // The mark is cleared, or a packet that is encapsulated next would be masqueraded twice.
    masquerade(ALWAYS, [], mark.flip),
    masquerade(ALWAYS, [], { kind: "MASQUERADE", randomFully: true }, "masquerade marked Service traffic"),
  ];
  return [
    { table: "nat", name: MARK_MASQ, rules: [masquerade(ALWAYS, [], mark.set)] },
    { table: "nat", name: "KUBE-POSTROUTING", rules: leaving },
    { table: "nat", name: "KUBE-NODE-PORT", rules: nodePorts },
    { table: "nat", name: "KUBE-LOAD-BALANCER", rules: balancers },
    { table: "nat", name: IN_CLUSTER_CHAIN, need: "inCluster" },
    { table: "nat", name: TUNNELLED_CHAIN, need: "tunnelled" },
    { table: "nat", name: DNAT_CHAIN, need: "dnat" },
    { table: "nat", name: SERVICES_CHAIN, rules: serviceRules(node, family, inSet, tunnel) },
  ];
}

function serviceRules(node: NodeFacts, family: Family, inSet: InSet, tunnel: TunnelRules): SharedRule[] {
  const masqueradeNode = (role: SetRole): SharedRule =>
    masquerade(role, [inSet(role), FROM_NODE], TO_MASQUERADE, "masquerade the node to remote endpoints");
  const acceptExternal = (role: SetRole): SharedRule[] => [
    other(role, [inSet(role), not({ kind: "bridged" }), not(FROM_NODE)], ACCEPT),
    other(role, [inSet(role), TO_NODE], ACCEPT),
  ];
  const inCluster = (matches: Match[]): SharedRule =>
    dnat("inCluster", matches, jumpTo(IN_CLUSTER_CHAIN), "in-cluster clients reach every endpoint");
  const pods = podMatch(node, family);
  const unlisted = [inSet("checkedEarly"), inSet("firewalled"), not(inSet("sourceCidr", "dst,dst,src"))];
  const barred = (...matches: Match[]): SharedRule =>
    sourceRange("checkedEarly", [...unlisted, ...matches], RETURN, "no DNAT from outside the source ranges");
  const healthChecks = [IS_TCP, inSet("healthCheckDnat", "dst"), inSet("healthCheck", "dst")];
  const listener = primaryOf(node.nodePortAddresses, family, node);
  return [
    other(ALWAYS, [{ kind: "source", cidr: family === "IPv4" ? "127.0.0.0/8" : "::1/128" }], RETURN),
    // KUBE-PROXY-FIREWALL would not know a packet after DNAT, and another program's ACCEPT can skip our mangle chain.
    barred(not(listsNode(inSet))),
    barred(not(inSet("sourceIp", "dst,dst,src")), not(FROM_NODE)),
    ...tunnel.services,
    masqueradeNode("clusterOnly"),
    masqueradeNode("inCluster"),
    inCluster([inSet("inCluster"), FROM_NODE]),
    ...(pods === undefined ? [] : [inCluster([pods, inSet("inCluster")])]),
    masquerade("loadBalancer", [inSet("loadBalancer")], jumpTo("KUBE-LOAD-BALANCER")),
    ...clusterIpRules(node, family, inSet),
    masquerade("externalIp", [inSet("externalIp")], TO_MASQUERADE, "masquerade external IPs"),
    dnat("dnat", [inSet("dnat")], jumpTo(DNAT_CHAIN), "addresses that may belong to another host"),
    ...(listener === undefined
      ? []
      : [other("healthCheckDnat", healthChecks, { kind: "DNAT", to: { address: listener } })]),
    ...acceptExternal("externalIp"),
    ...acceptExternal("externalIpLocal"),
    masquerade(ALWAYS, [TO_NODE], jumpTo("KUBE-NODE-PORT")),
    other("clusterIp", [inSet("clusterIp")], ACCEPT),
    other("loadBalancer", [inSet("loadBalancer")], ACCEPT),
  ];
}

function clusterIpRules(node: NodeFacts, family: Family, inSet: InSet): SharedRule[] {
  const rule = (matches: Match[], comment: string): SharedRule =>
    masquerade("clusterIp", matches, TO_MASQUERADE, comment);
  if (node.settings.masqueradeAll) return [rule([inSet("clusterIp")], "masquerade all cluster IP traffic")];
  const pods = configuredPodMatch(node, family);
  return [
    pods === undefined
      ? rule([inSet("clusterIp", "src,dst")], "masquerade cluster IP traffic from the node")
      : rule([not(pods), inSet("clusterIp")], "masquerade cluster IP traffic unless from pods"),
    ...(family === "IPv6" && routesClusterIps(node, family) ? [NODE_TO_ROUTED_IPV6] : []),
  ];
}

/** The front end's source ranges list the node's IP, which its member ADDRESS,PORT,ADDRESS stands for. */
function listsNode(inSet: InSet): Match {
  return inSet("sourceIp", "dst,dst,dst");
}

function filterChains(node: NodeFacts, family: Family, inSet: InSet, tunnel: TunnelRules): SharedChain[] {
  const pods = podMatch(node, family);
  const outsiders = [...(pods === undefined ? [] : [not(pods)]), IS_NEW, inSet("clusterOnly")];
  const reject: Target = {
    kind: "REJECT",
    reply: family === "IPv4" ? "icmp-port-unreachable" : "icmp6-port-unreachable",
  };
  const firewall = [
    sourceRange("firewalled", [inSet("firewalled")], jumpTo("KUBE-SOURCE-RANGES-FIREWALL"), "check source ranges"),
    access("clusterOnly", outsiders, DROP, "Local policy with no local endpoint"),
  ];
  // The node's own packets never get here, so none is admitted for having a local source.
  const ranges = [
    sourceRange("sourceCidr", [inSet("sourceCidr", "dst,dst,src")], RETURN),
    sourceRange("sourceIp", [inSet("sourceIp", "dst,dst,src")], RETURN),
    sourceRange(ALWAYS, [], DROP, "outside the source ranges"),
  ];
  const ports = [
    ...tunnel.input,
    access("sparePort", [inSet("sparePort"), { kind: "state", states: ["DNAT"] }], RETURN),
    access("sparePort", [inSet("sparePort")], reject, "a spare port is reached only by DNAT"),
    ...FRONT_END_SETS.map((role) => access(ALWAYS, [inSet(role)], RETURN)),
    access(ALWAYS, [inSet("healthCheck", "dst")], RETURN),
    access(ALWAYS, [IS_NEW, inSet("localAddress", "dst")], reject, "no host port on a Service address"),
  ];
  const repeated: Match = { kind: "state", states: ["DNAT"], confirmed: true };
  const forward = [
    other(ALWAYS, [markOf(node).isSet], ACCEPT),
    other(ALWAYS, [{ kind: "state", states: ["RELATED", "ESTABLISHED"] }], ACCEPT),
    // IPVS records its real server in conntrack, so DNAT sends a flow's later packets straight there. Until a reply
    // comes they are still new, and a FORWARD policy of DROP would take them.
    other("dnat", [repeated], ACCEPT),
    other("tunnelled", [{ kind: "in-interface", name: TUNNELS[family].device }, repeated], ACCEPT),
    ...(pods === undefined ? [] : [other("inCluster", [pods, repeated], ACCEPT)]),
  ];
  return [
    { table: "filter", name: "KUBE-FORWARD", rules: forward },
    {
      table: "filter",
      name: "KUBE-NODE-PORT",
      rules: [other(ALWAYS, [inSet("healthCheck", "dst")], ACCEPT), ...tunnel.accepted],
    },
    { table: "filter", name: "KUBE-SOURCE-RANGES-FIREWALL", rules: ranges },
    { table: "filter", name: "KUBE-PROXY-FIREWALL", rules: firewall },
    { table: "filter", name: ACCESS_CHAIN, rules: ports },
    { table: "filter", name: NODE_BLOCK_CHAIN },
  ];
}

/** IPVS takes the node's own packets before the filter table. They are stopped in mangle, as Calico accepts some in raw. */
function earlyChains(family: Family, inSet: InSet): SharedChain[] {
  const ranges = [
    sourceRange(ALWAYS, [not(inSet("checkedEarly"))], RETURN),
    sourceRange(ALWAYS, [not(inSet("firewalled"))], RETURN),
    sourceRange(ALWAYS, [inSet("sourceCidr", "dst,dst,src")], RETURN),
    sourceRange(ALWAYS, [inSet("sourceIp", "dst,dst,src")], RETURN),
    sourceRange(ALWAYS, [listsNode(inSet), FROM_NODE], RETURN),
    sourceRange(ALWAYS, [], DROP, "outside the source ranges"),
  ];
  const sparePorts = [access(ALWAYS, [inSet("sparePort")], DROP, "a spare port is reached only by DNAT")];
  const fromOurAddress = [not({ kind: "in-interface", name: "lo" }), inSet("localAddress", "src")];
  const noteSender: Target = { kind: "SET", action: "add", set: SETS[family].senders, side: "src" };
  return [
    { table: "mangle", name: RANGES_CHAIN, need: "checkedEarly", rules: ranges },
    { table: "mangle", name: SPARE_PORTS_CHAIN, need: "sparePort", rules: sparePorts },
    // Routing drops a packet whose source is local, so a balancer that probes from its own address shows only here.
    // In nat it costs a lookup for each connection, and not for each packet.
    { table: "nat", name: SENDERS_CHAIN, need: "senders", rules: [other(ALWAYS, fromOurAddress, noteSender)] },
  ];
}

/** They change no packet's way. Calico accepts replies in mangle, so those are looked at in raw. */
function failoverChains(family: Family, inSet: InSet, tunnel: TunnelRules): SharedChain[] {
  const { unanswered, suspects } = SETS[family];
  // After DNAT, conntrack sends a repeated SYN straight to the real server, and IPVS never sees it.
  const ours: Match[] = [{ kind: "ipvs" }, { kind: "state", states: ["DNAT"] }];
  const notes = ours.map((match) =>
    other(ALWAYS, [IS_TCP, IS_REPEATED, match], { kind: "SET", action: "add", set: unanswered, side: "dst" }),
  );
  const heard = other(ALWAYS, [inSet("suspects", "src")], { kind: "SET", action: "del", set: suspects, side: "src" });
  return [
    { table: "mangle", name: UNANSWERED_CHAIN, need: "unanswered", rules: [...notes, ...tunnel.unanswered] },
    { table: "raw", name: SUSPECTS_CHAIN, need: "suspects", rules: [heard] },
  ];
}
