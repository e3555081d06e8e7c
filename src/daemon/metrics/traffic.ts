import { virtualKey, type TrafficCounters } from "../../model/ipvs.js";
import type { DaemonState } from "../state.js";
import { header, labelText } from "./exposition.js";

const SERIES: readonly (readonly [keyof TrafficCounters, string, string])[] = [
  ["connections", "ipvs_proxy_service_connections_total", "Connections that IPVS scheduled."],
  ["packetsIn", "ipvs_proxy_service_incoming_packets_total", "Packets from clients."],
  ["packetsOut", "ipvs_proxy_service_outgoing_packets_total", "Packets to clients."],
  ["bytesIn", "ipvs_proxy_service_incoming_bytes_total", "Bytes from clients."],
  ["bytesOut", "ipvs_proxy_service_outgoing_bytes_total", "Bytes to clients."],
];
const SERVERS_PER_TURN = 500;

/** One series per virtual server: a sum over a Service would fall when it loses an address, and read as a reset. */
export async function trafficMetrics({ kernel, syncer, clock }: DaemonState): Promise<string> {
  if (kernel === undefined || syncer === undefined) return "";
  const texts = SERIES.map(([, name, help]) => header(name, "counter", help));
  // A dump repeats entries if the table changes under it, and a repeated series spoils the whole scrape.
  const seen = new Set<string>();
  for (const { virtual, counters } of await kernel.ipvs.listCounters()) {
    const key = virtualKey(virtual);
    const [namespace, name] = syncer.desired.ownerOf(key)?.split("/") ?? [];
    if (namespace === undefined || name === undefined || seen.has(key)) continue;
    const { protocol, address, port } = virtual;
    const labels = labelText({
      service_namespace: namespace,
      service_name: name,
      protocol,
      address,
      port: String(port),
    });
    for (const [index, [field, series]] of SERIES.entries()) {
      texts[index] = `${texts[index] ?? ""}${series}${labels} ${String(counters[field])}\n`;
    }
    if (seen.add(key).size % SERVERS_PER_TURN === 0) await clock.yieldToEventLoop();
  }
  return texts.join("");
}
