// What is still to be planned. A pass takes a bounded share of it: fresh changes, then bulk, and deletions last.
import { Scope, type Entry } from "../desired/scope.js";
import type { VirtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";

export interface Share {
  readonly scope: Scope;
  /** How pressed the pass is, which decides how many real servers it deletes. */
  readonly load: "light" | "behind" | "draining";
}

const SHORT_PASS = 1 / 5;
/** Bulk that never ends must not keep drained servers for ever. */
const MOST_PASSES_WITHOUT_DRAINS = 200;

export class Backlog {
  /** Changes to Services since the last pass, and work whose wait has ended. */
  readonly fresh = new Scope();
  /** A start, repairs, and what a pass had no room for. It waits until `current` is used up. */
  bulk = new Scope();
  /** Virtual servers whose real servers at weight 0 may be ready to go. Each deletion slows the kernel's later additions. */
  readonly drains = new Scope();
  /** Virtual servers that no pass may take until a read of them has ended. */
  readonly unread = new Scope();
  private current = new Scope();
  private currentServices = new Set<ServiceKey | undefined>();
  /** The fresh virtual servers of this pass. Absent if it has no fresh work, or that is a mass change itself. */
  private urgent: ReadonlySet<VirtualKey> | undefined;
  private hasOverflowed = false;
  private passesWithoutDrains = 0;

  constructor(
    private readonly limit: number,
    private readonly costOf: (key: VirtualKey) => number,
  ) {}

  get isEmpty(): boolean {
    return this.fresh.isEmpty && this.bulk.isEmpty && this.current.isEmpty && this.drains.isEmpty;
  }

  /** More passes follow at once, so a pass can leave to the last of them what would cost as much as all the bulk. */
  get isInBulk(): boolean {
    return !this.current.isEmpty;
  }

  /** A change is waiting for a later step of this pass, or for the next pass. */
  get isPressed(): boolean {
    return this.urgent !== undefined || !this.fresh.isEmpty;
  }

  isUrgent(key: VirtualKey): boolean {
    return this.urgent?.has(key) === true;
  }

  /** As much of bulk as of fresh changes, so that neither starves. While changes come, passes are short. */
  take(): Share {
    const { fresh, drains, costOf } = this;
    const limit = fresh.virtuals.size > 0 ? this.limit * SHORT_PASS : this.limit;
    const scope = new Scope();
    const fits = inTurns(fresh, costOf).moveTo(scope, limit, costOf) > 0;
    this.urgent = fits && !scope.isEmpty ? new Set(scope.virtuals.keys()) : undefined;
    fresh.moveTo(this.bulk);
    if (this.current.isEmpty && !this.bulk.isEmpty) {
      [this.current, this.bulk] = [inTurns(this.bulk, costOf), this.current];
      this.currentServices = this.current.services();
    }
    this.current.moveTo(scope, limit, costOf);
    if (this.current.isEmpty) this.currentServices.clear();

    const isBehind = this.hasOverflowed || !this.current.isEmpty || !this.bulk.isEmpty;
    this.hasOverflowed = false;
    if (drains.isEmpty || (isBehind && ++this.passesWithoutDrains < MOST_PASSES_WITHOUT_DRAINS))
      return { scope, load: isBehind ? "behind" : "light" };
    this.passesWithoutDrains = 0;
    drains.moveTo(scope, limit, costOf);
    return { scope, load: "draining" };
  }

  /** A pass had no room or no time for all of this entry's writes. */
  postpone(entry: Entry, service: ServiceKey | undefined): void {
    this.hasOverflowed = true;
    (entry.kind === "virtual" && this.isUrgent(entry.key) ? this.fresh : this.bulk).add(entry, service);
  }

  /** A test for the Services that may have work here, drains apart. It is good until the backlog changes. */
  holding(): (service: ServiceKey | undefined) => boolean {
    const waiting = [this.currentServices, ...[this.fresh, this.bulk, this.unread].map((scope) => scope.services())];
    return (service) => waiting.some((services) => services.has(service));
  }
}

/** Orders the virtual servers so that namespaces take turns, each with its smallest changes first. */
function inTurns(scope: Scope, costOf: (key: VirtualKey) => number): Scope {
  const { virtuals } = scope;
  if (virtuals.size < 2) return scope;
  const entries = Array.from(virtuals, ([key, service]) => ({ key, service, turn: costOf(key) }));
  const spent = new Map<string | undefined, number>();
  for (const entry of entries.sort((a, b) => a.turn - b.turn)) {
    const namespace = entry.service?.slice(0, entry.service.indexOf("/"));
    spent.set(namespace, (entry.turn += spent.get(namespace) ?? 0));
  }
  virtuals.clear();
  for (const { key, service } of entries.sort((a, b) => a.turn - b.turn)) virtuals.set(key, service);
  return scope;
}
