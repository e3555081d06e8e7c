import type { Address } from "../../model/address.js";
import type { RoutingTable } from "../../model/network.js";
import type { RoutingWrite } from "../../model/writes.js";
import type { Failure } from "../errors.js";

export interface RoutingReader {
  /** The next hops of the main table's default routes, in both families. */
  listGateways(): Promise<Address[]>;
  /** A table that does not exist is empty, as is any on a kernel without policy routing. */
  readTable(table: number): Promise<RoutingTable>;
}

export interface Routing extends RoutingReader {
  /** Tries every write in order, and returns those that were refused. */
  apply(writes: readonly RoutingWrite[]): Promise<Failure<RoutingWrite>[]>;
}
