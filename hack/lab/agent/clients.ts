import { EventEmitter } from "node:events";
import { isIPv6, Socket } from "node:net";
import { addressesAt, networkOf, type Place, type Protocol } from "../topology.js";
import { boundDatagramSocket, boundDescriptor, type Binding, type SocketOptions } from "./sockets.js";

export interface Target extends SocketOptions {
  readonly from: Place;
  readonly address: string;
  readonly port: number;
  readonly protocol?: Protocol;
  /** The address to send from. Unless given, a place uses its first; but for TCP and UDP, the node's kernel chooses. */
  readonly sender?: string;
  readonly senderPort?: number;
  readonly timeoutMs?: number;
}

export interface Reply {
  /** The address that answered, or else "timeout", "refused", "closed" or an error code in lower case. */
  readonly outcome: string;
  /** The source address that the server saw. Absent if none answered. */
  readonly source?: string;
}

export interface HttpReply {
  /** 0 if there was no answer; the body then says why. */
  readonly status: number;
  readonly body: string;
}

const DEFAULT_TIMEOUT_MS = 5000;

function bindingFor({ from, address, protocol = "TCP", sender, senderPort = 0, mark, abortive }: Target): Binding {
  const wildcard = isIPv6(address) ? "::" : "0.0.0.0";
  // An unbound SCTP socket offers every local address, and a handshake that lists a hundred does not get through.
  const usual = from === "node" && protocol !== "SCTP" ? wildcard : addressesAt(from, networkOf(address))[0];
  return { place: from, protocol, address: sender ?? usual, port: senderPort, mark, abortive };
}

function openStream(target: Target): Socket {
  return new Socket({ fd: boundDescriptor(bindingFor(target)) }).connect(target.port, target.address);
}

const describe = (error: NodeJS.ErrnoException): string =>
  error.code === "ECONNREFUSED" ? "refused" : (error.code ?? error.message).toLowerCase();

/** One connection, or one UDP flow, to an echo server. */
export class Flow {
  readonly close: () => void;
  readonly #send: (text: string) => void;
  readonly #replies = new EventEmitter<{ reply: [Reply, request?: string] }>();
  readonly #timeoutMs: number;
  #requests = 0;
  /** Why a connection is over. A UDP flow never is. */
  #ending: string | undefined;

  constructor(target: Target) {
    this.#timeoutMs = target.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    const answered = (data: Buffer): void => {
      const [outcome = "", source, request] = data.toString().split(" ");
      this.#replies.emit("reply", { outcome, source }, request);
    };
    if (target.protocol === "UDP") {
      const failed = (error: Error | null): unknown =>
        error && this.#replies.emit("reply", { outcome: describe(error) });
      const socket = boundDatagramSocket(bindingFor(target)).on("message", answered).on("error", failed);
      const connected = new Promise((resolve) => socket.once("connect", resolve));
      socket.connect(target.port, target.address);
      this.#send = (text) => void connected.then(() => socket.send(text, failed));
      this.close = () => socket.close();
    } else {
      const ended = (why: string): unknown => this.#replies.emit("reply", { outcome: (this.#ending ??= why) });
      const stream = openStream(target).on("data", answered);
      stream.on("error", (error) => ended(describe(error))).on("close", () => ended("closed"));
      this.#send = (text) => stream.write(text);
      this.close = () => stream.destroy();
    }
  }

  /** A datagram is padded to `bytes`. Its answer is not. */
  ask(bytes = 0): Promise<Reply> {
    if (this.#ending) return Promise.resolve({ outcome: this.#ending });
    const request = String(++this.#requests);
    return new Promise((resolve) => {
      const settle = (reply: Reply, answers = request): void => {
        if (answers !== request) return;
        clearTimeout(timer);
        this.#replies.off("reply", settle);
        resolve(reply);
      };
      // On a stalled machine the timer and the answer are due together, and the answer must win.
      const timer = setTimeout(() => setImmediate(settle, { outcome: "timeout" }), this.#timeoutMs);
      this.#replies.on("reply", settle);
      this.#send(request.padEnd(bytes));
    });
  }
}

export async function probe(target: Target): Promise<Reply> {
  const flow = new Flow(target);
  const reply = await flow.ask();
  flow.close();
  return reply;
}

export async function httpGet(target: Target, path: string): Promise<HttpReply> {
  const stream = openStream(target).setEncoding("utf8");
  stream.setTimeout(target.timeoutMs ?? 4 * DEFAULT_TIMEOUT_MS, () => stream.destroy(new Error("timeout")));
  stream.write(`GET ${path} HTTP/1.0\r\n\r\n`);
  try {
    const text = (await stream.toArray()).join("");
    return { status: Number(text.split(" ", 2)[1] ?? 0), body: text.slice(text.indexOf("\r\n\r\n") + 4) };
  } catch (error) {
    return { status: 0, body: describe(error as Error) };
  }
}
