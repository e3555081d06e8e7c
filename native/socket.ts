// The only code that calls libc. It moves bytes, and knows nothing of what they mean.
import { createRequire } from "node:module";
import type { KoffiFunc } from "koffi";

const AF_NETLINK = 16;
const SOCK_RAW = 3;
const SOCK_CLOEXEC = 0x80000;
const SOL_SOCKET = 1;
const SO_ATTACH_FILTER = 26;
const FILTER_INSTRUCTION_SIZE = 8;
const MSG_TRUNC = 0x20;
const MSG_DONTWAIT = 0x40;

type Transfer = KoffiFunc<(descriptor: number, bytes: Uint8Array, length: number, flags: number) => number>;

interface Libc {
  readonly socket: (domain: number, type: number, protocol: number) => number;
  readonly setsockopt: (descriptor: number, level: number, name: number, value: Int32Array, size: number) => number;
  readonly bind: (descriptor: number, address: Uint8Array, size: number) => number;
  readonly attachFilter: (descriptor: number, program: Uint8Array) => number;
  readonly send: Transfer;
  readonly recv: Transfer;
  readonly close: (descriptor: number) => number;
  readonly errno: () => number;
}

let loaded: Libc | undefined;

function loadLibc(): Libc {
  const koffi = createRequire(import.meta.url)("koffi") as typeof import("koffi");
  // The process's own symbols, so that glibc and musl both work.
  const self = koffi.load(null);
  const filter = koffi.struct({ length: "ushort", instructions: "void *" });
  const setFilter = self.func("setsockopt", "int", ["int", "int", "int", koffi.pointer(filter), "uint32_t"]);
  return {
    socket: self.func("socket", "int", ["int", "int", "int"]),
    setsockopt: self.func("setsockopt", "int", ["int", "int", "int", "void *", "uint32_t"]),
    bind: self.func("bind", "int", ["int", "void *", "uint32_t"]),
    attachFilter(descriptor, instructions) {
      const program = { length: instructions.length / FILTER_INSTRUCTION_SIZE, instructions };
      return setFilter(descriptor, SOL_SOCKET, SO_ATTACH_FILTER, program, koffi.sizeof(filter)) as number;
    },
    send: self.func("send", "long", ["int", "void *", "size_t", "int"]),
    recv: self.func("recv", "long", ["int", "void *", "size_t", "int"]),
    close: self.func("close", "int", ["int"]),
    errno: koffi.errno,
  };
}

/** A netlink socket to the kernel. As in the kernel, a negative result is an errno. */
export class NativeSocket {
  private backgroundCalls = 0;
  private closed = false;

  private constructor(
    private readonly libc: Libc,
    private readonly descriptor: number,
  ) {}

  static open(protocol: number): NativeSocket | number {
    const libc = (loaded ??= loadLibc());
    const descriptor = libc.socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    return descriptor < 0 ? -libc.errno() : new NativeSocket(libc, descriptor);
  }

  setOption(level: number, name: number, value: number): number {
    return this.resultOf(this.libc.setsockopt(this.descriptor, level, name, Int32Array.of(value), 4));
  }

  /** Subscribes to the multicast groups whose bits are set. */
  bind(groups: number): number {
    const address = Uint32Array.of(0, 0, groups).buffer;
    new Uint16Array(address)[0] = AF_NETLINK;
    return this.resultOf(this.libc.bind(this.descriptor, new Uint8Array(address), address.byteLength));
  }

  /** Replaces the socket's classic BPF program. */
  attachFilter(program: Uint8Array): number {
    return this.resultOf(this.libc.attachFilter(this.descriptor, program));
  }

  send(bytes: Uint8Array, length: number): number {
    return this.resultOf(this.libc.send(this.descriptor, bytes, length, 0));
  }

  receive(buffer: Uint8Array): number {
    return this.resultOf(this.libc.recv(this.descriptor, buffer, buffer.length, MSG_DONTWAIT | MSG_TRUNC));
  }

  sendInBackground(bytes: Uint8Array, length: number): Promise<number> {
    return this.inBackground(this.libc.send, bytes, length, 0);
  }

  receiveInBackground(buffer: Uint8Array): Promise<number> {
    return this.inBackground(this.libc.recv, buffer, buffer.length, MSG_DONTWAIT | MSG_TRUNC);
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.releaseIfUnused();
  }

  /** Were the number freed sooner, a call still queued for a thread could land on whatever file took it next. */
  private releaseIfUnused(): void {
    if (this.closed && this.backgroundCalls === 0) this.libc.close(this.descriptor);
  }

  private resultOf(returned: number): number {
    return returned < 0 ? -this.libc.errno() : returned;
  }

  private inBackground(transfer: Transfer, bytes: Uint8Array, length: number, flags: number): Promise<number> {
    return new Promise((resolve, reject) => {
      transfer.async(this.descriptor, bytes, length, flags, (error: Error | null, returned: number) => {
        if (error) reject(error);
        else resolve(this.resultOf(returned));
        this.backgroundCalls--;
        this.releaseIfUnused();
      });
      this.backgroundCalls++;
    });
  }
}
