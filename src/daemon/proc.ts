// What Linux tells any user about processes. On other systems, and for a process that has gone, nothing is known.
import { readFileSync, readlinkSync, statSync } from "node:fs";

const CAP_NET_ADMIN = 1n << 12n;

export interface ProcessStatus {
  readonly parent: number;
  readonly uid: number;
  readonly netAdmin: boolean;
}

export class Proc {
  constructor(readonly root = "/proc") {}

  /** Only UTF-8 is read without a buffer, which counts when every process is looked at. */
  read(path: string): string | undefined {
    try {
      return readFileSync(`${this.root}/${path}`, "utf8");
    } catch {
      return undefined;
    }
  }

  /** Each namespace's files have inodes of their own. Unlike `ns/net`, they need no right to trace the process. */
  networkNamespace(pid: number | "self"): bigint | undefined {
    try {
      return statSync(`${this.root}/${pid}/net/dev`, { bigint: true }).ino;
    } catch {
      return undefined;
    }
  }

  /** Our own, by its number. */
  mountNamespace(): string | undefined {
    try {
      return readlinkSync(`${this.root}/self/ns/mnt`).replace(/\D/g, "");
    } catch {
      return undefined;
    }
  }

  status(pid: number | "self"): ProcessStatus | undefined {
    const pattern = /^PPid:\s+(\d+)$.*^Uid:\s+\d+\s+(\d+).*^CapEff:\s+([\da-f]+)$/ms;
    const [, parent, uid, capabilities] = pattern.exec(this.read(`${pid}/status`) ?? "") ?? [];
    if (capabilities === undefined) return undefined;
    return { parent: Number(parent), uid: Number(uid), netAdmin: (BigInt(`0x${capabilities}`) & CAP_NET_ADMIN) !== 0n };
  }
}

/** Root, or the user we run as. */
export function isTrustedUser(uid: number): boolean {
  return uid === 0 || uid === process.geteuid?.();
}
