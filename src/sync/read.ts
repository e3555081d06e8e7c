// Reads a kernel into an ObservedState.
import { KNOWN_SETS, OWN_PREFIX, UNPLANNED_SETS } from "../desired/sets.js";
import type { KernelReader } from "../kernel/kernel.js";
import type { Family } from "../model/address.js";
import type { SetHeader } from "../model/ipset.js";
import type { TableName } from "../model/iptables.js";
import { virtualKey, type RealStatus, type VirtualId, type VirtualKey, type VirtualServer } from "../model/ipvs.js";
import { FWMARK_TABLE, LOCAL_TABLE, SERVICE_DEVICE } from "../model/network.js";
import { tunnelAddresses } from "../model/tunnel.js";
import type { ObservedState } from "../plan/observed.js";
import { namedButUnseen } from "../plan/ownership.js";
import { Presence } from "../plan/presence.js";

/** How many virtual servers are asked about at once, so that other work gets a turn in between. */
const READ_BATCH = 250;

/** Everything but the rules. It throws if any read fails, and may then be called again. */
export async function readNode(
  reader: KernelReader,
  observed: ObservedState,
  { virtuals, directReturn = false }: { virtuals?: readonly VirtualServer[] | undefined; directReturn?: boolean } = {},
): Promise<void> {
  const parts = await Promise.allSettled([
    readServers(reader, observed, virtuals),
    readSets(reader, observed),
    readNetwork(reader, observed, directReturn),
  ]);
  for (const part of parts) if (part.status === "rejected") throw part.reason;
  // A dump can miss a server. Were its members removed as stale, nothing would ever show it to be ours again.
  for (const batch of batchesOf(namedButUnseen(observed), READ_BATCH)) await rereadVirtuals(reader, observed, batch);
}

/** Keeps the tables that could be read, then throws if any could not. */
export async function readTables(
  reader: KernelReader,
  observed: ObservedState,
  family: Family,
  names: readonly TableName[],
): Promise<void> {
  const read = async (name: TableName): Promise<void> => {
    observed.rules.replace(family, name, await reader.iptables.readTable(family, name));
  };
  for (const part of await Promise.allSettled(names.map(read))) if (part.status === "rejected") throw part.reason;
}

/** Asks for each one by name, which unlike a dump cannot miss it. */
export async function rereadVirtuals(
  reader: KernelReader,
  observed: ObservedState,
  ids: readonly VirtualId[],
): Promise<void> {
  const virtuals = await reader.ipvs.getVirtuals(ids);
  const reals = await reader.ipvs.listReals(ids);
  ids.forEach((id, index) => {
    const virtual = virtuals[index];
    if (virtual === undefined) observed.deleteVirtual(virtualKey(id));
    else observed.setVirtual(virtual, reals[index] ?? []);
  });
}

/** Each of these comes once, with its real servers. Those that the listing of the whole table misses are asked for by name. */
export async function* withReals(
  { ipvs }: KernelReader,
  virtuals: readonly VirtualServer[],
): AsyncIterable<{ key: VirtualKey; virtual: VirtualServer; reals: RealStatus[] }[]> {
  if (virtuals.length === 0) return;
  const wanted = new Map(virtuals.map((virtual) => [virtualKey(virtual), virtual]));
  for await (const batch of ipvs.listAllReals?.() ?? []) {
    yield batch.flatMap(({ key, reals }) => {
      const virtual = wanted.get(key);
      return virtual && wanted.delete(key) ? { key, virtual, reals } : [];
    });
  }
  for (const batch of batchesOf([...wanted], READ_BATCH)) {
    const reals = await ipvs.listReals(batch.map(([, virtual]) => virtual));
    yield batch.map(([key, virtual], index) => ({ key, virtual, reals: reals[index] ?? [] }));
  }
}

export async function readTunnels(
  { links }: KernelReader,
  families: readonly Family[],
): Promise<ObservedState["tunnels"]> {
  const read = families.map(async (family) => [family, await links.getTunnel(family)] as const);
  return Object.fromEntries(await Promise.all(read));
}

export async function listOurSets(reader: KernelReader): Promise<SetHeader[]> {
  return (await reader.ipset.listSets()).filter(({ name }) => KNOWN_SETS.has(name) || name.startsWith(OWN_PREFIX));
}

/** A set of the wrong type is about to be replaced. */
export async function listOurMembers(reader: KernelReader, { name, type }: SetHeader): Promise<string[]> {
  const set = KNOWN_SETS.get(name);
  return set?.spec.type === type && !UNPLANNED_SETS.includes(set.role) ? reader.ipset.listMembers(name) : [];
}

export function* batchesOf<Item>(items: readonly Item[], size: number): Iterable<Item[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}

async function readServers(
  reader: KernelReader,
  observed: ObservedState,
  listed?: readonly VirtualServer[],
): Promise<void> {
  const virtuals = listed ?? (await reader.ipvs.listVirtuals());
  for (const key of observed.virtuals.keys()) observed.deleteVirtual(key);
  for await (const batch of withReals(reader, virtuals))
    for (const { virtual, reals, key } of batch) observed.setVirtual(virtual, reals, key);
}

async function readSets(reader: KernelReader, observed: ObservedState): Promise<void> {
  const headers = await listOurSets(reader);
  observed.sets.clear();
  for (const header of headers) {
    observed.sets.set(header.name, { header, members: new Presence(await listOurMembers(reader, header)) });
  }
}

async function readNetwork(reader: KernelReader, observed: ObservedState, directReturn: boolean): Promise<void> {
  observed.hasDevice = (await reader.links.getLink(SERVICE_DEVICE)) !== undefined;
  const addresses = await reader.links.listAddresses();
  const { bound, preferred } = observed.sortAddresses(addresses);
  observed.bound = new Presence(bound);
  observed.preferred = new Presence(preferred);
  observed.hostAddresses = addresses.filter(({ device }) => device !== SERVICE_DEVICE);
  const tunnels = observed.families.filter(
    (family) => directReturn || tunnelAddresses(family, addresses).hasOurAddress,
  );
  observed.tunnels = await readTunnels(reader, tunnels);
  observed.nextHops = await reader.routing.listNextHops();
  observed.routed = new Presence((await reader.routing.readTable(LOCAL_TABLE)).localAddresses);
  const fwmark = await reader.routing.readTable(FWMARK_TABLE);
  observed.fwmarkRoutes = new Presence(fwmark.localAddresses);
  observed.markRules = fwmark.rules;
}
