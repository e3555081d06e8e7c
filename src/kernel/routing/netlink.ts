import { FAMILIES, familyOf, type Address, type Family } from "../../model/address.js";
import { gatewaysOf, LOCAL_TABLE, type MarkRule, type NextHop, type RoutingTable } from "../../model/network.js";
import type { RoutingWrite } from "../../model/writes.js";
import { Errno } from "../../netlink/errors.js";
import { Bus } from "../../netlink/wire.js";
import { applyInRuns, Channel, type NetlinkOptions } from "../channel.js";
import { KernelError, unless, type Failure } from "../errors.js";
import { applyChecked, checked } from "../input/check.js";
import { checkRoutingWrite, checkTable } from "../input/network.js";
import { checkAddress } from "../input/values.js";
import {
  decodeFoundRoute,
  decodeLocalRoutes,
  decodeMarkRules,
  decodeNextHops,
  encodeListNextHops,
  encodeListRoutes,
  encodeListRules,
  encodeRouteQuery,
  encodeWrite,
  MAIN_TABLE,
  type FoundRoute,
  type TableQuery,
} from "./codec.js";
import type { Routing } from "./interface.js";

/** What a route lookup gives for no route, and for an unreachable, prohibit or blackhole route. */
const NO_ROUTE: readonly unknown[] = [Errno.ENETUNREACH, Errno.EHOSTUNREACH, Errno.EACCES, Errno.EINVAL];

export class NetlinkRouting implements Routing {
  private readonly channel: Channel<RoutingWrite>;
  private readonly familiesWithTables = new Set<Family>();

  constructor(options: NetlinkOptions = {}) {
    this.channel = new Channel(Bus.route, options);
  }

  async listGateways(): Promise<Address[]> {
    return gatewaysOf(await this.listNextHops());
  }

  async listNextHops(): Promise<NextHop[]> {
    const byAddress = new Map<Address, NextHop>();
    const listing = { encode: encodeListNextHops, decode: decodeNextHops };
    for (const hop of (await this.channel.dumpEach("list next hops", FAMILIES, listing)).flat()) {
      if (hop.isGateway || !byAddress.has(hop.address)) byAddress.set(hop.address, hop);
    }
    return [...byAddress.values()];
  }

  async readTable(table: number): Promise<RoutingTable> {
    checked("readTable", table, checkTable);
    let rules: MarkRule[] = [];
    let localAddresses: Address[] = [];
    for (const family of FAMILIES) {
      // Every kernel has the local table, with or without policy routing.
      const ofFamily = table === LOCAL_TABLE ? [] : await this.listRules({ family, table });
      if (!ofFamily) continue;
      rules = rules.concat(ofFamily);
      localAddresses = localAddresses.concat(await this.listLocalRoutes({ family, table }));
    }
    return { rules, localAddresses };
  }

  async isLocal(address: Address): Promise<boolean> {
    return (await this.routeTo(checked("isLocal", address, (each) => checkAddress("address", each)))) === "local";
  }

  /** As `ip route get`. @internal */
  async routeTo(address: Address): Promise<FoundRoute> {
    const lookup = { encode: encodeRouteQuery, decode: decodeFoundRoute };
    try {
      return (await this.channel.lookUp(`get the route to ${address}`, [address], lookup))[0] ?? "none";
    } catch (error) {
      if (error instanceof KernelError && NO_ROUTE.includes(error.errno)) return "none";
      throw error;
    }
  }

  async supportsPolicyRouting(family: Family): Promise<boolean> {
    return this.familiesWithTables.has(family) || (await this.listRules({ family, table: MAIN_TABLE })) !== undefined;
  }

  apply(writes: readonly RoutingWrite[]): Promise<Failure<RoutingWrite>[]> {
    return applyChecked(writes, checkRoutingWrite, (good) => this.send(good));
  }

  close(): void {
    this.channel.close();
  }

  private send(writes: readonly RoutingWrite[]): Promise<Failure<RoutingWrite>[]> {
    const familyIn = (write: RoutingWrite): Family => ("rule" in write ? write.rule.family : familyOf(write.address));
    const isInLocalTable = (write: RoutingWrite): boolean => "table" in write && write.table === LOCAL_TABLE;
    return applyInRuns(
      writes,
      (write) => `${write.kind} ${familyIn(write)} ${isInLocalTable(write) ? "local" : "policy"}`,
      async (run, first) => {
        const family = familyIn(first);
        // A kernel with only the main table would accept the route and put it there, taking all of an address's ports.
        if (isInLocalTable(first) || (await this.supportsPolicyRouting(family)))
          return this.channel.apply(run, { encode: encodeWrite });
        const code = first.kind.startsWith("delete") ? "not-found" : "unsupported";
        const option = family === "IPv4" ? "CONFIG_IP_MULTIPLE_TABLES" : "CONFIG_IPV6_MULTIPLE_TABLES";
        throw new KernelError(code, `${family} policy routing`, `this kernel was built without ${option}`);
      },
    );
  }

  /** `undefined` if the kernel has no policy routing for the family. */
  private async listRules(query: TableQuery): Promise<MarkRule[] | undefined> {
    const listing = { encode: encodeListRules, decode: decodeMarkRules };
    const listed = this.channel.dump(`list ${query.family} routing rules`, query, listing);
    const rules = await unless("unsupported", undefined, listed);
    if (rules) this.familiesWithTables.add(query.family);
    return rules;
  }

  private listLocalRoutes(query: TableQuery): Promise<Address[]> {
    const operation = `list ${query.family} routing table ${query.table}`;
    const listing = { encode: encodeListRoutes, decode: decodeLocalRoutes };
    return unless("not-found", [], this.channel.dump(operation, query, listing));
  }
}
