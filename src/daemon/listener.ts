import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import type { ListenAddress } from "../config/config.js";
import { isUnspecified } from "../model/address.js";
import type { Cancel, Clock } from "../support/clock.js";
import { messageOf } from "../support/errors.js";

export interface Reply {
  readonly status: number;
  readonly type: string;
  readonly body: string;
  readonly headers?: Readonly<Record<string, string>>;
}

export interface ListenerOptions {
  readonly at: ListenAddress;
  readonly clock: Clock;
  readonly answer: (request: IncomingMessage) => Reply | Promise<Reply>;
  readonly onListening?: (port: number) => void;
  /** Called for every failed attempt. `repeated` if the one before failed in the same way. */
  readonly onFailure: (error: Error, repeated: boolean) => void;
}

export const MOST_CONNECTIONS = 256;
/** How long a client may take over a request, or over reading the reply. */
export const REQUEST_DEADLINE_MS = 10_000;
const RETRY_MS = 1000;

export function plainText(status: number, body: string): Reply {
  return { status, type: "text/plain; charset=utf-8", body };
}

/** An HTTP port that is retried while it is busy, and that slow or numerous clients cannot wedge. */
export class Listener {
  private server: Server | undefined;
  private cancelRetry: Cancel | undefined;
  private lastFailure: string | undefined;
  /** Each with its deadline, the one that has been quiet longest first. */
  private readonly connections = new Map<Socket, Cancel>();

  constructor(private readonly options: ListenerOptions) {}

  /** The port, while it is held. */
  get port(): number | undefined {
    return (this.server?.address() as AddressInfo | null | undefined)?.port;
  }

  open(): void {
    if (this.server !== undefined) return;
    this.cancelRetry?.();
    const { at, clock, onListening, onFailure } = this.options;
    const server = createServer(
      { requireHostHeader: false },
      (request, response) => void this.serve(request, response),
    );
    this.server = server;
    server.keepAliveTimeout = 0;
    server.on("connection", (socket: Socket) => this.admit(socket));
    server.on("listening", () => {
      this.lastFailure = undefined;
      if (this.server === server) onListening?.(this.port ?? at.port);
      else server.close();
    });
    server.on("error", (error) => {
      if (this.server !== server || server.listening) return;
      this.server = undefined;
      this.cancelRetry = clock.after(RETRY_MS, () => this.open());
      const repeated = error.message === this.lastFailure;
      this.lastFailure = error.message;
      onFailure(error, repeated);
    });
    // As in Go, either wildcard address means both families.
    server.listen({ port: at.port, host: isUnspecified(at.address) ? undefined : at.address });
  }

  close(): void {
    this.cancelRetry?.();
    this.server?.close();
    this.server = undefined;
    for (const socket of this.connections.keys()) this.drop(socket);
  }

  /** Leaves the port free for a while. */
  reopenAfter(delayMs: number): void {
    this.close();
    this.cancelRetry = this.options.clock.after(delayMs, () => this.open());
  }

  /** At the limit the stalest connection goes, not the newest: idle clients must not lock a probe out. */
  private admit(socket: Socket): void {
    const [stalest] = this.connections.keys();
    if (stalest !== undefined && this.connections.size >= MOST_CONNECTIONS) this.drop(stalest);
    socket.on("close", () => this.drop(socket));
    this.renew(socket);
  }

  private renew(socket: Socket): void {
    this.forget(socket);
    this.connections.set(
      socket,
      this.options.clock.after(REQUEST_DEADLINE_MS, () => this.drop(socket)),
    );
  }

  private forget(socket: Socket): void {
    this.connections.get(socket)?.();
    this.connections.delete(socket);
  }

  private drop(socket: Socket): void {
    this.forget(socket);
    socket.destroy();
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (!request.socket.destroyed) this.renew(request.socket);
    let reply: Reply;
    try {
      reply = await this.options.answer(request);
    } catch (error) {
      reply = plainText(500, `${messageOf(error)}\n`);
    }
    // kube-proxy's headers, in its order, and no others.
    if (request.httpVersion === "1.0") response.shouldKeepAlive = false;
    response.removeHeader("Connection");
    response.writeHead(reply.status, {
      "Content-Type": reply.type,
      "X-Content-Type-Options": "nosniff",
      ...reply.headers,
      Date: new Date().toUTCString(),
      "Content-Length": Buffer.byteLength(reply.body),
    });
    response.end(reply.body);
  }
}
