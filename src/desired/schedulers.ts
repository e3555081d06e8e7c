// What the kernel's schedulers cannot do. The hashing ones have a table of fixed size, in which a draining server counts.
import { Annotation } from "../model/objects.js";
import type { Scheduling } from "./annotations.js";
import type { Candidate } from "./endpoints.js";
import type { NodeFacts } from "./node.js";
import type { ServiceWarning } from "./warnings.js";

/** As Linux is built by default. Past its size `sh` leaves real servers out, and `mh` stops updating its table. */
const TABLES = new Map([
  ["sh", { slots: 256, standIns: ["mh", "wrr", "rr"] }],
  ["mh", { slots: 4093, standIns: ["wrr", "rr"] }],
]);

/** The scheduling that was asked for, or the nearest to it that has room for this many real servers. */
export function withRoomFor(servers: number, asked: Scheduling, node: NodeFacts): Scheduling {
  const hasRoom = (name: string): boolean => servers <= (TABLES.get(name)?.slots ?? Infinity);
  if (hasRoom(asked.scheduler) || node.settings.semantics === "compatible") return asked;
  const standIns = TABLES.get(asked.scheduler)?.standIns;
  const scheduler = standIns?.find((name) => hasRoom(name) && !node.missingSchedulers.includes(name));
  return scheduler === undefined ? asked : { scheduler, flags: TABLES.has(scheduler) ? asked.flags : 0 };
}

/** A real server takes a slot for each unit of weight. They are given half of the table, and draining ones the rest. */
export function scaledToFit(reals: readonly Candidate[], { scheduler }: Scheduling): readonly Candidate[] {
  const room = (TABLES.get(scheduler)?.slots ?? Infinity) / 2;
  const total = room === Infinity ? 0 : totalWeight(reals);
  if (total <= Math.max(room, reals.length)) return reals;
  const divisor = Math.max(
    total / room,
    reals.reduce((common, { weight }) => greatestCommonDivisor(common, weight), 0),
  );
  return reals.map((real) => ({ ...real, weight: real.weight && Math.max(1, Math.floor(real.weight / divisor)) }));
}

/** What the owner of a virtual server with these real servers should know of its scheduler's table. */
export function tableWarnings(reals: readonly Candidate[], asked: Scheduling, node: NodeFacts): ServiceWarning[] {
  const { scheduler } = asked;
  const slots = TABLES.get(scheduler)?.slots;
  if (slots === undefined) return [];
  const warnings: ServiceWarning[] = [];
  const used = withRoomFor(reals.length, asked, node);
  const scaled = scaledToFit(reals, used);
  const growth = totalWeight(reals) / totalWeight(scaled);
  if (scaled !== reals && scaled.some(({ weight }, at) => weight * growth > 2 * (reals[at]?.weight ?? 0))) {
    const message = `the weights are too far apart for the table of ${used.scheduler}, so the lightest endpoints get over twice their share; set ${Annotation.scheduler} to wrr`;
    warnings.push({ reason: "SchedulerTooSmall", message });
  }
  // A rolling update can hold an old real server for each new one.
  if (reals.length * 2 > slots) {
    const isOver = reals.length > slots;
    const standIn = withRoomFor(isOver ? reals.length : slots + 1, asked, node).scheduler;
    const effect =
      standIn === scheduler ? "some get no traffic, or clients are refused" : `${standIn} stands in for it`;
    const when = isOver ? "has more" : "has over half as many; while it has more, draining ones included";
    const message = `the scheduler ${scheduler} has room for ${slots} endpoints, and the Service ${when}: ${effect}`;
    warnings.push({ reason: "SchedulerTooSmall", message });
  }
  return warnings;
}

/** Why a scheduler that an owner has named cannot spread a Service's traffic, if it cannot. */
export function flawOf(scheduler: string, hasWeights: boolean): string | undefined {
  const byDestination = "chooses by destination address, which is the same for all clients, so one endpoint gets";
  if (scheduler === "dh") return `${byDestination} everything; sh and mh choose by client`;
  if (scheduler === "lblc" || scheduler === "lblcr") return `${byDestination} all that its weight allows`;
  if (scheduler !== "ovf" || hasWeights) return undefined;
  return `takes a weight as a limit on connections, and without ${Annotation.weight} refuses all but two for each endpoint`;
}

function totalWeight(reals: readonly Candidate[]): number {
  return reals.reduce((sum, { weight }) => sum + weight, 0);
}

function greatestCommonDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestCommonDivisor(b, a % b);
}
