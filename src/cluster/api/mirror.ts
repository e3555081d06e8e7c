import { serviceKey, type Unreadable } from "../../model/objects.js";
import type { Clock } from "../../support/clock.js";
import { isRecord } from "../../support/data.js";
import { InputError } from "../../support/errors.js";
import type { ObjectName } from "../decode/fields.js";
import { nameOf } from "../decode/fields.js";
import { unreadableObject } from "../decode/unreadable.js";
import { ListSplitter, MalformedJson } from "../list-splitter.js";
import { ApiError, type ApiClient, type Body } from "./client.js";
import type { Resource } from "./resources.js";

const PUTS_PER_TURN = 1000;

type Query = Readonly<Record<string, string>>;

/** A whole list, decoded but not yet in the store. */
export interface Listing {
  readonly version: string;
  readonly objects: readonly unknown[];
  /** The name of every listed object, malformed ones too, so that their last good versions stay in the store. */
  readonly keys: ReadonlySet<string>;
}

/** Carries one resource's objects into the store. A malformed one is reported once, and keeps its last good version. */
export class Mirror {
  private readonly reported = new Map<string, string>();
  private readonly unreadable = new Map<string, Unreadable>();
  private newerSelectorsRefused = false;

  constructor(
    readonly resource: Resource,
    private readonly clock: Clock,
    private readonly report: (problem: string, key: string) => void,
  ) {}

  /** Starts a list or a watch. Each is ready for a refusal, as the servers of one cluster differ during an upgrade. */
  async open(client: ApiClient, parameters: Query, signal?: AbortSignal): Promise<Body> {
    const { path, selectors } = this.resource;
    const newer = this.newerSelectorsRefused ? undefined : this.resource.newerSelectors;
    const query = new URLSearchParams({ ...selectors, ...newer, ...parameters });
    try {
      return await client.open(`${path}?${query.toString()}`, signal);
    } catch (error) {
      if (!(newer && error instanceof ApiError && error.status === 400)) throw error;
      this.newerSelectorsRefused = true;
      return this.open(client, parameters, signal);
    }
  }

  /** The version that etcd is at, by a list of one object. */
  async latestVersion(client: ApiClient, signal: AbortSignal): Promise<string> {
    return (await this.page(client, { limit: "1" }, () => undefined, signal)).version;
  }

  /** Lists at `version` or newer; "0" is whatever the server's cache holds, and nothing is the very latest. */
  async list(client: ApiClient, version: string | undefined, signal?: AbortSignal): Promise<Listing> {
    const objects: unknown[] = [];
    const keys = new Set<string>();
    const take = (raw: unknown): void => {
      const id = nameOf(raw);
      const object = this.decode(raw, id);
      if (object !== undefined) objects.push(object);
      if (id && (object !== undefined || this.reported.has(serviceKey(id)))) keys.add(serviceKey(id));
    };

    // No page size is given: the cache ignores it at version 0, and at other versions it would send the list to etcd.
    let page = await this.page(client, version === undefined ? {} : { resourceVersion: version }, take, signal);
    while (page.next !== "") page = await this.page(client, { continue: page.next }, take, signal);
    return { version: page.version, objects, keys };
  }

  async replaceAll({ objects, keys }: Listing): Promise<void> {
    const gone = [...this.resource.stored()].filter((id) => !keys.has(serviceKey(id)));
    let steps = 0;
    for (const object of objects) {
      this.resource.put(object);
      if (++steps % PUTS_PER_TURN === 0) await this.clock.yieldToEventLoop();
    }
    for (const id of gone) {
      this.resource.remove(id);
      if (++steps % PUTS_PER_TURN === 0) await this.clock.yieldToEventLoop();
    }
    for (const key of this.reported.keys()) if (key !== "" && !keys.has(key)) this.reported.delete(key);
    this.publishUnreadable();
  }

  put(raw: unknown): void {
    const id = nameOf(raw);
    const object = this.decode(raw, id);
    if (object !== undefined) this.resource.put(object);
    else if (id && !this.reported.has(serviceKey(id))) this.resource.remove(id);
    this.publishUnreadable();
  }

  remove(raw: unknown): void {
    const id = nameOf(raw);
    if (!id) return;
    this.reported.delete(serviceKey(id));
    this.resource.remove(id);
    this.publishUnreadable();
  }

  /** Objects with no name share the empty key. */
  reportOnce(problem: string, key = ""): void {
    if (this.reported.get(key) === problem) return;
    this.reported.set(key, problem);
    this.report(problem, key);
  }

  private async page(
    client: ApiClient,
    parameters: Query,
    take: (raw: unknown) => void,
    signal?: AbortSignal,
  ): Promise<{ version: string; next: string }> {
    const splitter = new ListSplitter();
    for await (const text of await this.open(client, parameters, signal)) splitter.push(text).forEach(take);
    const { items, envelope } = splitter.end();
    items.forEach(take);
    const { resourceVersion, continue: next } = isRecord(envelope.metadata) ? envelope.metadata : {};
    // Taking some other reply for an empty list would remove every Service.
    if (typeof resourceVersion !== "string" || !(envelope.items === null || Array.isArray(envelope.items))) {
      throw new MalformedJson(`the reply is not a list of ${this.resource.name}`);
    }
    return { version: resourceVersion, next: typeof next === "string" ? next : "" };
  }

  private publishUnreadable(): void {
    if (this.unreadable.size === 0) return;
    for (const key of this.unreadable.keys()) if (!this.reported.has(key)) this.unreadable.delete(key);
    this.resource.store.setUnreadable(this.resource.name, [...this.unreadable.values()]);
  }

  private decode(raw: unknown, id: ObjectName | undefined): unknown {
    try {
      const object = this.resource.decode(raw);
      if (id && this.reported.size > 0) this.reported.delete(serviceKey(id));
      return object;
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      this.reportOnce(error.message, id && serviceKey(id));
      if (id) this.unreadable.set(serviceKey(id), unreadableObject(this.resource.kind, raw, error.message));
      return id && this.resource.salvage?.(id, raw);
    }
  }
}
