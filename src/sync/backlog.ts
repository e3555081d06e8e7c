// Work that a pass could not finish: what failed, and what waits on something else.
import { Scope } from "../desired/scope.js";
import { KNOWN_SETS, parsePortMember } from "../desired/sets.js";
import type { KernelError, KernelErrorCode } from "../kernel/errors.js";
import { virtualKey, type VirtualId, type VirtualKey } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import type { Operation, Step } from "../plan/operation.js";
import type { Cancel, Clock } from "../support/clock.js";

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 60_000;
const REMOVING: ReadonlySet<Step> = new Set(["retire", "withdraw", "conceal", "forget"]);
/** These say that the kernel is not listening, rather than that one object is at fault. */
const SYSTEMIC: ReadonlySet<KernelErrorCode> = new Set(["timeout", "interrupted"]);

export function retryDelay(attempts: number): number {
  return Math.min(FIRST_RETRY_MS * 2 ** (attempts - 1), LONGEST_RETRY_MS);
}

interface Retry {
  scope: Scope;
  attempts: number;
  readonly since: number;
  systemic: boolean;
  removes: boolean;
  /** Absent while its scope is with a pass. */
  cancel: Cancel | undefined;
}

export class Backlog {
  /** Virtual servers that do not match what is desired, and will not in this pass. */
  readonly unsettled = new Map<VirtualKey, VirtualId>();
  /** Those of them whose state is unknown. */
  readonly unread = new Set<VirtualKey>();
  private parked = new Scope();
  private parkedRemovals = false;
  private pass: "none" | "running" | "releases" = "none";
  /** One backoff per Service, and one for all that has none. */
  private readonly retries = new Map<ServiceKey | undefined, Retry>();
  private readonly offered = new Set<Retry>();
  /** The servers that were unsettled when this pass took them up. */
  private readonly retaken: VirtualKey[] = [];

  /** `requeue` hands work back for the next pass. */
  constructor(
    private readonly clock: Clock,
    private readonly requeue: (scope: Scope) => void,
  ) {}

  get failing(): number {
    return this.retries.size;
  }

  /** Since when something has failed that no one Service is to blame for. */
  get troubledSince(): number | undefined {
    let since: number | undefined;
    for (const retry of this.retries.values()) if (retry.systemic) since = Math.min(since ?? Infinity, retry.since);
    return since;
  }

  get hasPendingRemovals(): boolean {
    return this.parkedRemovals || [...this.retries.values()].some(({ removes, cancel }) => removes && cancel);
  }

  servicesBehind(): Set<ServiceKey | undefined> {
    const { virtuals, addresses, members } = this.parked;
    const parked = [virtuals, addresses, ...members.values()].flatMap((marked) => [...marked.values()]);
    return new Set([...parked, ...this.retries.keys()]);
  }

  /** It is tried again as soon as anything else has moved. */
  park(operation: Operation): void {
    this.mark(this.parked, operation);
    this.parkedRemovals ||= REMOVING.has(operation.step);
  }

  parkVirtual(key: VirtualKey, id: VirtualId, service: ServiceKey | undefined): void {
    this.parked.addVirtual(key, service);
    this.unsettled.set(key, id);
  }

  /** During a pass it waits for the end, since what is parked later may depend on what is parked now. */
  release(): void {
    if (this.pass !== "none") {
      this.pass = "releases";
      return;
    }
    if (this.parked.isEmpty) return;
    const scope = this.parked;
    this.parked = new Scope();
    this.requeue(scope);
  }

  /** True if it is the Service's first failure in this attempt. */
  fail(operation: Operation, error: KernelError): boolean {
    const shared =
      operation.kind === "create-device" ||
      (operation.kind === "create-set" && KNOWN_SETS.get(operation.spec.name)?.own === false);
    const { retry, first } = this.retryFor(operation.service, shared || SYSTEMIC.has(error.code));
    this.mark(retry.scope, operation);
    retry.removes ||= REMOVING.has(operation.step);
    return first;
  }

  failToRead(key: VirtualKey, id: VirtualId, service: ServiceKey | undefined, error: KernelError): void {
    const { retry } = this.retryFor(service, SYSTEMIC.has(error.code));
    retry.scope.addVirtual(key, service);
    retry.removes = true;
    this.unsettled.set(key, id);
    this.unread.add(key);
  }

  /** A Service that has changed need not sit out its backoff. */
  retryNow(service: ServiceKey | undefined): void {
    const retry = this.retries.get(service);
    if (retry?.cancel === undefined) return;
    retry.cancel();
    retry.cancel = undefined;
    this.requeue(retry.scope);
    retry.scope = new Scope();
  }

  /** All that was requeued is now in `scope`. */
  beginPass(scope: Scope): void {
    this.pass = "running";
    for (const key of this.unsettled.size > 0 ? scope.virtuals.keys() : []) {
      if (this.unsettled.delete(key)) this.retaken.push(key);
      this.unread.delete(key);
    }
    if (this.parked.isEmpty) this.parkedRemovals = false;
    for (const retry of this.retries.values()) if (retry.cancel === undefined) this.offered.add(retry);
  }

  /** Forgets the failures that were retried and did not come back. If anything has moved, parked work is tried again. */
  endPass(): void {
    const settled = this.retaken.splice(0).some((key) => !this.unsettled.has(key));
    const releases = this.pass === "releases" || settled || this.offered.size > 0;
    this.pass = "none";
    for (const [service, retry] of this.offered.size > 0 ? this.retries : [])
      if (this.offered.has(retry)) this.retries.delete(service);
    this.offered.clear();
    if (releases) this.release();
  }

  stop(): void {
    for (const { cancel } of this.retries.values()) cancel?.();
  }

  private retryFor(service: ServiceKey | undefined, systemic: boolean): { retry: Retry; first: boolean } {
    const fresh = {
      scope: new Scope(),
      attempts: 0,
      since: this.clock.now(),
      systemic,
      removes: false,
      cancel: undefined,
    };
    const retry: Retry = this.retries.get(service) ?? fresh;
    this.retries.set(service, retry);
    this.offered.delete(retry);
    const first = retry.cancel === undefined;
    if (first) {
      retry.systemic = retry.removes = false;
      retry.cancel = this.clock.after(retryDelay(++retry.attempts), () => {
        this.retryNow(service);
        this.release();
      });
    }
    retry.systemic ||= systemic;
    return { retry, first };
  }

  /** The device, sets and mark rules need no mark: every pass looks at them. */
  private mark(scope: Scope, operation: Operation): void {
    const { service } = operation;
    if ("key" in operation) {
      scope.addVirtual(operation.key, service);
      this.unsettled.set(operation.key, operation.virtual);
    } else if ("member" in operation) {
      const set = KNOWN_SETS.get(operation.set);
      if (set) scope.addMember(set, operation.member, service);
      const id = parsePortMember(operation.member);
      // What should have been deleted first still lets traffic through, so its front end must gain none.
      const exposes = operation.kind === "delete-member" && operation.step === "members";
      if (id && (exposes || operation.step === "exempt")) scope.addVirtual(virtualKey(id), service);
      if (id && exposes) this.unsettled.set(virtualKey(id), id);
    } else if ("address" in operation) scope.addAddress(operation.address, service);
    else if ("chain" in operation) scope.rules.add(operation.family);
  }
}
