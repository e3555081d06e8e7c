import { writeAddress, type Address } from "../model/address.js";
import { NetlinkError } from "./errors.js";
import {
  align,
  ATTRIBUTE_HEADER_SIZE,
  AttributeFlag,
  LITTLE_ENDIAN,
  MESSAGE_HEADER_SIZE,
  RequestFlag,
} from "./wire.js";

const CAPACITY = 32 * 1024;
const LONGEST_STRING = 255;
/** Above the size of any request of ours, so that single attributes need no check for room. */
const LONGEST_MESSAGE = 2048;

/** Builds requests in one reused buffer. All past `length` is zero, so padding needs no writing. */
export class MessageWriter {
  readonly bytes = Buffer.alloc(CAPACITY);
  length = 0;
  private readonly view = new DataView(this.bytes.buffer, this.bytes.byteOffset, CAPACITY);
  private lastMessageAt = 0;

  get hasRoom(): boolean {
    return this.length + LONGEST_MESSAGE <= CAPACITY;
  }

  clear(): void {
    this.truncate(0);
  }

  /** Adds the message that `encode` writes, starting with `begin`. Adds nothing if it throws. */
  append<T>(sequence: number, encode: (writer: MessageWriter, item: T) => void, item: T): void {
    const start = this.length;
    try {
      encode(this, item);
    } catch (error) {
      this.truncate(start);
      throw error;
    }
    this.view.setUint32(start, this.length - start, LITTLE_ENDIAN);
    this.view.setUint32(start + 8, sequence, LITTLE_ENDIAN);
    this.lastMessageAt = start;
  }

  acknowledgeLast(): void {
    const at = this.lastMessageAt + 6;
    this.view.setUint16(at, this.view.getUint16(at, LITTLE_ENDIAN) | RequestFlag.acknowledge, LITTLE_ENDIAN);
  }

  begin(type: number, flags = 0): void {
    this.view.setUint16(this.length + 4, type, LITTLE_ENDIAN);
    this.view.setUint16(this.length + 6, flags | RequestFlag.request, LITTLE_ENDIAN);
    this.length += MESSAGE_HEADER_SIZE;
  }

  /** Four one-byte fields of a family's fixed header. */
  headerBytes(first: number, second = 0, third = 0, fourth = 0): void {
    this.view.setUint32(this.length, (first << 24) | (second << 16) | (third << 8) | fourth);
    this.length += 4;
  }

  headerU32(value: number): void {
    this.view.setUint32(this.length, value, LITTLE_ENDIAN);
    this.length += 4;
  }

  u8(type: number, value: number): void {
    this.view.setUint8(this.attribute(type, 1), unsigned(value, 0xff));
  }

  u16(type: number, value: number): void {
    this.view.setUint16(this.attribute(type, 2), unsigned(value, 0xffff), LITTLE_ENDIAN);
  }

  u32(type: number, value: number): void {
    this.view.setUint32(this.attribute(type, 4), unsigned(value, 0xffffffff), LITTLE_ENDIAN);
  }

  u32Pair(type: number, first: number, second: number): void {
    const at = this.attribute(type, 8);
    this.view.setUint32(at, unsigned(first, 0xffffffff), LITTLE_ENDIAN);
    this.view.setUint32(at + 4, unsigned(second, 0xffffffff), LITTLE_ENDIAN);
  }

  bigEndian16(type: number, value: number): void {
    this.view.setUint16(this.attribute(type, 2), unsigned(value, 0xffff));
  }

  bigEndian32(type: number, value: number): void {
    this.view.setUint32(this.attribute(type, 4), unsigned(value, 0xffffffff));
  }

  string(type: number, text: string): void {
    const size = Buffer.byteLength(text);
    // The kernel would stop at a NUL, and so act on another name.
    if (size > LONGEST_STRING || text.includes("\0")) {
      throw new NetlinkError("unencodable", `a name must have at most ${LONGEST_STRING} bytes, and no NUL`);
    }
    this.bytes.write(text, this.attribute(type, size + 1));
  }

  /** Four or sixteen bytes, padded with zeros to `leastSize`. */
  address(type: number, address: Address, leastSize = 0): void {
    const size = writeAddress(address, this.bytes, this.length + ATTRIBUTE_HEADER_SIZE);
    this.attribute(type, Math.max(size, leastSize));
  }

  /** Returns the mark to give to `closeNest`. */
  openNest(type: number): number {
    return this.attribute(type | AttributeFlag.nested, 0) - ATTRIBUTE_HEADER_SIZE;
  }

  closeNest(mark: number): void {
    this.view.setUint16(mark, this.length - mark, LITTLE_ENDIAN);
  }

  /** Returns where the value goes. */
  private attribute(type: number, size: number): number {
    const at = this.length;
    this.view.setUint16(at, ATTRIBUTE_HEADER_SIZE + size, LITTLE_ENDIAN);
    this.view.setUint16(at + 2, type, LITTLE_ENDIAN);
    this.length = at + ATTRIBUTE_HEADER_SIZE + align(size);
    return at + ATTRIBUTE_HEADER_SIZE;
  }

  private truncate(length: number): void {
    this.bytes.fill(0, length, this.length);
    this.length = length;
  }
}

/** A number that wrapped round would name another port or table. */
function unsigned(value: number, largest: number): number {
  if (value >>> 0 === value && value <= largest) return value;
  throw new NetlinkError("unencodable", `${value} is not a whole number from 0 to ${largest}`);
}
