// As much of HTTP/1.1 as probes and scrapes use. Node's own server makes objects for every request in a read before it
// can be stopped, so 64 kB of pipelined requests would hold the event loop for tens of milliseconds.
import { STATUS_CODES } from "node:http";

export interface Request {
  readonly method: string;
  /** Without the query. */
  readonly path: string;
  /** The Accept header, or empty. */
  readonly accept: string;
  readonly keepAlive: boolean;
}

export interface Reply {
  readonly status: number;
  readonly type: string;
  /** A buffer is sent without a copy, so replies can share one. */
  readonly body: string | readonly Buffer[];
  readonly headers?: Readonly<Record<string, string>>;
}

export const MAX_HEAD_BYTES = 16 * 1024;

const END_OF_HEAD = /\n\r?\n/;
const REQUEST_LINE = /^(?:\r?\n)?([\w-]+) (\S+) HTTP\/1\.([01])\r?\n/;
/** A body is never read, so nothing after it can be. */
const ENDS_CONNECTION = /^(?:connection:.*\bclose\b|transfer-encoding:|content-length:[ \t0]*[1-9])/im;

export function plainText(status: number, body: string): Reply {
  return { status, type: "text/plain; charset=utf-8", body };
}

/** Gives the first request in what has arrived, a refusal, or nothing while its head is incomplete. */
export function parseRequest(received: string): Request | Reply | undefined {
  const end = END_OF_HEAD.exec(received.slice(0, MAX_HEAD_BYTES));
  if (!end) {
    const refusal = `the request's head is longer than the limit of ${MAX_HEAD_BYTES >> 10} KiB\n`;
    return received.length < MAX_HEAD_BYTES ? undefined : plainText(431, refusal);
  }
  const head = received.slice(0, end.index + end[0].length);
  const [, method, target = "", minorVersion] = REQUEST_LINE.exec(head) ?? [];
  if (method === undefined) return plainText(400, "expected an HTTP/1.0 or HTTP/1.1 request\n");
  const [path = ""] = target.replace(/^https?:\/\/[^/]*/i, "").split("?", 1);
  const isPipelined = received.length > head.length;
  const accept = /^accept:(.*)/im.exec(head)?.[1] ?? "";
  return { method, path, accept, keepAlive: minorVersion === "1" && !isPipelined && !ENDS_CONNECTION.test(head) };
}

/** The head has kube-proxy's headers, in its order, and no others. `request` is absent if it could not be read. */
export function formatReply({ status, type, body, headers }: Reply, request?: Request): (string | Buffer)[] {
  const parts = typeof body === "string" ? [body] : body;
  const fields = {
    "Content-Type": type,
    "X-Content-Type-Options": "nosniff",
    ...headers,
    Date: new Date().toUTCString(),
    "Content-Length": parts.reduce((bytes, part) => bytes + Buffer.byteLength(part), 0),
  };
  const lines = Object.entries(fields).map(([name, value]) => `${name}: ${value}\r\n`);
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ""}\r\n${lines.join("")}\r\n`;
  return request?.method === "HEAD" ? [head] : [head, ...parts];
}
