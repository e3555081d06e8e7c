import type { ClusterView, ServiceKey } from "../model/objects.js";
import { sleep, type Clock } from "../support/clock.js";
import type { Log } from "../support/log.js";

export interface Occurrence {
  /** Absent for an event about the Node. */
  readonly service?: ServiceKey | undefined;
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly action: string;
  readonly note: string;
}

export interface EventOptions {
  readonly post: (path: string, body: object) => Promise<unknown>;
  readonly cluster: ClusterView;
  readonly nodeName: string;
  readonly clock: Clock;
  readonly log: Log;
  readonly signal: AbortSignal;
}

// Every node reports the same bad Service at once, so events are rate-limited to spare the API server.
export const BURST = 10;
export const REFILL_MS = 10_000;
export const REPEAT_MS = 30 * 60_000;
const LONGEST_QUEUE = 100;
const LONGEST_NOTE_BYTES = 1000;

/** Sends Kubernetes events, one at a time. What does not fit is dropped: the log has it all. */
export class Events {
  private readonly queue: Occurrence[] = [];
  /** Oldest first. */
  private readonly raisedAt = new Map<string, number>();
  /** When a full `BURST` of events may be sent again. */
  private refilledAt = 0;
  private sending = false;
  private failing = false;

  constructor(private readonly options: EventOptions) {}

  raise(occurrence: Occurrence): void {
    const now = this.options.clock.now();
    for (const [key, at] of this.raisedAt) {
      if (now - at < REPEAT_MS) break;
      this.raisedAt.delete(key);
    }
    const key = JSON.stringify(occurrence);
    if (this.raisedAt.has(key) || this.queue.length >= LONGEST_QUEUE) return;
    this.raisedAt.set(key, now);
    this.queue.push(occurrence);
    if (!this.sending) void this.sendAll();
  }

  private async sendAll(): Promise<void> {
    const { clock, log, signal } = this.options;
    this.sending = true;
    for (let next = this.queue.shift(); next !== undefined; next = this.queue.shift()) {
      this.refilledAt = Math.max(this.refilledAt, clock.now()) + REFILL_MS;
      const wait = this.refilledAt - clock.now() - BURST * REFILL_MS;
      if (wait > 0) await sleep(clock, wait, signal);
      if (signal.aborted) return;
      try {
        await this.send(next);
        this.failing = false;
      } catch (error) {
        if (!this.failing) log.warn({ service: next.service, reason: next.reason, error }, "Cannot send an event");
        this.failing = true;
      }
    }
    this.sending = false;
  }

  private async send({ service: key, type, reason, action, note }: Occurrence): Promise<void> {
    const { cluster, nodeName, post } = this.options;
    const service = key === undefined ? undefined : cluster.service(key);
    if (key !== undefined && service === undefined) return;
    const namespace = service?.namespace ?? "default";
    // kubectl describe finds a Node's events by its name in place of a UID.
    const regarding = service
      ? { apiVersion: "v1", kind: "Service", namespace, name: service.name, uid: service.uid }
      : { apiVersion: "v1", kind: "Node", name: nodeName, uid: nodeName };
    const suffix = Date.now().toString(16) + Math.random().toString(16).slice(2, 10);
    await post(`/apis/events.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/events`, {
      apiVersion: "events.k8s.io/v1",
      kind: "Event",
      metadata: { namespace, name: `${regarding.name.slice(0, 200).replace(/[.-]+$/, "")}.${suffix}` },
      // The API insists on microseconds.
      eventTime: new Date().toISOString().replace("Z", "000Z"),
      reportingController: "ipvs-proxy",
      reportingInstance: `ipvs-proxy-${nodeName}`.slice(0, 128),
      regarding,
      type,
      reason,
      action,
      note: Buffer.from(note).toString("utf8", 0, LONGEST_NOTE_BYTES),
    });
  }
}
