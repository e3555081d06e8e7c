import type { Clock } from "../../support/clock.js";
import { sleep } from "../../support/clock.js";
import { isRecord, type Raw } from "../../support/data.js";
import { messageOf } from "../../support/errors.js";
import type { Log } from "../../support/log.js";
import type { ApiClient } from "./client.js";
import { ApiError } from "./client.js";
import { Mirror } from "./mirror.js";
import type { Resource } from "./resources.js";
import { WatchStream } from "./watch-stream.js";

const FIRST_BACKOFF_MS = 400;
const LONGEST_BACKOFF_MS = 15_000;
const LONGEST_RETRY_AFTER_MS = 300_000;
/** A watch that ends sooner counts as a failure even without an error, so that reconnecting backs off. */
const HEALTHY_WATCH_MS = 5000;
/** How close to its timeout a watch must end for that to count as the cause. */
const TIMEOUT_TOLERANCE_MS = 5000;

/**
 * Bookmarks come only once a minute, too rarely to tell a quiet watch from a dead one in time. So the server is asked
 * to end a quiet resource's watch before the client's limit on silence. It sends a bookmark first, and the next watch
 * reuses the connection. Every resource starts so. A busy one proves that it is alive, and then keeps a watch for minutes.
 */
const QUIET_WATCH_SECONDS = [35, 45] as const;
const BUSY_WATCH_SECONDS = [300, 600] as const;
const EVENTS_OF_A_BUSY_WATCH = 5;

export interface ReflectorOptions {
  readonly client: ApiClient;
  readonly clock: Clock;
  readonly log: Log;
  readonly random?: () => number;
}

/**
 * Keeps one resource current, with one request at a time.
 *
 * An etcd that is restored from a backup hands out old versions again, and a watch from one of them misses changes
 * without any error. A restore takes the API servers down, so every failure is followed by a list. A watch that ends
 * without one resumes: at once if it has timed out, and otherwise once etcd is seen not to be behind us.
 */
export class Reflector {
  /** When the store was last known to be current. */
  currentAt: number;
  /** Why the last request failed, until a watch is open again. */
  problem: string | undefined;
  private readonly mirror: Mirror;
  private readonly log: Log;
  private readonly random: () => number;
  private version = "0";
  private next: "list" | "list latest" | "check version" | "watch" = "list";
  private quiet = true;
  private failures = 0;

  constructor(
    readonly resource: Resource,
    private readonly options: ReflectorOptions,
  ) {
    this.log = options.log;
    this.random = options.random ?? Math.random;
    this.currentAt = options.clock.now();
    this.mirror = new Mirror(resource, options.clock, (error, key) => {
      const subject = resource.name === "services" ? { service: key } : { object: key };
      this.log.warn({ resource: resource.name, ...subject, error }, "Skipping an object that cannot be read");
    });
  }

  /** Runs until the signal aborts, whatever goes wrong. */
  async run(signal: AbortSignal, onListed: () => void): Promise<void> {
    const stopped = (): boolean => signal.aborted;
    while (!stopped()) {
      let delayMs = 0;
      try {
        if (this.next === "check version") await this.checkVersion(signal);
        if (this.next !== "watch") {
          await this.list(signal);
          onListed();
        }
        if (!(await this.watch(signal))) delayMs = this.backoff();
      } catch (error) {
        if (stopped()) return;
        delayMs = this.recoverFrom(error);
      }
      if (delayMs > 0) await sleep(this.options.clock, delayMs, signal);
    }
  }

  private async checkVersion(signal: AbortSignal): Promise<void> {
    const latest = await this.mirror.latestVersion(this.options.client, signal);
    this.next = isOlder(latest, this.version) ? "list latest" : "watch";
  }

  private async list(signal: AbortSignal): Promise<void> {
    const latest = this.next === "list latest";
    const listing = await this.mirror.list(this.options.client, latest ? undefined : this.version, signal);
    if (isOlder(listing.version, this.version)) {
      if (!latest) throw new ApiError(`the list is at version ${listing.version}, behind ${this.version}`, 410);
      // The latest version is what etcd holds, so the cluster itself went back: a restore from backup.
      this.log.warn({ resource: this.resource.name, from: this.version, to: listing.version }, "The cluster went back");
    }
    await this.mirror.replaceAll(listing);
    this.version = listing.version;
    this.next = "watch";
    this.currentAt = this.options.clock.now();
    this.log.debug({ resource: this.resource.name, objects: listing.objects.length, version: this.version }, "Listed");
  }

  /** Resolves to whether the watch lasted long enough to be called healthy. */
  private async watch(signal: AbortSignal): Promise<boolean> {
    const { client, clock } = this.options;
    const [least, most] = this.quiet ? QUIET_WATCH_SECONDS : BUSY_WATCH_SECONDS;
    const seconds = Math.round(least + (most - least) * this.random());
    const query = {
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: this.version,
      timeoutSeconds: String(seconds),
    };
    const body = await this.mirror.open(client, query, signal);
    const openedAt = (this.currentAt = clock.now());
    const lasted = (): boolean => clock.now() - openedAt >= HEALTHY_WATCH_MS;
    if (this.problem !== undefined) this.log.info({ resource: this.resource.name }, "Watching the API server again");
    this.problem = undefined;

    const stream = new WatchStream();
    let events = 0;
    try {
      for await (const text of body) {
        for (const event of stream.push(text)) {
          this.handle(event);
          events++;
        }
        this.currentAt = clock.now();
      }
      this.currentAt = clock.now();
      if (events >= EVENTS_OF_A_BUSY_WATCH) this.quiet = false;
    } catch (error) {
      // A silent long watch most likely had no events. The next is short, so silence there means a dead connection.
      if (this.quiet || !(error instanceof ApiError && error.status === "silent")) throw error;
      this.log.debug({ resource: this.resource.name }, "Renewing a silent watch");
      this.quiet = true;
    } finally {
      if (lasted()) this.failures = 0;
    }
    if (Math.abs(clock.now() - openedAt - seconds * 1000) > TIMEOUT_TOLERANCE_MS) this.next = "check version";
    return lasted();
  }

  private handle({ type, object }: Raw): void {
    if (type === "ERROR") throw watchError(isRecord(object) ? object : {});
    const given = isRecord(object) && isRecord(object.metadata) ? object.metadata.resourceVersion : undefined;
    const version = typeof given === "string" && given !== "" ? given : this.version;
    if (isOlder(version, this.version))
      throw new ApiError(`an event is at version ${version}, behind ${this.version}`, 410);
    if (type === "ADDED" || type === "MODIFIED") this.mirror.put(object);
    else if (type === "DELETED") this.mirror.remove(object);
    else if (type !== "BOOKMARK") this.mirror.reportOnce("a watch event is of an unknown type");
    this.version = version;
  }

  /** Chooses the next request, and returns how long to wait before it. */
  private recoverFrom(error: unknown): number {
    const refusal = error instanceof ApiError ? error : undefined;
    const expired = refusal?.status === 410;
    const versionUnusable = expired || (refusal?.status === 504 && /too large resource version/i.test(refusal.message));
    if (this.next === "list" && versionUnusable) this.next = "list latest";
    // A list is the last thing that a server which sheds load needs.
    else if (this.next !== "list latest" && refusal?.status !== 429) this.next = "list";

    const delayMs = Math.min(refusal?.retryAfterMs ?? 0, LONGEST_RETRY_AFTER_MS) + this.backoff();
    const fields = { resource: this.resource.name, error: messageOf(error), retryInMs: Math.round(delayMs) };
    if (expired) this.log.info(fields, "The watch cannot resume; listing again");
    else this.log.warn(fields, "Cannot list or watch; keeping the last known objects");
    if (!expired) this.problem = fields.error;
    return delayMs;
  }

  /** The jitter keeps thousands of nodes from returning to a restarted server together. */
  private backoff(): number {
    return Math.min(LONGEST_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** this.failures++) * (0.5 + this.random() / 2);
  }
}

function watchError({ code, message, details }: Raw): ApiError {
  const seconds = isRecord(details) && typeof details.retryAfterSeconds === "number" ? details.retryAfterSeconds : 0;
  const reason = typeof message === "string" ? message.slice(0, 500) : "no reason given";
  return new ApiError(
    `the watch failed: ${reason}`,
    typeof code === "number" ? code : 500,
    Math.max(0, seconds) * 1000,
  );
}

function isOlder(version: string, than: string): boolean {
  return /^\d+$/.test(version) && /^\d+$/.test(than) && BigInt(version) < BigInt(than);
}
