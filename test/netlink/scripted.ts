// A transport whose kernel is a function, so that netlink can be tested on any system.
import { Errno } from "../../src/netlink/errors.js";
import { ReceiveBuffer, type Message } from "../../src/netlink/reader.js";
import type { Transport } from "../../src/netlink/transport.js";
import { MessageType, ReplyFlag, RequestFlag } from "../../src/netlink/wire.js";
import { MessageWriter } from "../../src/netlink/writer.js";

/** A datagram, or an errno for `receive` to fail with. */
export type Reply = Buffer | number;
export type Script = (request: Message, socket: ScriptedSocket) => readonly Reply[];

export class ScriptedKernel {
  readonly sockets: ScriptedSocket[] = [];
  readonly sends: ("foreground" | "background")[] = [];
  /** While set, background sends never return. */
  hangs = false;

  constructor(public script: Script) {}

  readonly openTransport = (): Transport => {
    const socket = new ScriptedSocket(this);
    this.sockets.push(socket);
    return socket;
  };
}

export class ScriptedSocket implements Transport {
  readonly queue: Reply[] = [];
  closed = false;

  constructor(private readonly kernel: ScriptedKernel) {}

  send(bytes: Uint8Array, length: number, where: "foreground" | "background" = "foreground"): number {
    this.kernel.sends.push(where);
    for (const request of messagesIn(Buffer.from(bytes.subarray(0, length)))) {
      this.queue.push(...this.kernel.script(request, this));
    }
    return length;
  }

  receive(buffer: Uint8Array): number {
    const reply = this.queue.shift() ?? Errno.EAGAIN;
    if (typeof reply === "number") return -reply;
    reply.copy(buffer);
    return reply.length;
  }

  sendInBackground(bytes: Uint8Array, length: number): Promise<number> {
    return new Promise((resolve) => {
      if (!this.kernel.hangs) resolve(this.send(bytes, length, "background"));
    });
  }

  receiveInBackground(buffer: Uint8Array): Promise<number> {
    return Promise.resolve(this.receive(buffer));
  }

  close(): void {
    this.closed = true;
  }
}

export function messagesIn(datagram: Buffer): Message[] {
  const messages: Message[] = [];
  new ReceiveBuffer(datagram).forEachMessage(datagram.length, (message) => messages.push(message));
  return messages;
}

const writer = new MessageWriter();

export function encoded(encode: (writer: MessageWriter) => void, sequence = 1): Buffer {
  writer.clear();
  writer.append(sequence, encode, undefined);
  return Buffer.from(writer.bytes.subarray(0, writer.length));
}

type Asked = Pick<Message, "sequence" | "flags">;

export function reply(request: Asked, body: (writer: MessageWriter) => void, flags = 0, type = 16): Buffer {
  return encoded((writer) => {
    writer.begin(type, flags);
    body(writer);
  }, request.sequence);
}

/** As the kernel does, says nothing of a success unless asked. */
export function acknowledge(request: Asked, errno = 0, explanation?: string): Buffer[] {
  if (errno === 0 && !(request.flags & RequestFlag.acknowledge)) return [];
  const body = (writer: MessageWriter): void => {
    for (const word of [-errno, 0, 0, request.sequence, 0]) writer.headerU32(word);
    if (explanation !== undefined) writer.string(1, explanation);
  };
  return [reply(request, body, ReplyFlag.capped | (explanation ? ReplyFlag.explained : 0), MessageType.error)];
}

export function done(request: Asked, errno = 0, flags = 0): Buffer {
  return reply(request, (writer) => writer.headerU32(-errno), flags, MessageType.done);
}

export function isDump(request: Asked): boolean {
  return (request.flags & RequestFlag.dump) === RequestFlag.dump;
}
