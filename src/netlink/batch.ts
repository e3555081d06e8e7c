import type { Connection } from "./connection.js";
import { asNetlinkError, type NetlinkError } from "./errors.js";
import { refusalIn, type Message } from "./reader.js";
import { MessageType } from "./wire.js";
import type { MessageWriter } from "./writer.js";

/** One request per item, many to a datagram. */
export interface Requests<T> {
  readonly encode: (writer: MessageWriter, item: T) => void;
  /** Whether the kernel may take long over this one, as when it loads a module. */
  readonly isSlow?: (item: T) => boolean;
  /** For requests that are answered with data. */
  readonly onReply?: (message: Message, index: number) => void;
  /** Writes the messages around a transaction of one item. They share its number, so their errors are its own. */
  readonly enclose?: (writer: MessageWriter, edge: "begin" | "end") => void;
}

/** What went wrong, by the index of the item. */
export type Outcomes = Map<number, NetlinkError>;

// A default receive buffer holds about 250 errors, or 48 replies of a page each.
const MOST_WRITES = 192;
const MOST_READS = 32;
/** Up to this many writes are quicker than a hand-over to a thread. More could hold up the event loop. */
const MOST_WRITES_IN_FOREGROUND = 24;

/** As many requests as one datagram should carry. Errors always come back, so only the last asks to be acknowledged. */
export class Batch<T> {
  readonly end: number;
  /** Added to a reply's sequence number, gives the index of its item. */
  private readonly base: number;
  private readonly background: boolean;
  private last: number | undefined;

  constructor(
    readonly connection: Connection,
    items: readonly T[],
    readonly start: number,
    private readonly requests: Requests<T>,
    private readonly outcomes: Outcomes,
  ) {
    const count = Math.min(items.length - start, requests.onReply ? MOST_READS : MOST_WRITES);
    this.base = start - connection.startRequests(count);
    this.background = !requests.onReply && count > MOST_WRITES_IN_FOREGROUND;
    let index = start;
    if (requests.enclose) connection.writer.append(start - this.base, requests.enclose, "begin");
    for (; index < start + count && connection.writer.hasRoom; index++) {
      const item = items[index] as T;
      try {
        connection.writer.append(index - this.base, requests.encode, item);
        this.background ||= requests.isSlow?.(item) ?? false;
        this.last = index;
      } catch (error) {
        outcomes.set(index, asNetlinkError(error));
      }
    }
    this.end = index;
  }

  /** Throws if the fate of some requests is unknown. */
  async exchange(): Promise<void> {
    const { connection } = this;
    if (this.last === undefined) return;
    connection.writer.acknowledgeLast();
    if (this.requests.enclose) connection.writer.append(this.last - this.base, this.requests.enclose, "end");
    if (this.background) await connection.sendInBackground();
    else connection.send();
    while (this.awaitsReply()) {
      if (!connection.receive(this.visit)) await connection.pause();
      else if (connection.winded) await connection.yieldToEventLoop();
    }
  }

  private awaitsReply(): boolean {
    return this.last !== undefined;
  }

  private readonly visit = (message: Message): void => {
    const index = this.base + message.sequence;
    if (index < this.start || index >= this.end) return;
    if (message.type === MessageType.error) {
      const error = refusalIn(message);
      if (error) this.outcomes.set(index, error);
      if (index === this.last) this.last = undefined;
    } else if (message.type >= MessageType.firstOfFamily) {
      this.requests.onReply?.(message, index);
    }
  };
}
