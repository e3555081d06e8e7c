// The IPVS table, with whose each entry is.
import type { FrontEnd, FrontEndKind } from "../../desired/front-end.js";
import type { Forwarding, RealId, VirtualId, VirtualServer } from "../../model/ipvs.js";
import { realKey, virtualKey } from "../../model/ipvs.js";
import type { ServiceKey } from "../../model/objects.js";
import { findSorted } from "../../model/sorted.js";
import { count, flagNames } from "../../print/changes.js";
import type { ObservedReal } from "../../plan/observed-reals.js";
import type { ObservedVirtual } from "../../plan/observed.js";
import type { Preview } from "../../preview/preview.js";
import { columns, sortedBy } from "./output.js";

export interface SchedulingReport {
  readonly scheduler: string;
  readonly flags: readonly string[];
  readonly persistenceSeconds: number;
}

export interface VirtualReport extends VirtualId, SchedulingReport {
  /** A leftover is ours, and wanted by no Service. Without the cluster's objects, one cannot be told from the rest. */
  readonly owner: "service" | "leftover" | "foreign" | "unknown";
  readonly service: ServiceKey | null;
  readonly portName: string | null;
  readonly kind: FrontEndKind | null;
  readonly reals: readonly RealReport[];
}

export interface RealReport extends RealId {
  readonly weight: number;
  readonly forwarding: Forwarding;
  readonly activeConnections: number | null;
  readonly inactiveConnections: number | null;
  readonly draining: boolean;
}

export function serverReports({ desired, observed, operations }: Preview, knowsCluster: boolean): VirtualReport[] {
  const leftovers = new Set(operations.flatMap((each) => (each.kind === "delete-virtual" ? [each.key] : [])));
  return sortedBy(observed.virtuals, ([key]) => key).map(([key, held]) => {
    const frontEnd = desired.frontEnd(key);
    const unwanted = leftovers.has(key) ? "leftover" : observed.unclaimed.ownerOfVirtual(key) ? "unknown" : "foreign";
    return {
      ...virtualFields(held.virtual),
      owner: !knowsCluster ? "unknown" : frontEnd ? "service" : unwanted,
      service: frontEnd?.service ?? null,
      portName: frontEnd?.port.name ?? null,
      kind: frontEnd?.kind ?? null,
      reals: realReports(held, frontEnd),
    };
  });
}

export function virtualFields(virtual: VirtualServer): VirtualId & SchedulingReport {
  const { protocol, address, port, scheduler, flags, persistenceSeconds } = virtual;
  return { protocol, address, port, scheduler, flags: flagNames(flags), persistenceSeconds };
}

export function realReports(held: ObservedVirtual | undefined, frontEnd: FrontEnd | undefined): RealReport[] {
  return sortedBy(held?.reals.all ?? [], realKey).map((real) => realReport(real, frontEnd));
}

function realReport(real: ObservedReal, frontEnd: FrontEnd | undefined): RealReport {
  const { address, port, weight, forwarding = "nat", activeConnections = null, inactiveConnections = null } = real;
  // An endpoint that is wanted at weight 0, by its slice's annotation, is not on its way out.
  const draining = weight === 0 && findSorted(frontEnd?.reals ?? [], real.key)?.weight !== 0;
  return { address, port, weight, forwarding, activeConnections, inactiveConnections, draining };
}

export function formatScheduling({ scheduler, flags, persistenceSeconds }: SchedulingReport): string {
  return [scheduler, ...flags, ...(persistenceSeconds > 0 ? [`affinity ${persistenceSeconds}s`] : [])].join(" ");
}

export function formatServers(virtuals: readonly VirtualReport[]): string {
  if (virtuals.length === 0) return "No virtual servers.";
  const rows = virtuals.flatMap((virtual) => [
    [virtualKey(virtual), formatScheduling(virtual), "", "", "", ownerText(virtual)],
    ...virtual.reals.map((real) => [
      `  -> ${realKey(real)}`,
      real.forwarding === "nat" ? "" : `by ${real.forwarding}`,
      ...[real.weight, real.activeConnections, real.inactiveConnections].map((value) => String(value ?? "?")),
      real.draining ? "draining" : "",
    ]),
  ]);
  const reals = virtuals.flatMap((virtual) => virtual.reals);
  const drains = reals.filter((real) => real.draining).length;
  return [
    ...columns([["SERVER", "SCHEDULER", "WEIGHT", "ACTIVE", "INACTIVE", "SERVICE"], ...rows]),
    "",
    `${count(virtuals.length, "virtual server")}, ${count(reals.length, "real server")}, ${drains} draining.`,
  ].join("\n");
}

function ownerText({ owner, service, portName, kind }: VirtualReport): string {
  if (service === null) return `(${owner})`;
  return `${service}${portName ? `:${portName}` : ""} ${kind ?? ""}`;
}
