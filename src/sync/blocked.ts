// Work that waits for a condition, filed under it. This is the one place where such work is woken.
import type { Entry, Scope } from "../desired/scope.js";
import type { ServiceKey } from "../model/objects.js";
import type { Condition, Prerequisites, Reason, Unmet } from "../plan/prerequisites.js";

export interface Waiter {
  readonly entry: Entry;
  readonly service: ServiceKey | undefined;
  /** Asks the gate again. */
  readonly test: (state: Prerequisites) => Unmet;
}

interface Queue {
  readonly condition: Condition;
  readonly since: number;
  waiters: Waiter[];
  reported: boolean;
}

/** A condition that has been unmet for a while, and the Services that wait for it. */
export interface Wait extends Condition {
  readonly services: readonly ServiceKey[];
}

/** Nearly every new rule is waited for, and for much less than this. */
const REPORTED_AFTER_MS = 2000;

const keyOf = ({ reason, subject }: Condition): string => `${reason} ${subject}`;

export class Blocked {
  private readonly queues = new Map<string, Queue>();

  get conditions(): number {
    return this.queues.size;
  }

  add(condition: Condition, waiter: Waiter, now: number): void {
    const queue = this.queues.get(keyOf(condition)) ?? { condition, since: now, waiters: [], reported: false };
    this.queues.set(keyOf(condition), queue);
    queue.waiters.push(waiter);
  }

  /** These entries are about to be planned afresh. */
  remove(scope: Scope): void {
    for (const queue of this.queues.values()) queue.waiters = queue.waiters.filter(({ entry }) => !scope.has(entry));
  }

  /** Tests each condition once. Where it now holds, its waiters go to `scope`. */
  wake(state: Prerequisites, scope: Scope): void {
    for (const [key, { waiters }] of this.queues) {
      const unmet = waiters[0]?.test(state);
      if (unmet && keyOf(unmet) === key) continue;
      for (const { entry, service } of waiters) scope.add(entry, service);
      this.queues.delete(key);
    }
  }

  servicesByReason(): Map<Reason, Set<ServiceKey>> {
    const byReason = new Map<Reason, Set<ServiceKey>>();
    for (const { condition, waiters } of this.queues.values()) {
      const services = byReason.get(condition.reason) ?? new Set();
      byReason.set(condition.reason, services);
      for (const { service } of waiters) if (service !== undefined) services.add(service);
    }
    return byReason;
  }

  /** Each wait comes once, when it has lasted. */
  newlyLasting(now: number): Wait[] {
    const lasting = [...this.queues.values()].filter(
      ({ since, reported }) => !reported && now - since >= REPORTED_AFTER_MS,
    );
    for (const queue of lasting) queue.reported = true;
    return lasting.map(({ condition, waiters }) => ({
      ...condition,
      services: [...new Set(waiters.flatMap(({ service }) => service ?? []))],
    }));
  }
}
