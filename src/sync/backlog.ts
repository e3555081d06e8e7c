// What is still to be planned. A pass takes a bounded share of it, and fresh changes go before old bulk.
import { Scope } from "../desired/scope.js";
import type { VirtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";

export class Backlog {
  /** Changes to Services since the last pass. */
  readonly fresh = new Scope();
  /** All else: a start, repairs, retries, and what a pass had no room for. It waits until `current` is used up. */
  bulk = new Scope();
  private current = new Scope();
  private currentServices = new Set<ServiceKey | undefined>();

  constructor(
    private readonly limit: number,
    private readonly costOf: (key: VirtualKey) => number,
  ) {}

  get isEmpty(): boolean {
    return this.fresh.isEmpty && this.bulk.isEmpty && this.current.isEmpty;
  }

  /** More passes follow at once, so a pass can leave to the last of them what would cost as much as all the bulk. */
  get isInBulk(): boolean {
    return !this.current.isEmpty;
  }

  /** Up to the limit of fresh changes, and as much again of bulk, so that neither starves. */
  take(): Scope {
    const scope = new Scope();
    this.fresh.moveTo(scope, this.limit, this.costOf);
    this.fresh.moveTo(this.bulk);
    if (this.current.isEmpty && !this.bulk.isEmpty) {
      [this.current, this.bulk] = [this.bulk, this.current];
      this.currentServices = this.current.services();
    }
    this.current.moveTo(scope, this.limit, this.costOf);
    return scope;
  }

  /** A test for the Services that may have work here. It is good until the backlog changes. */
  holding(): (service: ServiceKey | undefined) => boolean {
    const waiting = [
      this.fresh.services(),
      this.bulk.services(),
      ...(this.current.isEmpty ? [] : [this.currentServices]),
    ];
    return (service) => waiting.some((services) => services.has(service));
  }
}
