import { FAMILIES, familyOf, type Address, type Family } from "../../model/address.js";
import { LOCAL_TABLE, type MarkRule, type NextHop, type RoutingTable } from "../../model/network.js";
import type { RoutingWrite } from "../../model/writes.js";
import type { Failure, KernelErrorCode } from "../errors.js";
import { FakeRequests, performAll } from "../fake-requests.js";
import { checked } from "../input/check.js";
import { checkRoutingWrite, checkTable } from "../input/network.js";
import { checkAddress } from "../input/values.js";
import type { FakeMonitor } from "../monitor/fake.js";
import type { Routing } from "./interface.js";

export interface FakeRoutingOptions {
  readonly requests?: FakeRequests;
  readonly monitor?: FakeMonitor;
  readonly families?: readonly Family[] | undefined;
  readonly gateways?: readonly Address[] | undefined;
  readonly isBound?: (address: Address) => boolean;
}

const checkedHop = (address: Address): Address => checked("next hop", address, (each) => checkAddress("address", each));

/** Tells the monitor of each change. */
class NextHops extends Set<Address> {
  constructor(private readonly monitor: FakeMonitor | undefined) {
    super();
  }

  override add(address: Address): this {
    this.monitor?.notify("routes");
    return super.add(checkedHop(address));
  }

  override delete(address: Address): boolean {
    this.monitor?.notify("routes");
    return super.delete(checkedHop(address));
  }

  override clear(): void {
    this.monitor?.notify("routes");
    super.clear();
  }
}

export class FakeRouting implements Routing {
  readonly requests: FakeRequests;
  /** The next hops of the default routes. Add and delete at will. */
  readonly gateways: Set<Address>;
  /** Those of other routes. */
  readonly nextHops: Set<Address>;
  readonly #families: readonly Family[];
  readonly #isBound: FakeRoutingOptions["isBound"];
  readonly #rules = new Map<string, MarkRule>();
  readonly #routes = new Map<string, { readonly table: number; readonly address: Address }>();

  constructor(options: FakeRoutingOptions = {}) {
    this.requests = options.requests ?? new FakeRequests();
    this.gateways = new NextHops(options.monitor);
    this.nextHops = new NextHops(options.monitor);
    for (const address of options.gateways ?? []) this.gateways.add(address);
    this.#families = options.families ?? FAMILIES;
    this.#isBound = options.isBound;
  }

  listGateways(): Promise<Address[]> {
    return this.requests.read("routing", "listGateways", () => [...this.gateways]);
  }

  listNextHops(): Promise<NextHop[]> {
    return this.requests.read("routing", "listNextHops", () =>
      [...new Set([...this.gateways, ...this.nextHops])].map((address) => ({
        address,
        isGateway: this.gateways.has(address),
      })),
    );
  }

  async readTable(table: number): Promise<RoutingTable> {
    checked("readTable", table, checkTable);
    return this.requests.read("routing", "readTable", () => this.table(table));
  }

  /** @internal */
  async isLocal(given: Address): Promise<boolean> {
    const address = checked("isLocal", given, (each) => checkAddress("address", each));
    const isLocal = (): boolean => this.#routes.has(`${LOCAL_TABLE} ${address}`) || this.#isBound?.(address) === true;
    return this.requests.read("routing", "isLocal", isLocal);
  }

  apply(writes: readonly RoutingWrite[]): Promise<Failure<RoutingWrite>[]> {
    return this.requests.apply("routing", writes, checkRoutingWrite, (write) => this.#perform(write));
  }

  /** Writes as another program would: at once, uncounted and past the hooks. Throws if refused. */
  applyNow(writes: readonly RoutingWrite[]): void {
    performAll(writes, checkRoutingWrite, (write) => this.#perform(write));
  }

  table(table: number): RoutingTable {
    return {
      rules: [...this.#rules.values()].filter((rule) => rule.table === table),
      localAddresses: [...this.#routes.values()].filter((route) => route.table === table).map((route) => route.address),
    };
  }

  #perform(write: RoutingWrite): KernelErrorCode | undefined {
    if ("rule" in write) {
      const { family, priority, mark, table } = write.rule;
      const key = `${family} ${priority} ${mark} ${table}`;
      if (write.kind === "add-mark-rule") return this.#add(this.#rules, key, { family, priority, mark, table }, family);
      return this.#rules.delete(key) ? undefined : "not-found";
    }
    const { table, address } = write;
    const key = `${table} ${address}`;
    if (write.kind === "add-local-route") return this.#add(this.#routes, key, { table, address }, familyOf(address));
    return this.#routes.delete(key) ? undefined : "not-found";
  }

  #add<T>(entries: Map<string, T>, key: string, entry: T, family: Family): KernelErrorCode | undefined {
    if (!this.#families.includes(family)) return "unsupported";
    if (entries.has(key)) return "exists";
    entries.set(key, entry);
    return undefined;
  }
}
