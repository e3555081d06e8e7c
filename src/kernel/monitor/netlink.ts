// Node's event loop cannot wait on a netlink socket, and a thread that did would be lost to the pool. So it is polled.
// koffi can wait on one, but then a worker thread that ends crashes the process.
import { NativeSocket } from "../../../native/socket.js";
import { Errno } from "../../netlink/errors.js";
import { Bus, MESSAGE_HEADER_SIZE } from "../../netlink/wire.js";
import { systemClock, untilNext, type Cancel, type Clock } from "../../support/clock.js";
import { changeOf, encodeFilter, GROUPS } from "./codec.js";
import type { Monitor, NetworkChange } from "./interface.js";

const POLL_MS = 1000;
/** A flood is left to overflow the socket, rather than hold up the event loop. */
const MOST_PER_POLL = 1000;
/** Where a header has its type, in 16-bit words. */
const TYPE_INDEX = 2;

/** Its socket and timer exist only while it has a listener. */
export class NetlinkMonitor implements Monitor {
  private readonly listeners = new Set<(change: NetworkChange) => void>();
  /** Only a notification's type is read, so the rest of it is cut off. */
  private readonly header = new Uint16Array(MESSAGE_HEADER_SIZE / 2);
  private socket: NativeSocket | undefined;
  private cancelPoll: Cancel | undefined;
  private ignoredDevice = 0;

  constructor(private readonly clock: Clock = systemClock) {}

  subscribe(listener: (change: NetworkChange) => void): Cancel {
    this.listeners.add(listener);
    this.socket ??= this.open();
    this.cancelPoll ??= this.clock.after(untilNext(this.clock, POLL_MS), this.poll);
    return () => {
      this.listeners.delete(listener);
      if (this.listeners.size === 0) this.close();
    };
  }

  /** Call with the index of kube-ipvs0 before writing its addresses. */
  readonly ignoreDevice = (index: number): void => {
    if (index !== this.ignoredDevice) this.socket?.attachFilter(encodeFilter(index));
    this.ignoredDevice = index;
  };

  close(): void {
    this.cancelPoll?.();
    this.socket?.close();
    this.cancelPoll = this.socket = undefined;
  }

  private open(): NativeSocket | undefined {
    const socket = NativeSocket.open(Bus.route);
    if (typeof socket === "number") return undefined;
    // Without the filter we would only read the host more often.
    socket.attachFilter(encodeFilter(this.ignoredDevice));
    if (socket.bind(GROUPS) === 0) return socket;
    socket.close();
    return undefined;
  }

  private readonly poll = (): void => {
    this.cancelPoll = this.clock.after(untilNext(this.clock, POLL_MS), this.poll);
    // While there is no socket, as when descriptors have run out, every poll counts as a loss.
    const changes = this.socket ? this.drain(this.socket) : (["lost"] as const);
    this.socket ??= this.open();
    for (const change of changes) for (const listener of this.listeners) listener(change);
  };

  private drain(socket: NativeSocket): Set<NetworkChange> {
    const changes = new Set<NetworkChange>();
    const bytes = new Uint8Array(this.header.buffer);
    for (let count = 0; count < MOST_PER_POLL; count++) {
      const size = socket.receive(bytes);
      if (size === -Errno.EAGAIN) break;
      // The error is ENOBUFS. The kernel reports the next overflow only once the socket has been emptied.
      changes.add(size < 0 ? "lost" : changeOf(this.header[TYPE_INDEX] ?? 0));
    }
    return changes;
  }
}
