import type { IpvsTimeouts, RealStatus, TrafficCounters, VirtualId, VirtualServer } from "../../model/ipvs.js";
import type { IpvsWrite } from "../../model/writes.js";
import type { Failure } from "../errors.js";

export interface IpvsReader {
  /** Leaves out firewall-mark servers. May miss entries if virtual servers are added or deleted meanwhile. */
  listVirtuals(): Promise<VirtualServer[]>;
  /** One answer per id, in order; `undefined` where there is no such server. */
  getVirtuals(ids: readonly VirtualId[]): Promise<(VirtualServer | undefined)[]>;
  /** One list per id, in order. An absent virtual server has an empty list. */
  listReals(ids: readonly VirtualId[]): Promise<RealStatus[][]>;
  listCounters(): Promise<{ readonly virtual: VirtualId; readonly counters: TrafficCounters }[]>;
  getTimeouts(): Promise<IpvsTimeouts>;
}

export interface Ipvs extends IpvsReader {
  /** Tries every write in order, and returns those that were refused. */
  apply(writes: readonly IpvsWrite[]): Promise<Failure<IpvsWrite>[]>;
  setTimeouts(timeouts: IpvsTimeouts): Promise<void>;
}
