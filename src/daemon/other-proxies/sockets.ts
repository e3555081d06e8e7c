// The sockets of this network namespace, which /proc/net lists whatever PID namespace owns them.
import { open } from "node:fs/promises";
import { endianness } from "node:os";
import { parseAddress, readAddress, type Address } from "../../model/address.js";
import type { Proc } from "../proc.js";

export interface BoundSocket {
  readonly address: Address;
  readonly port: number;
  readonly uid: number;
  /** Unique among open sockets. */
  readonly inode: string;
}

const TCP_LISTEN = "0A";

/** Listening TCP sockets, or all UDP sockets, of both families. */
export async function boundSockets(proc: Proc, protocol: "tcp" | "udp"): Promise<BoundSocket[]> {
  const tables = [protocol, `${protocol}6`].map((name) => readTable(`${proc.root}/net/${name}`, protocol === "tcp"));
  return (await Promise.all(tables)).flat();
}

async function readTable(path: string, listenersOnly: boolean): Promise<BoundSocket[]> {
  const sockets: BoundSocket[] = [];
  // Absent off Linux, and for a family that the kernel lacks.
  const file = await open(path).catch(() => undefined);
  if (file === undefined) return sockets;
  try {
    for await (const line of file.readLines()) {
      const [, local = "", , state, , , , uid, , inode = ""] = line.trim().split(/\s+/);
      const [host = "", port] = local.split(":");
      if (port === undefined) continue;
      // Listeners come first, and a busy node has a million connections after them.
      if (listenersOnly && state !== TCP_LISTEN) break;
      sockets.push({ address: decodeAddress(host), port: parseInt(port, 16), uid: Number(uid), inode });
    }
    return sockets;
  } finally {
    await file.close();
  }
}

/** Hexadecimal 32-bit words, each in host order. */
function decodeAddress(hex: string): Address {
  const bytes = Buffer.from(hex, "hex");
  if (endianness() === "LE") bytes.swap32();
  const address = readAddress(bytes.length === 4 ? "IPv4" : "IPv6", bytes, 0);
  return parseAddress(address) ?? address;
}
