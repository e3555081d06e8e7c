import { createSocket, type Socket } from "node:dgram";
import { sleep, type Clock } from "../../support/clock.js";
import type { Log } from "../../support/log.js";
import { Proc } from "../proc.js";
import { KubeProxyPorts } from "./kube-proxy-ports.js";
import { Processes } from "./processes.js";
import { boundSockets } from "./sockets.js";

export interface OtherProxy {
  readonly proxy: "kube-proxy" | "ipvs-proxy";
  readonly evidence: string;
}

/** Where a kube-proxy may be listening now. */
export type PortsToCheck = () => readonly number[];

export interface DetectorOptions {
  readonly clock: Clock;
  readonly log: Log;
  readonly proc?: Proc;
  readonly lockPort?: number;
}

/** UDP, so it takes nothing from the health server that has the same number. */
const LOCK_PORT = 10256;
const POLL_WHILE_WAITING_MS = 250;
const POLL_WHILE_WRITING_MS = 2000;
const REMINDER_MS = 60_000;

/**
 * Finds a kube-proxy or another ipvs-proxy in this network namespace, so that only one of them writes.
 *
 * Copies of ipvs-proxy exclude each other by binding a loopback UDP port. That is atomic, ends with the process, needs
 * no shared file or PID namespace, and unlike an abstract socket has an owner that we can check.
 */
export class OtherProxyDetector {
  private readonly proc: Proc;
  private readonly processes: Processes;
  private readonly kubeProxyPorts: KubeProxyPorts;
  private lock: Socket | undefined;
  private warnedOfNoLock = false;

  constructor(private readonly options: DetectorOptions) {
    this.proc = options.proc ?? new Proc();
    this.processes = new Processes(this.proc, options.clock);
    this.kubeProxyPorts = new KubeProxyPorts(this.proc, this.processes);
  }

  /** Takes the lock if it is free, and keeps it until `release`. */
  async findOtherProxy(ports: PortsToCheck): Promise<OtherProxy | undefined> {
    const holder = await this.takeLock();
    if (holder !== undefined) return { proxy: "ipvs-proxy", evidence: holder };
    const pid = await this.processes.findKubeProxy();
    if (pid !== undefined) return { proxy: "kube-proxy", evidence: `process ${pid}` };
    const address = await this.kubeProxyPorts.find(ports());
    return address === undefined ? undefined : { proxy: "kube-proxy", evidence: `it answers on ${address}` };
  }

  /** Resolves once no other proxy is running, or the signal aborts. */
  async waitUntilAlone(
    signal: AbortSignal,
    ports: PortsToCheck,
    whileWaiting: (other: OtherProxy) => void,
  ): Promise<void> {
    const { clock, log } = this.options;
    let saidAt: number | undefined;
    for (let other = await this.findOtherProxy(ports); other !== undefined; other = await this.findOtherProxy(ports)) {
      if (signal.aborted) return;
      whileWaiting(other);
      if (saidAt === undefined || clock.now() - saidAt >= REMINDER_MS) {
        log.warn({ ...other }, "Another proxy is running on this node; waiting for it to stop, and writing nothing");
        saidAt = clock.now();
      }
      await sleep(clock, POLL_WHILE_WAITING_MS, signal);
    }
    if (saidAt !== undefined && !signal.aborted) log.info({}, "The other proxy has stopped; taking over");
  }

  /** Resolves once another proxy has started, or the signal aborts. */
  async waitForOtherProxy(signal: AbortSignal, ports: PortsToCheck): Promise<void> {
    do await sleep(this.options.clock, POLL_WHILE_WRITING_MS, signal);
    while (!signal.aborted && (await this.findOtherProxy(ports)) === undefined);
  }

  seesAllProcesses(): boolean {
    return this.proc.seesAllProcesses();
  }

  release(): void {
    this.lock?.close();
    this.lock = undefined;
  }

  /** Describes the holder, if that may be a copy of ours. */
  private async takeLock(): Promise<string | undefined> {
    if (this.lock !== undefined) return undefined;
    const { lockPort = LOCK_PORT, log } = this.options;
    const outcome = await bind(lockPort);
    if (!(outcome instanceof Error)) {
      this.lock = outcome;
      return undefined;
    }
    if (outcome.code === "EADDRINUSE") {
      const holders = (await boundSockets(this.proc, "udp")).filter(({ port }) => port === lockPort);
      const squatted = holders.length > 0 && holders.every(({ uid }) => this.processes.isPrivileged(uid) === false);
      if (!squatted) return `it holds the lock, UDP 127.0.0.1:${lockPort}`;
    }
    if (!this.warnedOfNoLock) log.warn({ error: outcome }, "Cannot take the lock, and no proxy holds it; going on");
    this.warnedOfNoLock = true;
    return undefined;
  }
}

function bind(port: number): Promise<Socket | NodeJS.ErrnoException> {
  return new Promise((resolve) => {
    const socket = createSocket("udp4");
    socket.on("error", (error) => socket.close(() => resolve(error)));
    socket.bind({ port, address: "127.0.0.1", exclusive: true }, () => resolve(socket));
  });
}
