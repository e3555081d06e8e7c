// Plans one virtual server and its real servers.
import { keepsFlows } from "../desired/endpoints.js";
import type { FrontEnd } from "../desired/front-end.js";
import type { NodeFacts } from "../desired/node.js";
import { withRoomFor } from "../desired/schedulers.js";
import {
  openConnections,
  realKey,
  type Protocol,
  type RealServer,
  type VirtualKey,
  type VirtualServer,
} from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import { findSorted } from "../model/sorted.js";
import { forwardsAlike, type ObservedReal } from "./observed-reals.js";
import type { ObservedState, ObservedVirtual } from "./observed.js";
import type { Operation } from "./operation.js";

/** Whether the drain of a real server, or of a front end's address, should end now. The clock is the caller's. */
export type Overdue = (virtual: VirtualKey, realOrAddress: string) => boolean;

export const NEVER: Overdue = () => false;

const facility = "ipvs";

/** What the slices still say of a real server that should get no new connections. */
export type EndpointState = "serving" | "listed" | "gone" | "dead";

export interface Departing {
  readonly real: ObservedReal;
  readonly state: EndpointState;
}

export function sameSettings(a: VirtualServer, b: VirtualServer): boolean {
  return a.scheduler === b.scheduler && a.flags === b.flags && a.persistenceSeconds === b.persistenceSeconds;
}

export function agrees(held: ObservedVirtual, virtual: VirtualServer, reals: readonly RealServer[]): boolean {
  return (
    sameSettings(held.virtual, virtual) &&
    held.reals.size === reals.length &&
    reals.every((real) => {
      const believed = held.reals.get(realKey(real));
      return believed?.weight === real.weight && forwardsAlike(believed, real);
    })
  );
}

/** Its operations come in the order of their need, so that a pass can take the first few. It stops after `most`. */
export function planFrontEnd(
  frontEnd: FrontEnd,
  held: ObservedVirtual | undefined,
  node: NodeFacts,
  overdue: Overdue,
  operations: Operation[],
  most: number,
): void {
  const { key, service } = frontEnd;
  const end = operations.length + most;
  const virtual = settingsFor(frontEnd, held, node);
  const step = "add-servers";
  if (held === undefined) operations.push({ facility, kind: "add-virtual", step, service, key, virtual });
  else if (!sameSettings(held.virtual, virtual)) {
    operations.push({ facility, kind: "update-virtual", step, service, key, virtual, from: held.virtual });
  }

  const drained: Operation[] = [];
  for (const real of held?.reals.compare(frontEnd.reals).unmet ?? frontEnd.reals) {
    if (operations.length >= end) return;
    const from = held?.reals.get(real.key);
    if (from === undefined) operations.push({ facility, kind: "add-real", step, service, key, virtual, real });
    else {
      // In place: deleting and adding it again would end its connections.
      const stated = { ...real, forwarding: real.forwarding ?? "nat" };
      const update = { facility, kind: "update-real", service, key, virtual, real: stated, from } as const;
      if (real.weight > 0) operations.push({ ...update, step });
      else drained.push({ ...update, step: "drain-reals" });
    }
  }
  for (const operation of drained) operations.push(operation);

  for (const each of held ? departingReals(frontEnd, held).sort(trafficFirst) : []) {
    if (operations.length >= end) return;
    const { real: from } = each;
    const action = departureOf(virtual.protocol, each, overdue(key, from.key));
    const real = {
      key: from.key,
      address: from.address,
      port: from.port,
      weight: 0,
      forwarding: from.forwarding ?? "nat",
    };
    const common = { facility, step: "drain-reals", service, key, virtual, real, from } as const;
    if (action === "drain") operations.push({ kind: "update-real", ...common });
    else if (action !== "wait") {
      operations.push({
        kind: "delete-real",
        ...common,
        ifIdle: action === "remove-if-idle",
        connections: openConnections(from),
      });
    }
  }
}

/** The virtual server that is wanted, or the same with a stand-in for a scheduler that its old real servers would break. */
export function settingsFor(frontEnd: FrontEnd, held: ObservedVirtual | undefined, node: NodeFacts): VirtualServer {
  const { virtual, reals } = frontEnd;
  if (!["dh", "sh", "mh"].includes(virtual.scheduler) || node.settings.semantics === "compatible") return virtual;
  const departing = held?.reals.compare(reals).surplus.length ?? 0;
  if (virtual.scheduler !== "dh") return { ...virtual, ...withRoomFor(reals.length + departing, virtual, node) };
  // `dh` refuses every client while the real server that it hashes to has weight 0.
  return departing > 0 || reals.some(({ weight }) => weight === 0) ? { ...virtual, scheduler: "rr" } : virtual;
}

export function planRemoval(
  held: ObservedVirtual,
  service: ServiceKey | undefined,
  observed: ObservedState,
): Operation {
  const { key, virtual } = held;
  const counts = held.reals.all.map(openConnections);
  const open = counts.includes(undefined) ? undefined : counts.reduce<number>((sum, count = 0) => sum + count, 0);
  const reals = held.reals.all.map((real) => real.key);
  // Only the first packet of a translated connection needs the virtual server, so deleting a spare port cuts none.
  const [step, connections] = observed.isSparePort(virtual)
    ? (["delete-addresses", 0] as const)
    : (["delete-virtuals", open] as const);
  return { facility, kind: "delete-virtual", step, service, key, virtual, reals, connections };
}

/** The real servers that the kernel holds and the front end no longer selects. */
export function departingReals(frontEnd: FrontEnd, held: ObservedVirtual): Departing[] {
  return held.reals.compare(frontEnd.reals).surplus.map((real) => ({ real, state: stateOf(real, frontEnd) }));
}

function stateOf({ key, forwarding }: ObservedReal, { candidates, nodes = [], reach }: FrontEnd): EndpointState {
  const candidate = (forwarding === "tunnel" && findSorted(nodes, key)) || findSorted(candidates, key);
  if (candidate === undefined) return "gone";
  return candidate.dead ? "dead" : keepsFlows(candidate, reach) ? "serving" : "listed";
}

function trafficFirst(a: Departing, b: Departing): number {
  return Number(b.real.weight > 0) - Number(a.real.weight > 0);
}

function departureOf(
  protocol: Protocol,
  { real, state }: Departing,
  overdue: boolean,
): "remove" | "remove-if-idle" | "drain" | "wait" {
  // These flows end only by timeout, so a chatty client would stay pinned to a dead pod.
  if (protocol !== "TCP" && state !== "serving") return "remove";
  // At weight 0 its connections would hang. Without a real server, each is reset at its next packet.
  if (state === "dead" || (state === "gone" && overdue)) return "remove";
  const open = openConnections(real);
  if (real.weight === 0) return open === 0 ? "remove" : "wait";
  // A count of zero proves nothing while new connections can still arrive.
  return open === undefined || open === 0 ? "remove-if-idle" : "drain";
}
