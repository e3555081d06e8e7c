// Clears the conntrack entries that would pin a client to a dead end. It runs beside the passes.
// That includes TCP after DNAT: IPVS writes its real server into the conntrack entry, and DNAT then sends later packets
// straight there, so deleting the real server ends nothing.
import { keepsFlows } from "../desired/endpoints.js";
import { usesDnat, type FrontEnd } from "../desired/front-end.js";
import { isInCluster } from "../desired/node.js";
import { KNOWN_SETS, parsePortMember } from "../desired/sets.js";
import type { DesiredState } from "../desired/state.js";
import type { Conntrack, Flow } from "../kernel/conntrack/interface.js";
import { familyOf } from "../model/address.js";
import { openConnections, realKey, virtualKey, type RealKey, type VirtualId, type VirtualKey } from "../model/ipvs.js";
import type { ObservedState } from "../plan/observed.js";
import type { Operation } from "../plan/operation.js";
import { sleep, type Clock } from "../support/clock.js";
import { retryDelay } from "./retries.js";
import type { SyncObserver } from "./observer.js";
import { asKernelError } from "./write.js";

interface Request {
  readonly id: VirtualId;
  /** Flows to these real servers go, whatever the front end has now. */
  readonly ended: Set<RealKey>;
  /** Every flow goes. */
  all: boolean;
}

export class FlowCleaner {
  /** Each front end as it was when it was last in step with the kernel. */
  private readonly reviewed = new Map<VirtualKey, FrontEnd>();
  private readonly queue = new Map<VirtualKey, Request>();
  private readonly stopping = new AbortController();
  private running: Promise<void> | undefined;

  constructor(
    private readonly conntrack: Conntrack,
    private readonly desired: DesiredState,
    private readonly clock: Clock,
    private readonly observer: SyncObserver,
  ) {}

  /** The kernel now matches this front end. Its flows need a look if it is new, or has lost an endpoint that had some. */
  review(frontEnd: FrontEnd): void {
    const { key, virtual, candidates } = frontEnd;
    const isTcp = virtual.protocol === "TCP";
    if (isTcp && !(this.desired.node.settings.semantics === "strict" && usesDnat(frontEnd))) {
      this.forget(key);
      return;
    }
    const before = this.reviewed.get(key);
    this.reviewed.set(key, frontEnd);
    if (before === frontEnd) return;
    if (isTcp) {
      const listed = new Set(candidates.map((each) => each.key));
      const terminated = before?.candidates.filter((each) => each.endpoint.terminating && !listed.has(each.key));
      for (const real of terminated ?? []) this.request(virtual).ended.add(real.key);
    } else {
      const serving = servingKeys(frontEnd, "cluster");
      const hasLost =
        before?.reach !== frontEnd.reach || [...servingKeys(before, "cluster")].some((real) => !serving.has(real));
      if (hasLost) this.request(virtual);
    }
  }

  /** A flow that began while a front end did not work was recorded untranslated, and stays so while it sends. */
  notice(operation: Operation, observed: ObservedState): void {
    const { desired } = this;
    const look = (id: VirtualId | undefined): Request | undefined =>
      id && id.protocol !== "TCP" ? this.request(id) : undefined;
    if (operation.kind === "add-virtual" || operation.kind === "delete-virtual") look(operation.virtual);
    else if (operation.kind === "delete-real") {
      look(operation.virtual);
      const isCut = operation.virtual.protocol !== "TCP" || operation.connections !== 0;
      const translated = isCut ? desired.frontEndsOf(desired.dnatTargets, operation.key) : [];
      for (const { virtual } of translated) this.request(virtual).ended.add(operation.real.key);
    } else if (operation.kind === "add-member" && KNOWN_SETS.get(operation.set)?.role !== "loopBack") {
      const id = operation.member.includes(",tcp:") ? undefined : parsePortMember(operation.member);
      if (id && observed.virtuals.has(virtualKey(id))) look(id);
    } else if (operation.kind === "delete-member" && KNOWN_SETS.get(operation.set)?.effect === "dnat") {
      const id = parsePortMember(operation.member);
      if (id && !desired.frontEnd(virtualKey(id))) this.request(id).all = true;
    } else if (operation.kind === "insert-rule") look(desired.frontEnd(operation.frontEnd ?? "")?.virtual);
    else if (operation.kind === "bind-address" || operation.kind === "add-local-route") {
      for (const { virtual } of desired.frontEndsAt(operation.address)) look(virtual);
    } else if (operation.kind === "unbind-address" || operation.kind === "delete-local-route") {
      // A flow that IPVS took without DNAT would now be forwarded to the address's owner.
      for (const { virtual } of desired.frontEndsOf(desired.dnat, operation.address)) {
        const reals = [...(observed.virtuals.get(virtualKey(virtual))?.reals.values() ?? [])];
        const isInUse = reals.some((real) => openConnections(real) !== 0);
        if (virtual.protocol === "UDP" && isInUse) this.request(virtual).all = true;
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

  private request(id: VirtualId): Request {
    const request = this.queue.get(virtualKey(id)) ?? { id, ended: new Set(), all: false };
    this.queue.set(virtualKey(id), request);
    return request;
  }

  private async run(): Promise<void> {
    let attempts = 0;
    await this.clock.yieldToEventLoop();
    for (const { id: first } of this.queue.values()) {
      if (this.stopping.signal.aborted) break;
      // One dump serves every front end of the same family and protocol.
      const alike = (id: VirtualId): boolean =>
        id.protocol === first.protocol && familyOf(id.address) === familyOf(first.address);
      const batch = new Map([...this.queue].filter(([, { id }]) => alike(id)));
      for (const key of batch.keys()) this.queue.delete(key);
      try {
        await this.clean(first, batch);
        attempts = 0;
      } catch (error) {
        for (const { id, ended, all } of batch.values()) {
          const again = this.request(id);
          for (const real of ended) again.ended.add(real);
          again.all ||= all;
        }
        this.observer.failed?.({ service: undefined, error: asKernelError(error, "conntrack"), rulesOf: undefined });
        await sleep(this.clock, retryDelay(++attempts), this.stopping.signal);
      }
    }
    this.running = undefined;
  }

  private async clean({ address, protocol }: VirtualId, batch: ReadonlyMap<VirtualKey, Request>): Promise<void> {
    const destinations = Array.from(batch.values(), ({ id }) => id);
    const family = familyOf(address);
    const startedAt = this.clock.now();
    const serving = new WeakMap<FrontEnd, Record<"here" | "anywhere", Set<RealKey>>>();
    // Judged by what is desired now, so that a flow to an endpoint added during the dump survives.
    const isStale = ({ source, destination, replySource }: Flow): boolean => {
      const key = virtualKey({ protocol, ...destination });
      const request = batch.get(key);
      if (request?.all || request?.ended.has(realKey(replySource))) return true;
      if (protocol === "TCP") return false;
      const frontEnd = this.desired.frontEnd(key);
      if (frontEnd === undefined) return realKey(replySource) !== realKey(destination);
      const keys = serving.get(frontEnd) ?? { here: servingKeys(frontEnd), anywhere: servingKeys(frontEnd, "cluster") };
      serving.set(frontEnd, keys);
      const reachesAll =
        frontEnd.needs.includes("inCluster") &&
        (source.address === destination.address || isInCluster(this.desired.node, source.address) !== false);
      return !keys[reachesAll ? "anywhere" : "here"].has(realKey(replySource));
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

/** The endpoints that flows may stay on. */
function servingKeys(frontEnd: FrontEnd, reach = frontEnd.reach): Set<RealKey> {
  const serving = frontEnd.candidates.filter((each) => keepsFlows(each, reach));
  return new Set([...serving, ...frontEnd.reals].map(({ key }) => key));
}
