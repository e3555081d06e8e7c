// What is right for most nodes, and slow on a large or busy one.
import { CONNTRACK_COUNT } from "../../daemon/tunables.js";
import { isOnClusterIp } from "../../desired/front-end.js";
import type { DesiredState } from "../../desired/state.js";
import type { KernelReader } from "../../kernel/kernel.js";
import { CONNECTION_TABLE_BITS } from "../../kernel/modules.js";
import { cidrContains, familyOf, type Address } from "../../model/address.js";
import { SERVICE_DEVICE } from "../../model/network.js";
import { warning, type Finding } from "./finding.js";

const MANY_ADDRESSES = 1000;
const LONG_BUCKET = 8;

export function checkBoundAddresses(desired: DesiredState): Finding[] {
  const clusterIps = (how: "bound" | "routed"): Address[] =>
    [...desired[how].things()].filter((address) => desired.frontEndsOf(desired[how], address).some(isOnClusterIp));
  const [bound, routed] = [clusterIps("bound"), clusterIps("routed")];
  const fix = "set --route-cluster-ips to the API server's --service-cluster-ip-range";
  for (const range of desired.node.settings.routeClusterIps) {
    const missed = bound.find((address) => familyOf(address) === familyOf(range));
    if (missed === undefined || routed.some((address) => cidrContains(range, address))) continue;
    return [
      warning("bound-addresses", `--route-cluster-ips ${range} holds no cluster IP, and ${missed} is bound`, fix),
    ];
  }
  if (bound.length < MANY_ADDRESSES) return [];
  const message = `${bound.length} cluster IPs on ${SERVICE_DEVICE} slow a start, and every program that lists addresses`;
  return [warning("bound-addresses", message, fix)];
}

/** conntrack's count stands in for IPVS's, which only a listing of every connection gives. */
export async function checkConnectionTable({ sysctl }: KernelReader): Promise<Finding[]> {
  const bits = Number(await sysctl.read("module.ip_vs.conn_tab_bits"));
  const connections = Number(await sysctl.read(CONNTRACK_COUNT));
  if (!(bits < CONNECTION_TABLE_BITS && connections > LONG_BUCKET * 2 ** bits)) return [];
  const message = `IPVS has ${2 ** bits} buckets, and the node has ${connections} connections, which slows each packet`;
  const fix = `put "options ip_vs conn_tab_bits=${CONNECTION_TABLE_BITS}" in /etc/modprobe.d/ip_vs.conf, and reboot`;
  return [warning("connection-table", message, fix)];
}
