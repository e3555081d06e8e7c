/** Node can neither enter a network namespace nor open an SCTP socket, but it can adopt a descriptor. */
import { createSocket, type Socket as DatagramSocket } from "node:dgram";
import { closeSync, openSync } from "node:fs";
import { isIPv6 } from "node:net";
import { getSystemErrorName } from "node:util";
import koffi from "koffi";
import type { Place, Protocol } from "../topology.js";

const libc = koffi.load("libc.so.6");
const setns = libc.func("int setns(int fd, int type)");
const socket = libc.func("int socket(int domain, int type, int protocol)");
const bind = libc.func("int bind(int fd, const void *address, int length)");
const setsockopt = libc.func("int setsockopt(int fd, int level, int name, const void *value, int length)");
const inetPton = libc.func("int inet_pton(int family, const char *text, void *bytes)");

const [AF_INET, AF_INET6, SOCK_STREAM, SOCK_DGRAM, SOCK_CLOEXEC] = [2, 10, 1, 2, 0x80000];
const [SOL_SOCKET, SO_REUSEADDR, SO_LINGER, SO_MARK] = [1, 2, 13, 36];
const PROTOCOL_NUMBERS = { TCP: 6, UDP: 17, SCTP: 132 };

export interface SocketOptions {
  /** The mark on every packet that the socket sends. */
  readonly mark?: number;
  /** Ends a connection with a reset, which IPVS remembers for ten seconds and not for two minutes. */
  readonly abortive?: boolean;
}

export interface Binding extends SocketOptions {
  readonly place: Place;
  readonly protocol: Protocol;
  readonly address: string;
  readonly port: number;
}

const home = openSync("/proc/self/ns/net", "r");

function checked(call: string, result: number): number {
  if (result < 0) throw new Error(`${call}: ${getSystemErrorName(-koffi.errno())}`);
  return result;
}

function inPlace<T>(place: Place, action: () => T): T {
  if (place === "node") return action();
  const namespace = openSync(`/run/netns/${place}`, "r");
  try {
    checked("setns", setns(namespace, 0));
    return action();
  } finally {
    setns(home, 0);
    closeSync(namespace);
  }
}

function setOption(fd: number, name: number, ...fields: number[]): void {
  const value = Int32Array.from(fields);
  checked("setsockopt", setsockopt(fd, SOL_SOCKET, name, value, value.byteLength));
}

export function boundDescriptor({ place, protocol, address, port, mark, abortive }: Binding): number {
  const family = isIPv6(address) ? AF_INET6 : AF_INET;
  const type = (protocol === "UDP" ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC;
  const fd = inPlace(place, () => checked("socket", socket(family, type, PROTOCOL_NUMBERS[protocol])));
  const name = Buffer.alloc(28);
  name.writeUInt16LE(family, 0);
  name.writeUInt16BE(port, 2);
  inetPton(family, address, name.subarray(family === AF_INET6 ? 8 : 4));
  if (port !== 0) setOption(fd, SO_REUSEADDR, 1);
  if (mark) setOption(fd, SO_MARK, mark);
  if (abortive) setOption(fd, SO_LINGER, 1, 0);
  checked(`bind ${address} port ${port}`, bind(fd, name, name.length));
  return fd;
}

export function boundDatagramSocket(binding: Binding): DatagramSocket {
  return createSocket(isIPv6(binding.address) ? "udp6" : "udp4").bind({ fd: boundDescriptor(binding) });
}
