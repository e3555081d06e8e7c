import { FAMILIES, familyOf, type Family } from "../../model/address.js";
import {
  realKey,
  SCHEDULERS,
  virtualKey,
  type Forwarding,
  type IpvsTimeouts,
  type RealId,
  type RealKey,
  type RealServer,
  type RealStatus,
  type TrafficCounters,
  type VirtualId,
  type VirtualKey,
  type VirtualServer,
} from "../../model/ipvs.js";
import type { IpvsWrite } from "../../model/writes.js";
import type { Failure, KernelErrorCode } from "../errors.js";
import { FakeRequests, performAll, refused } from "../fake-requests.js";
import type { Ipvs } from "./interface.js";

export interface FakeIPVSOptions {
  readonly requests?: FakeRequests;
  readonly families?: readonly Family[] | undefined;
  /** By default, all that Linux ships. */
  readonly schedulers?: readonly string[] | undefined;
}

interface Entry {
  server: VirtualServer;
  counters: TrafficCounters;
  readonly reals: Map<RealKey, RealStatus>;
}

const NO_TRAFFIC: TrafficCounters = { connections: 0n, packetsIn: 0n, packetsOut: 0n, bytesIn: 0n, bytesOut: 0n };
const MAX_PORT = 65535;
const MAX_WEIGHT = 2 ** 31 - 1;

export class FakeIPVS implements Ipvs {
  readonly requests: FakeRequests;
  timeouts: IpvsTimeouts = { tcp: 900, tcpFin: 120, udp: 300 };
  readonly #families: readonly Family[];
  readonly #schedulers: readonly string[];
  readonly #entries = new Map<VirtualKey, Entry>();

  constructor(options: FakeIPVSOptions = {}) {
    this.requests = options.requests ?? new FakeRequests();
    this.#families = options.families ?? FAMILIES;
    this.#schedulers = options.schedulers ?? SCHEDULERS;
  }

  listVirtuals(): Promise<VirtualServer[]> {
    return this.requests.read("ipvs", "listVirtuals", () => this.virtuals());
  }

  getVirtuals(ids: readonly VirtualId[]): Promise<(VirtualServer | undefined)[]> {
    return this.requests.read("ipvs", "getVirtuals", () => ids.map((id) => this.virtual(id)), ids.length);
  }

  listReals(ids: readonly VirtualId[]): Promise<RealStatus[][]> {
    return this.requests.read("ipvs", "listReals", () => ids.map((id) => this.reals(id)), ids.length);
  }

  listCounters(): Promise<{ virtual: VirtualId; counters: TrafficCounters }[]> {
    return this.requests.read("ipvs", "listCounters", () =>
      Array.from(this.#entries.values(), ({ server: { protocol, address, port }, counters }) => ({
        virtual: { protocol, address, port },
        counters,
      })),
    );
  }

  getTimeouts(): Promise<IpvsTimeouts> {
    return this.requests.read("ipvs", "getTimeouts", () => this.timeouts);
  }

  setTimeouts({ tcp, tcpFin, udp }: IpvsTimeouts): Promise<void> {
    return this.requests.write("ipvs", "setTimeouts", () => {
      const old = this.timeouts;
      this.timeouts = { tcp: tcp || old.tcp, tcpFin: tcpFin || old.tcpFin, udp: udp || old.udp };
    });
  }

  apply(writes: readonly IpvsWrite[]): Promise<Failure<IpvsWrite>[]> {
    return this.requests.apply("ipvs", writes, (write) => this.#perform(write));
  }

  /** Writes as another program would: at once, uncounted and past the hooks. Throws if refused. */
  applyNow(writes: readonly IpvsWrite[]): void {
    performAll(writes, (write) => this.#perform(write));
  }

  virtuals(): VirtualServer[] {
    return Array.from(this.#entries.values(), (entry) => entry.server);
  }

  virtual(id: VirtualId | VirtualKey): VirtualServer | undefined {
    return this.#entry(id)?.server;
  }

  reals(id: VirtualId | VirtualKey): RealStatus[] {
    return [...(this.#entry(id)?.reals.values() ?? [])];
  }

  setConnections(virtual: VirtualId | VirtualKey, real: RealId | RealKey, active: number, inactive = 0): void {
    this.#amendReal(virtual, real, { activeConnections: active, inactiveConnections: inactive });
  }

  /** Only another program can choose a method other than NAT. */
  setForwarding(virtual: VirtualId | VirtualKey, real: RealId | RealKey, forwarding: Forwarding): void {
    this.#amendReal(virtual, real, { forwarding });
  }

  setCounters(virtual: VirtualId | VirtualKey, counters: Partial<TrafficCounters>): void {
    const entry = this.#entry(virtual);
    if (entry === undefined) throw refused("not-found", "setCounters");
    entry.counters = { ...entry.counters, ...counters };
  }

  #entry(id: VirtualId | VirtualKey): Entry | undefined {
    return this.#entries.get(typeof id === "string" ? id : virtualKey(id));
  }

  #amendReal(virtual: VirtualId | VirtualKey, real: RealId | RealKey, change: Partial<RealStatus>): void {
    const key = typeof real === "string" ? real : realKey(real);
    const reals = this.#entry(virtual)?.reals;
    const old = reals?.get(key);
    if (old === undefined) throw refused("not-found", `real server ${key}`);
    reals?.set(key, { ...old, ...change });
  }

  #perform(write: IpvsWrite): KernelErrorCode | undefined {
    if (write.virtual.port > MAX_PORT || ("real" in write && write.real.port > MAX_PORT)) return "invalid";
    const key = virtualKey(write.virtual);
    const entry = this.#entries.get(key);
    if (write.kind === "add-virtual") return entry === undefined ? this.#putVirtual(key, write.virtual) : "exists";
    if (entry === undefined) return "not-found";
    switch (write.kind) {
      case "update-virtual":
        return this.#putVirtual(key, write.virtual, entry);
      case "delete-virtual":
        this.#entries.delete(key);
        return undefined;
      case "add-real":
      case "update-real":
        return putReal(entry, write.real, write.kind === "add-real");
      case "delete-real":
        return entry.reals.delete(realKey(write.real)) ? undefined : "not-found";
    }
  }

  #putVirtual(key: VirtualKey, virtual: VirtualServer, entry?: Entry): KernelErrorCode | undefined {
    // Copied field by field: the kernel keeps nothing else that the caller's object may carry.
    const { protocol, address, port, scheduler, flags, persistenceSeconds } = virtual;
    if (!this.#families.includes(familyOf(address))) return "unsupported";
    if (!this.#schedulers.includes(scheduler)) return "unknown-scheduler";
    const server = { protocol, address, port, scheduler, flags, persistenceSeconds };
    if (entry === undefined) this.#entries.set(key, { server, counters: NO_TRAFFIC, reals: new Map() });
    else entry.server = server;
    return undefined;
  }
}

function putReal(entry: Entry, real: RealServer, isNew: boolean): KernelErrorCode | undefined {
  const { address, port, weight } = real;
  if (familyOf(address) !== familyOf(entry.server.address) || weight < 0 || weight > MAX_WEIGHT) return "invalid";
  const key = realKey(real);
  const old = entry.reals.get(key);
  if (isNew !== (old === undefined)) return isNew ? "exists" : "not-found";
  entry.reals.set(key, {
    address,
    port,
    weight,
    forwarding: "nat",
    activeConnections: old?.activeConnections ?? 0,
    inactiveConnections: old?.inactiveConnections ?? 0,
  });
  return undefined;
}
