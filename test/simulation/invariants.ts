// What must hold after every write and every step.
import { parseVirtualKey } from "../../src/model/ipvs.js";
import type { Write } from "../../src/model/writes.js";
import type { TestNode } from "../support/test-node.js";
import { doorsOf, expected, isUnsafe, servedDoors, type Door } from "./oracle.js";
import { foreignState } from "./outsiders.js";

export class Violation extends Error {
  constructor(invariant: string, detail: unknown) {
    super(`${invariant}: ${JSON.stringify(detail)}`);
  }
}

export class Invariants {
  /** Doors that were seen to work, and that nothing has changed or damaged since. */
  private readonly working = new Map<string, Door>();
  /** For each key, what the syncer was last told of it. It outlives the Service, as a leftover does. */
  private readonly told = new Map<string, Door>();
  /** Services whose latest change was reported as programmed, with every key they have asked for. */
  private readonly synced = new Set<string>();
  private readonly keysEverAsked = new Map<string, Set<string>>();
  private readonly leftovers: string[] = [];
  private safeBefore: [Door, string][] = [];
  private foreign: string;
  /** The syncer learns of a node address only at its next drift check. */
  private movedAddress: string | undefined;
  /** Our entries were damaged, and the kernel has not been seen right since. */
  damaged = false;
  /** Some of that damage came after this syncer had started. */
  unaware = false;
  /** The syncer was set to work before it could know of the damage, so it cannot be blamed for relying on it. */
  blind = false;

  constructor(private readonly node: TestNode) {
    this.foreign = foreignState(node.kernel);
  }

  get strict(): boolean {
    return this.node.settings.semantics === "strict";
  }

  nodeAddresses(): string[] {
    return this.node.kernel.links.addresses("eth0").map(({ address }) => address);
  }

  /** Call before and after a Service changes. Returns it and its rivals, to which its keys may pass. */
  changing(owner: string): string[] {
    const { store } = this.node;
    const keysNow = (each: string) => doorsOf(store, each, this.nodeAddresses()).map(({ key }) => key);
    const keys = keysNow(owner);
    this.keysEverAsked.set(owner, new Set([...this.keysOf(owner), ...keys]));
    for (const key of keys) this.working.delete(key);
    const affected = [
      owner,
      ...[...store.serviceKeys()].filter((each) => keysNow(each).some((key) => keys.includes(key))),
    ];
    for (const each of affected) this.synced.delete(each);
    return affected;
  }

  /** The kernel does not say whose a leftover was, so a new syncer answers only for the keys that Services have now. */
  noteLeftovers(): void {
    for (const [owner, keys] of this.keysEverAsked) if (!this.synced.has(owner)) this.leftovers.push(...keys);
  }

  restarted(): void {
    // It reads the whole kernel before it writes.
    this.blind = this.unaware = false;
  }

  programmed(owner: string): void {
    this.synced.add(owner);
  }

  /** Nothing is known to work any more. */
  disturbed(): void {
    this.working.clear();
    this.synced.clear();
  }

  addressMoved(address: string): void {
    for (const door of this.working.values()) if (door.address === address) this.working.delete(door.key);
    this.movedAddress = address;
  }

  foreignChanged(): void {
    this.foreign = foreignState(this.node.kernel);
  }

  beforeWrite(write: Write): void {
    const { desired } = this.node.syncer;
    for (const key of desired.virtualKeys()) {
      const frontEnd = desired.frontEnd(key)!;
      const { service } = desired.services.get(frontEnd.service)!;
      const endpoints = frontEnd.candidates.map(({ endpoint }) => endpoint);
      const told = this.told.get(key);
      if (
        told?.service === service &&
        told.endpoints.length === endpoints.length &&
        told.endpoints.every((each, at) => each === endpoints[at])
      )
        continue;
      const view = { node: undefined, serviceKeys: () => [], service: () => service, slices: () => [] };
      const door = doorsOf(view, frontEnd.service, desired.nodePortAddresses).find((each) => each.key === key);
      if (door) this.told.set(key, { ...door, endpoints });
    }
    const doors = this.blind ? [] : [...this.told.values()].filter((door) => mayAffect(write, door));
    this.safeBefore = doors.flatMap((door) =>
      door.clients.filter((client) => !this.unsafe(door, client)).map((client): [Door, string] => [door, client]),
    );
  }

  afterWrite(write: Write): void {
    for (const [door, client] of this.safeBefore.splice(0)) {
      if (this.unsafe(door, client))
        throw new Violation("reachable without its guards", { key: door.key, client, write });
    }
    for (const door of this.working.values()) {
      if (mayAffect(write, door) && !this.works(door))
        throw new Violation("an unchanged Service broke", { key: door.key, write });
    }
  }

  afterStep(): void {
    if (foreignState(this.node.kernel) !== this.foreign)
      throw new Violation("foreign state changed", foreignState(this.node.kernel));
    const served = servedDoors(this.node.store, this.nodeAddresses());
    const { waitingSince, failingObjects } = this.node.syncer.status();
    const claimsRest = waitingSince === undefined && failingObjects === 0 && !this.unaware;
    for (const door of served.values()) {
      if (this.works(door)) {
        if (!this.damaged && this.synced.has(door.owner) && door.address !== this.movedAddress)
          this.working.set(door.key, door);
      } else if (this.working.has(door.key)) throw new Violation("an unchanged Service broke", door.key);
      else if (claimsRest && door.address !== this.movedAddress) throw new Violation("work was left undone", door.key);
    }
    for (const owner of this.damaged ? [] : this.synced) {
      for (const key of this.keysOf(owner)) this.checkListed(key, owner, served.get(key));
    }
  }

  /** All that it has ever asked for. */
  keysOf(owner: string | undefined): string[] {
    return [...(this.keysEverAsked.get(owner ?? "") ?? [])];
  }

  /** Once faults have stopped. If one Service still fails, so may those that share an address with it. */
  checkAllWork(failing?: string): void {
    const nodeAddresses = this.nodeAddresses();
    const depends = ({ key, address }: Door): boolean =>
      this.keysOf(failing).some((each) =>
        nodeAddresses.includes(address) ? each === key : parseVirtualKey(each)!.address === address,
      );
    for (const door of servedDoors(this.node.store, nodeAddresses).values()) {
      if (door.owner === failing || depends(door)) continue;
      const results = door.clients.map((client) => [
        client,
        this.node.connect(client, door.key),
        expected(door, client, this.strict),
      ]);
      if (!this.works(door)) throw new Violation("a Service does not work", { key: door.key, results });
    }
  }

  private checkListed(key: string, owner: string, door: Door | undefined): void {
    if (door === undefined && (this.leftovers.includes(key) || this.told.get(key)?.address === this.movedAddress))
      return;
    // The key may have passed through other hands, whose sync is their own affair.
    const others = [...this.keysEverAsked].filter(([other, keys]) => other !== owner && keys.has(key));
    if (others.some(([other]) => !this.synced.has(other))) return;
    const listed = door?.endpoints.map(({ address }) => address) ?? [];
    for (const client of this.told.get(key)?.clients ?? []) {
      const reached = this.node.connect(client, key).map((real) => real.replace(/^\[|\]?:\d+( .*)?$/g, ""));
      if (reached.some((address) => !listed.includes(address)))
        throw new Violation("traffic to an unlisted address", { key, reached, listed });
    }
  }

  private works(door: Door): boolean {
    return door.clients.every(
      (client) => this.node.connect(client, door.key).join() === expected(door, client, this.strict).join(),
    );
  }

  private unsafe(door: Door, client: string): boolean {
    return isUnsafe(door, client, this.node.connect(client, door.key), this.strict);
  }
}

/** Only to save time: every door is checked again at the end of the step. */
function mayAffect(write: Write, door: Door): boolean {
  if ("virtual" in write) return write.virtual.address === door.address && write.virtual.port === door.port;
  if ("member" in write) return write.member.includes(door.address) || write.member === String(door.port);
  if ("address" in write) return write.address === door.address;
  if ("chain" in write) return (write.family === "IPv6") === door.address.includes(":");
  return write.kind !== "create-set";
}
