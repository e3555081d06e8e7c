// Clears the conntrack entries that would pin a UDP or SCTP client to a dead end. It runs beside the passes.
import { isServing, type Candidate } from "../desired/endpoints.js";
import type { FrontEnd } from "../desired/front-end.js";
import { parsePortMember } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Conntrack, Flow } from "../kernel/conntrack/interface.js";
import { familyOf } from "../model/address.js";
import { realKey, virtualKey, type RealKey, type VirtualId, type VirtualKey } from "../model/ipvs.js";
import type { Operation } from "../plan/operation.js";
import { sleep, type Clock } from "../support/clock.js";
import { retryDelay } from "./backlog.js";
import type { SyncObserver } from "./observer.js";
import { asKernelError } from "./write.js";

export class FlowCleaner {
  /** Each front end's endpoints when it was last in step with the kernel. */
  private readonly reviewed = new Map<VirtualKey, readonly Candidate[]>();
  private readonly queue = new Map<VirtualKey, VirtualId>();
  private readonly stopping = new AbortController();
  private running: Promise<void> | undefined;

  constructor(
    private readonly conntrack: Conntrack,
    private readonly desired: DesiredState,
    private readonly clock: Clock,
    private readonly observer: SyncObserver,
  ) {}

  /** The kernel now matches this front end. Its flows need a look if it is new, or has lost a serving endpoint. */
  review({ key, virtual, candidates }: FrontEnd): void {
    if (virtual.protocol === "TCP") return;
    const before = this.reviewed.get(key);
    this.reviewed.set(key, candidates);
    if (before === candidates) return;
    const serving = servingKeys(candidates);
    if (before?.some((each) => isServing(each) && !serving.has(each.key)) ?? true) this.queue.set(key, virtual);
  }

  /** A flow that began while a front end did not work was recorded untranslated, and stays so while it sends. */
  notice(operation: Operation): void {
    if (operation.kind === "add-virtual" || operation.kind === "delete-virtual" || operation.kind === "delete-real") {
      if (operation.virtual.protocol !== "TCP") this.queue.set(operation.key, operation.virtual);
    } else if (operation.step === "expose") {
      for (const key of this.openedBy(operation)) {
        const virtual = this.desired.frontEnd(key)?.virtual;
        if (virtual && virtual.protocol !== "TCP") this.queue.set(key, virtual);
      }
    }
  }

  forget(key: VirtualKey): void {
    this.reviewed.delete(key);
  }

  start(): void {
    if (this.queue.size > 0) this.running ??= this.run();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.running;
  }

  private openedBy(operation: Operation): Iterable<VirtualKey> {
    const { bound, captured } = this.desired;
    if ("address" in operation) return ("device" in operation ? bound : captured).ownersOf(operation.address);
    if ("member" in operation) return [parsePortMember(operation.member) ?? []].flat().map(virtualKey);
    return [...captured.things()].flatMap((address) => [...captured.ownersOf(address)]);
  }

  private async run(): Promise<void> {
    let attempts = 0;
    await this.clock.yieldToEventLoop();
    for (const [, first] of this.queue) {
      if (this.stopping.signal.aborted) break;
      // One dump serves every front end of the same family and protocol.
      const alike = (id: VirtualId): boolean =>
        id.protocol === first.protocol && familyOf(id.address) === familyOf(first.address);
      const batch = [...this.queue].filter(([, id]) => alike(id));
      for (const [key] of batch) this.queue.delete(key);
      try {
        await this.clean(
          first,
          batch.map(([, id]) => id),
        );
        attempts = 0;
      } catch (error) {
        for (const [key, id] of batch) this.queue.set(key, id);
        this.observer.failed?.({ service: undefined, error: asKernelError(error, "conntrack"), rulesOf: undefined });
        await sleep(this.clock, retryDelay(++attempts), this.stopping.signal);
      }
    }
    this.running = undefined;
  }

  private async clean({ address, protocol }: VirtualId, destinations: readonly VirtualId[]): Promise<void> {
    const family = familyOf(address);
    const startedAt = this.clock.now();
    const serving = new WeakMap<FrontEnd, Set<RealKey>>();
    // Judged by what is desired now, so that a flow to an endpoint added during the dump survives.
    const isStale = ({ destination, replySource }: Flow): boolean => {
      const frontEnd = this.desired.frontEnd(virtualKey({ protocol, ...destination }));
      if (frontEnd === undefined) return realKey(replySource) !== realKey(destination);
      const keys = serving.get(frontEnd) ?? servingKeys(frontEnd.candidates);
      serving.set(frontEnd, keys);
      return !keys.has(realKey(replySource));
    };

    let deleted = 0;
    for await (const flows of this.conntrack.listFlows({ family, protocol, destinations })) {
      if (this.stopping.signal.aborted) return;
      const stale = flows.filter(isStale);
      if (stale.length > 0) await this.conntrack.deleteFlows(stale);
      deleted += stale.length;
      await this.clock.yieldToEventLoop();
    }
    this.observer.flowsCleaned?.(family, deleted, this.clock.now() - startedAt);
  }
}

function servingKeys(candidates: readonly Candidate[]): Set<RealKey> {
  return new Set(candidates.filter(isServing).map(({ key }) => key));
}
