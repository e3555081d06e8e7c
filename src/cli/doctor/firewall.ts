// IPVS takes packets in the input hook, so a host firewall there drops Service traffic that other modes would forward.
import { sharedChains } from "../../desired/chains.js";
import type { FrontEnd } from "../../desired/front-end.js";
import { isInCluster } from "../../desired/node.js";
import type { KernelReader } from "../../kernel/kernel.js";
import { familyOf, type Family } from "../../model/address.js";
import { isIptablesModeChain } from "../../plan/other-modes.js";
import type { Preview } from "../../preview/preview.js";
import { some } from "../../support/text.js";
import { failure, ok, skipped, warning, type Finding } from "./finding.js";
import { iptablesFirewall } from "./firewall/iptables.js";
import { nftablesFirewalls, type NftFirewall } from "./firewall/nftables.js";
import { dropOf, type Drop, type Firewall, type Packet } from "./firewall/walk.js";

const FOR_PODS =
  'IPVS takes Service traffic in INPUT, so accept the pod network there, as with "ufw allow from POD_CIDR" or "firewall-cmd --permanent --zone=trusted --add-source=POD_CIDR"';
const FOR_OTHERS =
  "IPVS takes Service traffic in INPUT, so accept there the node ports and external addresses that clients should reach";

export async function checkFirewall(
  seen: Preview,
  node: Pick<KernelReader, "families" | "nftables">,
): Promise<Finding[]> {
  const native = node.nftables ? await nftablesFirewalls(node.nftables) : [];
  const frontEnds = [...seen.desired.services.values()].flatMap((service) => service.frontEnds);
  const findings = node.families.flatMap((family) => {
    const ofFamily = frontEnds.filter((each) => each.family === family && each.kind !== "spare-port");
    const dropOn = dropsIn(family, seen, native);
    const packetTo = packetsIn(family, seen, ofFamily);
    const dropped = new Map<string, { drop: Drop; fromPods: boolean; keys: string[] }>();
    for (const frontEnd of ofFamily) {
      const drop = dropOn(packetTo(frontEnd));
      if (drop === undefined) continue;
      const fromPods = frontEnd.kind === "cluster-ip";
      const id = JSON.stringify([drop, fromPods]);
      const group = dropped.get(id) ?? { drop, fromPods, keys: [] };
      dropped.set(id, group);
      group.keys.push(frontEnd.key);
    }
    return Array.from(dropped.values(), ({ drop: { by, unless }, fromPods, keys }) => {
      const message = `${by} drops connections from ${fromPods ? "pods" : "other hosts"} to ${some(keys.sort())}`;
      if (unless !== undefined)
        return skipped("firewall", `cannot tell whether ${unless} accepts them before ${message}`);
      // A closed node port may be meant.
      return fromPods ? failure("firewall", message, FOR_PODS) : warning("firewall", message, FOR_OTHERS);
    });
  });
  return findings.length > 0 ? findings : [ok("firewall", "no rule in INPUT was found to drop Service traffic")];
}

/** A certain drop comes before a doubtful one. The proxies' own chains drop only what they should, and are passed over. */
function dropsIn(family: Family, seen: Preview, native: readonly NftFirewall[]): (packet: Packet) => Drop | undefined {
  const ours = sharedChains(seen.desired.node, family).map(({ name }) => name);
  const isForeign = ([chain]: [string, unknown]): boolean =>
    !ours.includes(chain) && !isIptablesModeChain("filter", chain);
  const foreignPart = (firewall: Firewall): Firewall => ({
    ...firewall,
    chains: new Map([...firewall.chains].filter(isForeign)),
  });

  const ofFamily = native.filter(({ table }) => table.family === family || table.family === "inet");
  // On the nft back end this is the filter table again. Only iptables-save explains its extensions, and only netlink its sets.
  const twin = ofFamily.find(
    ({ table, entry }) => table.family === family && table.name === "filter" && entry === "INPUT",
  );
  const filter = seen.observed.rules.table(family, "filter") ?? new Map();
  const firewalls = [...(twin?.hasSets ? [] : [iptablesFirewall(filter)]), ...ofFamily].map((each) => ({
    firewall: foreignPart(each),
    isExplained: each === twin && !twin.hasSets,
  }));
  return (packet) => {
    const drops = firewalls.flatMap(({ firewall, isExplained }) => {
      const drop = dropOf(firewall, packet);
      return drop === undefined || (isExplained && drop.unless !== undefined) ? [] : drop;
    });
    return drops.find(({ unless }) => unless === undefined) ?? drops[0];
  };
}

/** A cluster IP is tried from a pod of this node, and any other front end from an unknown host on the node's own link. */
function packetsIn(family: Family, seen: Preview, frontEnds: readonly FrontEnd[]): (frontEnd: FrontEnd) => Packet {
  const { desired, observed } = seen;
  const { node } = desired;
  const pod = frontEnds
    .flatMap(({ candidates }) => candidates.filter(({ local }) => local))
    .find(({ address }) => !node.hostAddresses.includes(address) && isInCluster(node, address) !== false);
  const nodeIp = node.nodeIps.find((address) => familyOf(address) === family);
  const deviceOf = (wanted: string | undefined): string | undefined =>
    observed.hostAddresses.find(({ address, device }) => address === wanted && device !== "lo")?.device;
  return ({ kind, virtual, delivery, rules }) => {
    if (kind === "cluster-ip")
      return { destination: virtual, source: pod?.address, device: undefined, translated: false };
    const dnat = delivery === "dnat" ? rules.find((rule) => rule.dnat?.set.role === "dnat")?.dnat : undefined;
    const target = dnat && desired.frontEnd(dnat.target)?.virtual;
    const device = deviceOf(virtual.address) ?? deviceOf(nodeIp);
    return { destination: target ?? virtual, source: undefined, device, translated: target !== undefined };
  };
}
