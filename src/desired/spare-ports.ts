// Ports of a cluster IP that its Service does not use. DNAT leads there when the Service's own port has the wrong endpoints.
import type { ServicePort, TrafficPolicy } from "../model/objects.js";

const PORTS = 65536;
/** Far from the usual ports, so that adding one to a Service moves no spare port. */
const OFFSETS = { Local: 32768, Cluster: 49152 } as const;

type SparePorts = Readonly<Record<TrafficPolicy, number>>;

const assigned = new WeakMap<readonly ServicePort[], ReadonlyMap<ServicePort, SparePorts>>();

/** It follows from the list of ports alone. There is none for a Service that has over a third of all ports. */
export function sparePort(ports: readonly ServicePort[], port: ServicePort, policy: TrafficPolicy): number | undefined {
  const known = assigned.get(ports) ?? assign(ports);
  assigned.set(ports, known);
  return known.get(port)?.[policy];
}

function assign(ports: readonly ServicePort[]): Map<ServicePort, SparePorts> {
  const taken = new Set([0, ...ports.map(({ port }) => port)]);
  const spares = new Map<number, SparePorts>();
  if (3 * taken.size > PORTS) return new Map();
  const last = { Local: 0, Cluster: 0 };
  const take = (port: number, policy: TrafficPolicy): number => {
    let next = Math.max(port + OFFSETS[policy], last[policy]);
    while (taken.has(next % PORTS)) next++;
    taken.add((last[policy] = next) % PORTS);
    return next % PORTS;
  };
  const pairs = ports
    .toSorted((a, b) => a.port - b.port)
    .map((each): [ServicePort, SparePorts] => {
      const both = spares.get(each.port) ?? { Local: take(each.port, "Local"), Cluster: take(each.port, "Cluster") };
      spares.set(each.port, both);
      return [each, both];
    });
  return new Map(pairs);
}
