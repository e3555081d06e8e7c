/** Firewalls, VPNs and network plugins, each by what it writes to the node. */
import { IPV6 } from "../../../hack/lab/topology.js";
import { inEachFamily, ipOf, iptablesOf, type HostChanges } from "../support/host-changes.js";

export const WIREGUARD_MARK = 0xca6c;

/** wg-quick, for a peer that takes the default route. The tunnel leads nowhere. */
export async function wgQuick({ change, insertRules, turnOn }: HostChanges): Promise<void> {
  const table = WIREGUARD_MARK;
  const rules = (verb: string): string =>
    inEachFamily(
      (net) => `${ipOf(net)} rule ${verb} not fwmark ${WIREGUARD_MARK} table ${table}
        ${ipOf(net)} rule ${verb} table main suppress_prefixlength 0`,
    );
  await change(
    `ip link add wg0 up type dummy
    ${inEachFamily((net) => `ip route add ${net.everything} dev wg0 table ${table}`)}
    ${rules("add")}`,
    `${rules("del")}; ip link del wg0`,
  );
  await turnOn("net.ipv4.conf.all.src_valid_mark");
  await insertRules([
    ["mangle", "POSTROUTING", `-p udp -m mark --mark ${WIREGUARD_MARK} -j CONNMARK --save-mark`],
    ["mangle", "PREROUTING", "-p udp -j CONNMARK --restore-mark"],
  ]);
}

export async function strictReversePath({ insertRules, turnOn }: HostChanges): Promise<void> {
  await turnOn("net.ipv4.conf.all.rp_filter");
  // IPv6 has no such sysctl, so firewalld writes a rule, and exempts neighbour discovery.
  await insertRules(
    [
      ["mangle", "PREROUTING", "-m rpfilter --validmark --invert -j DROP"],
      ["mangle", "PREROUTING", "-p icmpv6 --icmpv6-type neighbour-solicitation -j ACCEPT"],
    ],
    [IPV6],
  );
}

export function forwardPolicyDrop({ change }: HostChanges): Promise<void> {
  const policy = (target: string): string => inEachFamily((net) => `${iptablesOf(net)} -w -P FORWARD ${target}`);
  return change(policy("DROP"), policy("ACCEPT"));
}

export const HOST_PROGRAMS: Record<string, (host: HostChanges) => Promise<void>> = {
  "ufw's drop of what is not addressed to the host": ({ insertRules }) =>
    insertRules(
      ["tcp", "udp"].map((protocol) => ["filter", "INPUT", `-p ${protocol} -m addrtype ! --dst-type LOCAL -j DROP`]),
    ),

  "Calico's failsafe ports, which are accepted in the raw table": ({ insertRules }) =>
    insertRules(
      ["PREROUTING", "OUTPUT"].flatMap((chain) =>
        ["tcp", "udp"].map((protocol) => ["raw", chain, `-p ${protocol} -m multiport --dports 80 -j ACCEPT`] as const),
      ),
    ),

  "a rule that replaces the mark of established packets": ({ insertRules }) =>
    insertRules([["mangle", "PREROUTING", "-m conntrack --ctstate ESTABLISHED -j MARK --set-mark 0x200"]]),

  "an old kubelet's drop of marked packets": ({ insertRules }) =>
    insertRules(["INPUT", "OUTPUT"].map((chain) => ["filter", chain, "-m mark --mark 0x8000/0x8000 -j DROP"])),

  async "netd's restoring of connection marks"({ insertRules, turnOn }) {
    await turnOn("net.ipv4.conf.all.src_valid_mark");
    await insertRules([
      ["mangle", "PREROUTING", "-j CONNMARK --restore-mark"],
      ["mangle", "POSTROUTING", "-m mark --mark 0x4000/0x4000 -j CONNMARK --save-mark"],
    ]);
  },

  "strict reverse-path filters": strictReversePath,

  "a FORWARD policy of DROP": forwardPolicyDrop,

  "wg-quick's marks and routing rules": wgQuick,
};
