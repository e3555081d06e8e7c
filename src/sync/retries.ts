// Work that the kernel refused. There is one backoff for each Service, and one for all that has none.
import { Scope, type Entry } from "../desired/scope.js";
import type { ServiceKey } from "../model/objects.js";
import type { Cancel, Clock } from "../support/clock.js";

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 60_000;

export function retryDelay(attempts: number): number {
  return Math.min(FIRST_RETRY_MS * 2 ** (attempts - 1), LONGEST_RETRY_MS);
}

interface Retry {
  readonly since: number;
  attempts: number;
  /** No one Service is to blame. */
  systemic: boolean;
  /** Absent once the backoff has ended. */
  pending: { readonly scope: Scope; readonly cancel: Cancel } | undefined;
}

export class Retries {
  private readonly retries = new Map<ServiceKey | undefined, Retry>();

  /** `requeue` hands work back for a pass. */
  constructor(
    private readonly clock: Clock,
    private readonly requeue: (scope: Scope) => void,
  ) {}

  get failing(): ReadonlyMap<ServiceKey | undefined, unknown> {
    return this.retries;
  }

  /** Since when something has failed that no one Service is to blame for. */
  get troubledSince(): number | undefined {
    let since: number | undefined;
    for (const retry of this.retries.values()) if (retry.systemic) since = Math.min(since ?? Infinity, retry.since);
    return since;
  }

  /** True if it is the Service's first failure in this attempt. */
  fail(entry: Entry, service: ServiceKey | undefined, systemic: boolean): boolean {
    const retry = this.retries.get(service) ?? { since: this.clock.now(), attempts: 0, systemic, pending: undefined };
    this.retries.set(service, retry);
    const first = retry.pending === undefined;
    retry.systemic = systemic || (!first && retry.systemic);
    retry.pending ??= {
      scope: new Scope(),
      cancel: this.clock.after(retryDelay(++retry.attempts), () => this.retryNow(service)),
    };
    retry.pending.scope.add(entry, service);
    return first;
  }

  /** A Service that has changed need not sit out its backoff. */
  retryNow(service: ServiceKey | undefined): void {
    const retry = this.retries.get(service);
    if (retry?.pending === undefined) return;
    retry.pending.cancel();
    this.requeue(retry.pending.scope);
    retry.pending = undefined;
  }

  /** Call as a pass begins, and its result as it ends: that forgets the failures which were retried and did not return. */
  beginPass(): (isQueued: (service: ServiceKey | undefined) => boolean) => void {
    const due = [...this.retries]
      .filter(([, { pending }]) => !pending)
      .map(([service, { attempts }]) => ({ service, attempts }));
    return (isQueued) => {
      for (const { service, attempts } of due) {
        if (this.retries.get(service)?.attempts === attempts && !isQueued(service)) this.retries.delete(service);
      }
    };
  }

  stop(): void {
    for (const { pending } of this.retries.values()) pending?.cancel();
  }
}
