// Plans one virtual server and its real servers.
import { isServing } from "../desired/endpoints.js";
import type { FrontEnd } from "../desired/front-end.js";
import { openConnections, type Protocol, type RealKey, type VirtualKey, type VirtualServer } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import type { ObservedReal, ObservedVirtual } from "./observed.js";
import type { Operation } from "./operation.js";

/** Whether a drain has outlasted `--drain-timeout`. The clock is the caller's. */
export type Overdue = (virtual: VirtualKey, real: RealKey) => boolean;

/** What the slices still say of a real server that should get no new connections. */
export type Standing = "serving" | "listed" | "gone";

export interface Departing {
  readonly key: RealKey;
  readonly real: ObservedReal;
  readonly standing: Standing;
}

export function sameSettings(a: VirtualServer, b: VirtualServer): boolean {
  return a.scheduler === b.scheduler && a.flags === b.flags && a.persistenceSeconds === b.persistenceSeconds;
}

export function planFrontEnd(
  frontEnd: FrontEnd,
  held: ObservedVirtual | undefined,
  overdue: Overdue,
  operations: Operation[],
): void {
  const { key, service, virtual } = frontEnd;
  const step = "serve";
  if (held === undefined) operations.push({ kind: "add-virtual", step, service, key, virtual });
  else if (!sameSettings(held.virtual, virtual)) {
    operations.push({ kind: "update-virtual", step, service, key, virtual, from: held.virtual });
  }

  for (const real of frontEnd.reals) {
    const from = held?.reals.get(real.key);
    if (from === undefined) operations.push({ kind: "add-real", step, service, key, virtual, real });
    else if (from.weight !== real.weight || (from.forwarding ?? "nat") !== "nat") {
      // In place: deleting and adding it again would end its connections.
      operations.push({
        kind: "update-real",
        step: real.weight === 0 ? "retire" : step,
        service,
        key,
        virtual,
        real,
        from,
      });
    }
  }

  for (const departing of held ? departingReals(frontEnd, held) : []) {
    const { real: from } = departing;
    const fate = retirement(virtual.protocol, departing, overdue(key, departing.key));
    const real = { key: departing.key, address: from.address, port: from.port, weight: 0 };
    const common = { step: "retire", service, key, virtual, real, from } as const;
    if (fate === "drain") operations.push({ kind: "update-real", ...common });
    else if (fate !== "wait") {
      operations.push({
        kind: "delete-real",
        ...common,
        ifIdle: fate === "remove-if-idle",
        connections: openConnections(from),
      });
    }
  }
}

export function planWithdrawal(key: VirtualKey, held: ObservedVirtual, service: ServiceKey | undefined): Operation {
  let connections: number | undefined = 0;
  for (const real of held.reals.values()) {
    const open = openConnections(real);
    connections = connections === undefined || open === undefined ? undefined : connections + open;
  }
  const reals = [...held.reals.keys()].sort();
  return { kind: "delete-virtual", step: "withdraw", service, key, virtual: held.virtual, reals, connections };
}

/** The real servers that the kernel holds and the front end no longer selects. */
export function departingReals(frontEnd: FrontEnd, held: ObservedVirtual): Departing[] {
  let kept = 0;
  for (const { key } of frontEnd.reals) if (held.reals.has(key)) kept++;
  if (kept === held.reals.size) return [];

  const standings = new Map<RealKey, Standing | "selected">();
  for (const candidate of frontEnd.candidates)
    standings.set(candidate.key, isServing(candidate) ? "serving" : "listed");
  for (const { key } of frontEnd.reals) standings.set(key, "selected");
  const departing: Departing[] = [];
  for (const [key, real] of held.reals) {
    const standing = standings.get(key) ?? "gone";
    if (standing !== "selected") departing.push({ key, real, standing });
  }
  return departing.sort((a, b) => (a.key < b.key ? -1 : 1));
}

function retirement(
  protocol: Protocol,
  { real, standing }: Departing,
  overdue: boolean,
): "remove" | "remove-if-idle" | "drain" | "wait" {
  // These flows end only by timeout, so a chatty client would stay pinned to a dead pod.
  if (protocol !== "TCP" && standing !== "serving") return "remove";
  if (standing === "gone" && overdue) return "remove";
  const open = openConnections(real);
  if (real.weight === 0) return open === 0 ? "remove" : "wait";
  // A count of zero proves nothing while new connections can still arrive.
  return open === undefined || open === 0 ? "remove-if-idle" : "drain";
}
