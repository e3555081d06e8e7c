import { sleep, type Clock } from "../support/clock.js";
import { Errno, NetlinkError, refusal } from "./errors.js";
import { ReceiveBuffer, type Message } from "./reader.js";
import type { Transport } from "./transport.js";
import { MessageWriter } from "./writer.js";

/** How long the kernel may stay silent. Loading a module on a busy node takes seconds. */
export const DEADLINE_MS = 20_000;
const LONGEST_PAUSE_MS = 250;
/** Twice the largest datagram of a dump. */
const RECEIVE_SIZE = 64 * 1024;
const SLICE_MS = 10;
/** Reading the clock can be a system call, so it is read once in this many bytes. Each datagram adds a fixed cost. */
const BYTES_PER_CLOCK_READ = 24 * 1024;
const BYTES_PER_DATAGRAM = 1024;
const LAST_SEQUENCE = 2 ** 30;

export type Visit = (message: Message) => void;

/** One socket, used for one exchange at a time. After a method throws, it is fit only to be closed. */
export class Connection {
  readonly writer = new MessageWriter();
  private readonly buffer = new ReceiveBuffer(Buffer.allocUnsafeSlow(RECEIVE_SIZE));
  private sequence = 1;
  private silentSince: number | undefined;
  private sliceStart: number | undefined;
  private bytesSinceGlance = 0;
  private closed = false;

  constructor(
    private readonly transport: Transport,
    private readonly clock: Clock,
  ) {}

  /** Empties the writer, and returns the first of `count` fresh sequence numbers. */
  startRequests(count: number): number {
    if (this.sequence + count > LAST_SEQUENCE) this.sequence = 1;
    this.writer.clear();
    this.silentSince = undefined;
    this.sequence += count;
    return this.sequence - count;
  }

  send(): void {
    checkSent(this.open().send(this.writer.bytes, this.writer.length));
  }

  async sendInBackground(): Promise<void> {
    checkSent(await this.withDeadline(this.open().sendInBackground(this.writer.bytes, this.writer.length)));
  }

  /** Visits the messages of the next datagram. False if there is none yet. */
  receive(visit: Visit): boolean {
    return this.deliver(this.open().receive(this.buffer.bytes), visit);
  }

  async receiveInBackground(visit: Visit): Promise<boolean> {
    return this.deliver(await this.withDeadline(this.open().receiveInBackground(this.buffer.bytes)), visit);
  }

  /** Restarts the timeout. Do not call it for a stray reply to another request. */
  noteProgress(): void {
    this.silentSince = undefined;
  }

  /** Replies are nearly always there when `send` returns, so a late one is polled for. */
  async pause(): Promise<void> {
    const now = this.clock.now();
    const waitedMs = now - (this.silentSince ??= now);
    if (waitedMs >= DEADLINE_MS) throw overdue();
    await sleep(this.clock, Math.min(1 + waitedMs, LONGEST_PAUSE_MS, DEADLINE_MS - waitedMs));
  }

  /** Whether it is time to `yieldToEventLoop`. */
  get winded(): boolean {
    if (this.bytesSinceGlance < BYTES_PER_CLOCK_READ) return false;
    this.bytesSinceGlance = 0;
    const now = this.clock.now();
    return now - (this.sliceStart ??= now) >= SLICE_MS;
  }

  async yieldToEventLoop(): Promise<void> {
    await this.clock.yieldToEventLoop();
    this.sliceStart = this.clock.now();
  }

  close(): void {
    this.closed = true;
    this.transport.close();
  }

  private open(): Transport {
    if (this.closed) throw closedError();
    return this.transport;
  }

  private deliver(size: number, visit: Visit): boolean {
    if (size === 0 || size === -Errno.EAGAIN || size === -Errno.EINTR) return false;
    if (size === -Errno.ENOBUFS) {
      throw new NetlinkError("interrupted", "replies were lost: the receive buffer overflowed", Errno.ENOBUFS);
    }
    if (size < 0) throw new NetlinkError("interrupted", `cannot read replies: ${refusal(-size).message}`, -size);
    if (size > RECEIVE_SIZE) throw new NetlinkError("interrupted", `a reply of ${size} bytes was cut short`);
    this.bytesSinceGlance += size + BYTES_PER_DATAGRAM;
    this.buffer.forEachMessage(size, visit);
    return true;
  }

  private withDeadline(call: Promise<number>): Promise<number> {
    return new Promise((resolve, reject) => {
      const cancel = this.clock.after(DEADLINE_MS, () => reject(overdue()));
      call.then(resolve, reject).finally(cancel).catch(reject);
    });
  }
}

export function closedError(): NetlinkError {
  return new NetlinkError("interrupted", "the netlink client is closed");
}

function overdue(): NetlinkError {
  return new NetlinkError("timeout", `the kernel did not answer within ${DEADLINE_MS / 1000} s`);
}

function checkSent(result: number): void {
  if (result < 0) throw refusal(-result, "cannot send to the kernel");
}
