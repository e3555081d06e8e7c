// Views into a receive buffer, good until the next receive. Every read is checked against its bounds.
import { readAddress, type Address, type Family } from "../model/address.js";
import { malformed, refusal, type NetlinkError } from "./errors.js";
import { align, ATTRIBUTE_HEADER_SIZE, LITTLE_ENDIAN, MESSAGE_HEADER_SIZE, MessageType, ReplyFlag } from "./wire.js";

const TYPE_MASK = 0x3fff;
/** We read no attribute with a higher type. */
const INDEXED_TYPES = 32;
const EXPLANATION = 1;

export class ReceiveBuffer {
  readonly view: DataView;

  constructor(readonly bytes: Buffer) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Visits each message of a datagram of the given size. */
  forEachMessage(size: number, visit: (message: Message) => void): void {
    for (let at = 0; at < size;) {
      const length = at + MESSAGE_HEADER_SIZE <= size ? this.view.getUint32(at, LITTLE_ENDIAN) : 0;
      if (length < MESSAGE_HEADER_SIZE || at + length > size) throw malformed("a message has an impossible length");
      visit(new Message(this, at, at + length));
      at += align(length);
    }
  }
}

/** Fixed fields, then attributes. */
export class Payload {
  constructor(
    private readonly buffer: ReceiveBuffer,
    private readonly start: number,
    private readonly end: number,
  ) {}

  get size(): number {
    return this.end - this.start;
  }

  u8(offset: number): number {
    return this.buffer.view.getUint8(this.locate(offset, 1));
  }

  u16(offset: number): number {
    return this.buffer.view.getUint16(this.locate(offset, 2), LITTLE_ENDIAN);
  }

  u32(offset: number): number {
    return this.buffer.view.getUint32(this.locate(offset, 4), LITTLE_ENDIAN);
  }

  address(offset: number, family: Family): Address {
    return readAddress(family, this.buffer.bytes, this.locate(offset, family === "IPv4" ? 4 : 16));
  }

  slice(offset: number, size: number): Payload {
    const at = this.locate(offset, size);
    return new Payload(this.buffer, at, at + size);
  }

  attributes(offset: number): Attributes {
    return new Attributes(this.buffer, this.locate(offset, 0), this.end);
  }

  private locate(offset: number, size: number): number {
    if (offset + size > this.size) throw malformed("a header is cut short");
    return this.start + offset;
  }
}

export class Message extends Payload {
  readonly type: number;
  readonly flags: number;
  readonly sequence: number;

  constructor(buffer: ReceiveBuffer, start: number, end: number) {
    super(buffer, start + MESSAGE_HEADER_SIZE, end);
    this.type = buffer.view.getUint16(start + 4, LITTLE_ENDIAN);
    this.flags = buffer.view.getUint16(start + 6, LITTLE_ENDIAN);
    this.sequence = buffer.view.getUint32(start + 8, LITTLE_ENDIAN);
  }
}

/** Asking for an absent attribute is an error: check an optional one with `has`. */
export class Attributes {
  private readonly offsets = new Array<number | undefined>(INDEXED_TYPES);

  constructor(
    private readonly buffer: ReceiveBuffer,
    private readonly start: number,
    private readonly end: number,
  ) {
    for (let at = start; at < end; at += align(this.lengthAt(at))) {
      if (at + ATTRIBUTE_HEADER_SIZE > end) throw malformed("an attribute is cut short");
      const type = buffer.view.getUint16(at + 2, LITTLE_ENDIAN) & TYPE_MASK;
      if (type < INDEXED_TYPES) this.offsets[type] = at;
    }
  }

  has(type: number): boolean {
    return this.offsets[type] !== undefined;
  }

  u8(type: number): number {
    return this.buffer.view.getUint8(this.locate(type, 1));
  }

  u16(type: number): number {
    return this.buffer.view.getUint16(this.locate(type, 2), LITTLE_ENDIAN);
  }

  u32(type: number): number {
    return this.buffer.view.getUint32(this.locate(type, 4), LITTLE_ENDIAN);
  }

  u64(type: number): bigint {
    return this.buffer.view.getBigUint64(this.locate(type, 8), LITTLE_ENDIAN);
  }

  bigEndian16(type: number): number {
    return this.buffer.view.getUint16(this.locate(type, 2));
  }

  bigEndian32(type: number): number {
    return this.buffer.view.getUint32(this.locate(type, 4));
  }

  address(type: number, family: Family): Address {
    return readAddress(family, this.buffer.bytes, this.locate(type, family === "IPv4" ? 4 : 16));
  }

  string(type: number): string {
    const start = this.locate(type, 0);
    const limit = this.endOf(start);
    let end = start;
    while (end < limit && this.buffer.bytes[end] !== 0) end++;
    return this.buffer.bytes.toString("utf8", start, end);
  }

  /** A copy, which outlasts the next receive. */
  bytes(type: number): Buffer {
    const start = this.locate(type, 0);
    return Buffer.from(this.buffer.bytes.subarray(start, this.endOf(start)));
  }

  payload(type: number): Payload {
    const start = this.locate(type, 0);
    return new Payload(this.buffer, start, this.endOf(start));
  }

  nested(type: number): Attributes {
    const start = this.locate(type, 0);
    return new Attributes(this.buffer, start, this.endOf(start));
  }

  /** Reads these attributes as a list of containers, whatever their types. */
  mapNested<T>(decode: (item: Attributes) => T): T[] {
    const items: T[] = [];
    for (let at = this.start; at < this.end; at += align(this.lengthAt(at))) {
      items.push(decode(new Attributes(this.buffer, at + ATTRIBUTE_HEADER_SIZE, at + this.lengthAt(at))));
    }
    return items;
  }

  private lengthAt(at: number): number {
    const length = this.buffer.view.getUint16(at, LITTLE_ENDIAN);
    if (length < ATTRIBUTE_HEADER_SIZE || at + length > this.end)
      throw malformed("an attribute has an impossible length");
    return length;
  }

  private endOf(valueAt: number): number {
    const at = valueAt - ATTRIBUTE_HEADER_SIZE;
    return at + this.buffer.view.getUint16(at, LITTLE_ENDIAN);
  }

  private locate(type: number, size: number): number {
    const at = this.offsets[type];
    if (at === undefined) throw malformed(`attribute ${type} is missing`);
    const valueAt = at + ATTRIBUTE_HEADER_SIZE;
    if (valueAt + size > this.endOf(valueAt)) throw malformed(`attribute ${type} is too short`);
    return valueAt;
  }
}

/** The error in an acknowledgement or at the end of a dump, if there is one. */
export function refusalIn(message: Message): NetlinkError | undefined {
  const errno = -(message.u32(0) | 0);
  if (errno <= 0) return undefined;
  if (!(message.flags & ReplyFlag.explained)) return refusal(errno);
  // An acknowledgement quotes the request, or only its header, before the explanation.
  let quoted = 0;
  if (message.type === MessageType.error)
    quoted = message.flags & ReplyFlag.capped ? MESSAGE_HEADER_SIZE : message.u32(4);
  const details = message.attributes(4 + 4 * Math.ceil(quoted / 4));
  return refusal(errno, details.has(EXPLANATION) ? details.string(EXPLANATION) : undefined);
}
