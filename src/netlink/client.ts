import { sleep, systemClock, type Clock } from "../support/clock.js";
import { Batch, type Outcomes, type Requests } from "./batch.js";
import { closedError, Connection } from "./connection.js";
import { Dump, inconsistentDump, type Listing } from "./dump.js";
import { asNetlinkError, type NetlinkError } from "./errors.js";
import type { Transport } from "./transport.js";

const MOST_IDLE_SOCKETS = 2;
const DUMP_ATTEMPTS = 6;
const DUMP_RETRY_STEP_MS = 10;

/**
 * Talks to one netlink bus. Each call has its sockets to itself, so none waits for another, and calls that overlap have
 * no order. A socket whose exchange failed is closed, so that its late replies cannot reach the next call.
 */
export class NetlinkClient {
  private readonly idle: Connection[] = [];
  private readonly busy = new Set<Connection>();
  private closed = false;

  constructor(
    private readonly openTransport: () => Transport,
    private readonly clock: Clock = systemClock,
  ) {}

  /** Sends one request per item, in order, and returns the errors. One whose fate is unknown counts as failed. */
  async request<T>(items: readonly T[], requests: Requests<T>): Promise<Outcomes> {
    const outcomes: Outcomes = new Map();
    const fail = (start: number, end: number, error: NetlinkError): void => {
      for (let index = start; index < end; index++) if (!outcomes.has(index)) outcomes.set(index, error);
    };
    const encodeFrom = (start: number): Batch<T> | undefined => {
      try {
        return start < items.length ? new Batch(this.borrow(), items, start, requests, outcomes) : undefined;
      } catch (thrown) {
        fail(start, items.length, asNetlinkError(thrown));
        return undefined;
      }
    };
    for (let batch = encodeFrom(0), next; batch !== undefined; batch = next) {
      const exchange = batch.exchange();
      // Encoded while the kernel works on this one, but sent only after it.
      next = encodeFrom(batch.end);
      try {
        await exchange;
        this.giveBack(batch.connection);
      } catch (thrown) {
        this.discard(batch.connection);
        const error = asNetlinkError(thrown);
        // A silent kernel may still be at work: later writes could overtake, and each would wait as long again.
        const givesUp = error.fault === "timeout";
        fail(batch.start, givesUp ? items.length : batch.end, error);
        if (!givesUp) continue;
        this.discard(next?.connection);
        break;
      }
    }
    return outcomes;
  }

  /** One whole dump per query. The kernel runs one at a time on a socket, so they cannot share a datagram. */
  async dumpEach<Query, Entry>(queries: readonly Query[], listing: Listing<Query, Entry>): Promise<Entry[][]> {
    const lists: Entry[][] = [];
    const connection = this.borrow();
    try {
      for (let attempt = 1; lists.length < queries.length;) {
        const dump = new Dump(connection, listing, queries[lists.length] as Query);
        connection.send();
        while (!dump.done) {
          if (!connection.receive(dump.visit)) await connection.pause();
          else if (connection.winded) await connection.yieldToEventLoop();
        }
        if (dump.inconsistent) {
          if (attempt === DUMP_ATTEMPTS) throw inconsistentDump();
          await sleep(this.clock, DUMP_RETRY_STEP_MS * attempt++);
        } else {
          lists.push(dump.entries);
          attempt = 1;
        }
      }
    } catch (error) {
      this.discard(connection);
      throw error;
    }
    this.giveBack(connection);
    return lists;
  }

  /** A dump too big to hold, a datagram at a time. The kernel scans inside each call, so all run in the background. */
  async *stream<Query, Entry>(query: Query, listing: Listing<Query, Entry>): AsyncGenerator<Entry[]> {
    const connection = this.borrow();
    try {
      const dump = new Dump(connection, listing, query);
      await connection.sendInBackground();
      while (!dump.done) {
        if (!(await connection.receiveInBackground(dump.visit))) await connection.pause();
        if (dump.entries.length > 0) yield dump.entries.splice(0);
      }
      if (dump.inconsistent) throw inconsistentDump();
    } finally {
      // The reader may have left halfway, and only closing the socket ends a dump.
      this.discard(connection);
    }
  }

  /** Calls in progress fail. */
  close(): void {
    this.closed = true;
    for (const connection of [...this.idle.splice(0), ...this.busy]) this.discard(connection);
  }

  private borrow(): Connection {
    if (this.closed) throw closedError();
    const connection = this.idle.pop() ?? new Connection(this.openTransport(), this.clock);
    this.busy.add(connection);
    return connection;
  }

  private giveBack(connection: Connection): void {
    if (this.busy.delete(connection) && this.idle.length < MOST_IDLE_SOCKETS) this.idle.push(connection);
    else connection.close();
  }

  private discard(connection: Connection | undefined): void {
    if (!connection) return;
    this.busy.delete(connection);
    connection.close();
  }
}
