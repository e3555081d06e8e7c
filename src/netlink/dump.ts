import type { Connection } from "./connection.js";
import { NetlinkError } from "./errors.js";
import { refusalIn, type Message } from "./reader.js";
import { MessageType, ReplyFlag } from "./wire.js";
import type { MessageWriter } from "./writer.js";

export interface Listing<Query, Entry> {
  readonly encode: (writer: MessageWriter, query: Query) => void;
  /** Adds to `entries` whatever the message holds that is of interest. */
  readonly decode: (message: Message, entries: Entry[], query: Query) => void;
}

/** The progress of one dump. The constructor encodes the request, and the caller sends it. */
export class Dump<Query, Entry> {
  readonly entries: Entry[] = [];
  done = false;
  /** The table changed meanwhile, so entries may be missing. */
  inconsistent = false;
  private readonly sequence: number;

  constructor(
    private readonly connection: Connection,
    private readonly listing: Listing<Query, Entry>,
    private readonly query: Query,
  ) {
    this.sequence = connection.startRequests(1);
    connection.writer.append(this.sequence, listing.encode, query);
  }

  readonly visit = (message: Message): void => {
    if (message.sequence !== this.sequence || this.done) return;
    this.connection.noteProgress();
    if (message.flags & ReplyFlag.dumpInterrupted) this.inconsistent = true;
    if (message.type >= MessageType.firstOfFamily) {
      this.listing.decode(message, this.entries, this.query);
    } else if (message.type === MessageType.done || message.type === MessageType.error) {
      const error = refusalIn(message);
      if (error) throw error;
      this.done = message.type === MessageType.done;
    }
  };
}

export function inconsistentDump(): NetlinkError {
  return new NetlinkError("interrupted", "the table kept changing while it was being listed");
}
