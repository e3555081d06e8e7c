// A small API server on loopback, with real TLS: lists, watches, access reviews, and ways to misbehave.
import { EventEmitter, once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import type { TLSSocket } from "node:tls";
import { fileURLToPath } from "node:url";
import { formatHostPort } from "../../src/model/address.js";

export const TOKEN = "test-only-token";

export function certificatePath(
  name: "ca.crt" | "intermediate.crt" | "issued.crt" | `${"server" | "client"}.${"crt" | "key"}`,
): string {
  return fileURLToPath(new URL(`../../../test/support/api-server-certificates/${name}`, import.meta.url));
}

export interface ApiObject {
  readonly kind: string;
  readonly metadata: { name: string; namespace?: string; labels?: Record<string, string>; [field: string]: unknown };
  readonly [field: string]: unknown;
}

export interface SeenRequest {
  readonly verb: "list" | "watch" | "create";
  /** The last part of the path, such as `services`. */
  readonly resource: string;
  readonly path: string;
  readonly query: Readonly<Record<string, string>>;
  readonly token: string | undefined;
  readonly headers: IncomingMessage["headersDistinct"];
  /** Tells one connection from another. */
  readonly clientPort: number | undefined;
  readonly body: unknown;
}

interface Change {
  readonly version: number;
  readonly before: ApiObject | undefined;
  readonly after: ApiObject | undefined;
}

export class FakeApiServer {
  readonly requests: SeenRequest[] = [];
  /** The tokens it accepts. A client certificate from the test authority is accepted too. */
  readonly tokens = new Set([TOKEN]);
  /** Rights to withhold, such as `watch nodes`. */
  readonly forbidden = new Set<string>();
  /** Sees each authenticated request first, and returns true to take it over. */
  intercept: ((request: SeenRequest, response: ServerResponse) => boolean) | undefined;
  /** Before v1.31, a server refuses to select Services by `spec.clusterIP`. */
  minorVersion = 34;
  url = "";

  private readonly objects = new Map<string, ApiObject>();
  private readonly watches = new Map<ServerResponse, SeenRequest>();
  private readonly arrivals = new EventEmitter().setMaxListeners(0);
  private history: Change[] = [];
  private version = 100;
  private oldestVersion = 0;
  private readonly server = createServer(
    {
      ca: readFileSync(certificatePath("ca.crt")),
      cert: readFileSync(certificatePath("server.crt")),
      key: readFileSync(certificatePath("server.key")),
      requestCert: true,
      rejectUnauthorized: false,
    },
    (request, response) => void this.receive(request, response).catch(() => response.destroy()),
  );

  static async start(host = "127.0.0.1"): Promise<FakeApiServer> {
    const api = new FakeApiServer();
    api.server.keepAliveTimeout = 0;
    await once(api.server.listen(0, host), "listening");
    api.url = `https://${formatHostPort(host, (api.server.address() as AddressInfo).port)}`;
    return api;
  }

  /** Presents a certificate whose authority is itself signed by one that nobody has. */
  useIntermediate(): void {
    const [cert, key] = [certificatePath("issued.crt"), certificatePath("server.key")].map((path) =>
      readFileSync(path),
    );
    this.server.setSecureContext({ cert, key });
  }

  close(): void {
    this.server.close();
    this.dropConnections();
  }

  /** Writes a kubeconfig for this server into the directory, and returns its path. */
  writeKubeconfig(directory: string, user: object = { token: TOKEN }, cluster: object = {}): string {
    const path = join(directory, "kubeconfig");
    const config = {
      "current-context": "test",
      contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
      clusters: [
        { name: "test", cluster: { server: this.url, "certificate-authority": certificatePath("ca.crt"), ...cluster } },
      ],
      users: [{ name: "test", user }],
    };
    writeFileSync(path, JSON.stringify(config));
    return path;
  }

  /** Creates or replaces objects, checking nothing. */
  put(...objects: ApiObject[]): void {
    for (const object of objects) this.change(object, true);
  }

  delete(object: ApiObject): void {
    this.change(object, false);
  }

  /** Forgets the past, so that a watch from an earlier version gets 410. */
  compact(): void {
    this.history = [];
    this.oldestVersion = this.version;
  }

  /** Returns a function that takes the objects and the version back to now, as restoring etcd does. */
  backUp(): () => void {
    const { version } = this;
    const objects = [...this.objects];
    return () => {
      this.objects.clear();
      for (const [key, object] of objects) this.objects.set(key, object);
      this.version = version;
      this.compact();
    };
  }

  dropConnections(): void {
    this.watches.clear();
    this.server.closeAllConnections();
  }

  /** Sends nothing more on the watches that are open, and leaves their connections open. */
  silenceWatches(): void {
    this.watches.clear();
  }

  sendBookmarks(): void {
    const bookmark = line("BOOKMARK", { metadata: { resourceVersion: String(this.version) } });
    for (const response of this.watches.keys()) response.write(bookmark);
  }

  /** Ends the open watches as their timeout would: with a bookmark. */
  endWatches(): void {
    this.sendBookmarks();
    for (const response of this.watches.keys()) response.end();
    this.watches.clear();
  }

  openWatches(resource: string): ServerResponse[] {
    return [...this.watches].filter(([, request]) => request.resource === resource).map(([response]) => response);
  }

  seen(verb: SeenRequest["verb"], resource: string): SeenRequest[] {
    return this.requests.filter((request) => request.verb === verb && request.resource === resource);
  }

  /** Waits for the nth such request since the start, counting from 1. */
  async nth(count: number, verb: SeenRequest["verb"], resource: string): Promise<SeenRequest> {
    for (;;) {
      const request = this.seen(verb, resource)[count - 1];
      if (request) return request;
      await once(this.arrivals, "request");
    }
  }

  private change(object: ApiObject, exists: boolean): void {
    const key = `${object.kind}/${object.metadata.namespace ?? "default"}/${object.metadata.name}`;
    const version = ++this.version;
    const after = exists ? stamped(object, version) : undefined;
    const change = { version, before: this.objects.get(key), after };
    if (after) this.objects.set(key, after);
    else this.objects.delete(key);
    this.history.push(change);
    for (const [response, request] of this.watches) notify(response, request, change);
  }

  private async receive(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const socket = incoming.socket as TLSSocket;
    const { pathname, searchParams } = new URL(incoming.url ?? "", this.url);
    const text = (await incoming.setEncoding("utf8").toArray()).join("");
    const request: SeenRequest = {
      verb: incoming.method === "POST" ? "create" : searchParams.has("watch") ? "watch" : "list",
      resource: pathname.slice(pathname.lastIndexOf("/") + 1),
      path: pathname,
      query: Object.fromEntries(searchParams),
      token: incoming.headers.authorization?.replace("Bearer ", ""),
      headers: incoming.headersDistinct,
      clientPort: socket.remotePort,
      body: text === "" ? undefined : JSON.parse(text),
    };
    this.requests.push(request);
    if (!socket.authorized && !this.tokens.has(request.token ?? "")) refuse(response, 401, "Unauthorized");
    else if (this.forbidden.has(`${request.verb} ${request.resource}`)) refuse(response, 403, "forbidden");
    else if (this.minorVersion < 31 && request.query.fieldSelector?.includes("spec.clusterIP")) {
      refuse(response, 400, '"spec.clusterIP" is not a known field selector');
    } else if (!this.intercept?.(request, response)) this[request.verb](request, response);
    this.arrivals.emit("request");
  }

  private list(request: SeenRequest, response: ServerResponse): void {
    if (Number(request.query.resourceVersion) > this.version) {
      refuse(response, 504, "Timeout: Too large resource version");
      return;
    }
    const items = [...this.objects.values()].filter((object) => selects(request, object));
    response.end(JSON.stringify({ metadata: { resourceVersion: String(this.version) }, items }));
  }

  private watch(request: SeenRequest, response: ServerResponse): void {
    const from = Number(request.query.resourceVersion);
    if (from < this.oldestVersion) {
      response.end(line("ERROR", { kind: "Status", code: 410, message: "too old resource version" }));
      return;
    }
    response.flushHeaders();
    for (const change of this.history) notify(response, request, change);
    this.watches.set(response, request);
    response.on("close", () => this.watches.delete(response));
  }

  private create({ resource, body }: SeenRequest, response: ServerResponse): void {
    const asked = (body as { spec?: { resourceAttributes?: Record<string, string> } }).spec?.resourceAttributes;
    const review = { status: { allowed: !this.forbidden.has(`${asked?.verb} ${asked?.resource}`) } };
    response.writeHead(201).end(JSON.stringify(resource === "selfsubjectaccessreviews" ? review : body));
  }
}

export function refuse(response: ServerResponse, code: number, message: string, headers = {}): true {
  response.writeHead(code, headers).end(JSON.stringify({ kind: "Status", code, message }));
  return true;
}

function line(type: string, object: object): string {
  return `${JSON.stringify({ type, object })}\n`;
}

function stamped(object: ApiObject, version: number): ApiObject {
  return { ...object, metadata: { ...object.metadata, resourceVersion: String(version) } };
}

/** An object that stops matching the selectors arrives as a deletion. */
function notify(response: ServerResponse, request: SeenRequest, { version, before, after }: Change): void {
  if (version <= Number(request.query.resourceVersion)) return;
  const was = before && selects(request, before);
  if (after && selects(request, after)) response.write(line(was ? "MODIFIED" : "ADDED", after));
  else if (was) response.write(line("DELETED", stamped(before, version)));
}

function selects({ resource, path, query }: SeenRequest, { kind, metadata, spec }: ApiObject): boolean {
  const namespace = /\/namespaces\/([^/]+)\//.exec(path)?.[1];
  const name = /^metadata\.name=(.*)/.exec(query.fieldSelector ?? "")?.[1];
  const labels = metadata.labels ?? {};
  const holds = (term: string): boolean =>
    term.startsWith("!") ? !(term.slice(1) in labels) : Object.entries(labels).some((pair) => pair.join("=") === term);
  const headless = (spec as { clusterIP?: string } | undefined)?.clusterIP === "None";
  return (
    resource === `${kind.toLowerCase()}s` &&
    (namespace === undefined || namespace === (metadata.namespace ?? "default")) &&
    (name === undefined || name === metadata.name) &&
    !(headless && query.fieldSelector === "spec.clusterIP!=None") &&
    (query.labelSelector?.split(",") ?? []).every(holds)
  );
}
