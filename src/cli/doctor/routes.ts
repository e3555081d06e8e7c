// The host's way to the endpoints, and their replies' way back.
import { familyOf, isInAny } from "../../model/address.js";
import type { Preview } from "../../preview/preview.js";
import { some } from "../../support/text.js";
import type { Live, Route } from "../inspect/live.js";
import type { Backend } from "./sample.js";
import { failure, ok, type Finding } from "./finding.js";

/** With `%` for the endpoints. */
type Fault = readonly [message: string, fix: string];

export async function checkRoutes(backends: readonly Backend[], seen: Preview, live: Live): Promise<Finding[]> {
  const byMessage = new Map<string, { fix: string; addresses: string[] }>();
  for (const [address, { local }] of new Map(backends.map((backend) => [backend.address, backend]))) {
    const route = await live.routeTo(address);
    if (route === "local") continue;
    const [message, fix] = faultOf(address, local, route, seen, live) ?? [];
    if (message === undefined || fix === undefined) continue;
    byMessage.set(message, { fix, addresses: [...(byMessage.get(message)?.addresses ?? []), address] });
  }
  if (byMessage.size === 0) return [ok("routes", "no endpoint was found that this node has no way to")];
  return Array.from(byMessage, ([message, { fix, addresses }]) =>
    failure("routes", message.replace("%", some(addresses)), fix),
  );
}

export function isDefaultRoute({ gateway }: Route, { observed }: Preview): boolean {
  return observed.nextHops.some(({ address, isGateway }) => isGateway && address === gateway);
}

function faultOf(
  address: string,
  isLocal: boolean,
  route: Route | "none",
  seen: Preview,
  live: Live,
): Fault | undefined {
  const ofPlugin = "check the network plugin on this node, which makes the routes to pods";
  if (route === "none") return ["this node has no route to the endpoint %", ofPlugin];
  const { podCidrs, settings } = seen.desired.node;
  if (isLocal && isInAny(podCidrs, address) && isDefaultRoute(route, seen))
    return ["this node has no route to its own pod %, and sends its packets to the default gateway", ofPlugin];
  const { device } = route;
  if (device === undefined) return undefined;

  const isIpv4 = familyOf(address) === "IPv4";
  const forwarding = (name: string): string | undefined => live.setting(`/proc/sys/net/ipv4/conf/${name}/forwarding`);
  if (isIpv4 && forwarding(device) === "0" && forwarding("all") === "1")
    return [`net.ipv4.conf.${device}.forwarding is 0, so the replies of % are dropped`, "set it to 1"];

  // Only a bridge has the first file. A reply that crosses it unseen keeps the pod's address, and the client resets.
  const tool = isIpv4 ? "iptables" : "ip6tables";
  const ofBridge = live.setting(`/sys/class/net/${device}/bridge/nf_call_${tool}`);
  const ofHost = live.setting(`/proc/sys/net/bridge/bridge-nf-call-${tool}`);
  if (!isLocal || settings.masqueradeAll || ofBridge === undefined) return undefined;
  if (ofHost !== undefined && (ofHost === "1" || ofBridge === "1")) return undefined;
  const name = `net.bridge.bridge-nf-call-${tool}`;
  const cause = ofHost === undefined ? "br_netfilter is not loaded" : `${name} is 0`;
  return [
    `${cause}, so the replies of % to other pods on the bridge ${device} bypass IPVS`,
    `run "modprobe br_netfilter" and set ${name}=1 on the host`,
  ];
}
