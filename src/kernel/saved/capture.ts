import type { Family } from "../../model/address.js";
import type { SetHeader } from "../../model/ipset.js";
import type { Table, TableName } from "../../model/iptables.js";
import { realKey, virtualKey } from "../../model/ipvs.js";
import { FWMARK_TABLE, LOCAL_TABLE, SERVICE_DEVICE } from "../../model/network.js";
import { unless } from "../errors.js";
import { isKnownSetType } from "../ipset/canonical.js";
import type { SetEntry } from "../ipset/text.js";
import { IncompatibleTableError, type SavedTables } from "../iptables/text.js";
import type { KernelReader } from "../kernel.js";
import type { NodeState } from "./state.js";

const TABLES: readonly TableName[] = ["raw", "mangle", "nat", "filter"];

/** Reads a whole node, with the named sysctls. Sets of types that we never create are read without their members. */
export async function captureNode(kernel: KernelReader, sysctlNames: readonly string[]): Promise<NodeState> {
  const [IPv4, IPv6] = await Promise.all([readTables(kernel, "IPv4"), readTables(kernel, "IPv6")]);
  const sets = await Promise.all((await kernel.ipset.listSets()).map((header) => readSet(kernel, header)));
  const addresses = await kernel.links.listAddresses();
  const devices = new Set([...addresses.map((entry) => entry.device), SERVICE_DEVICE]);
  const links = await Promise.all([...devices].map((device) => kernel.links.getLink(device)));
  const values = await Promise.all(sysctlNames.map((name) => kernel.sysctl.read(name)));
  return {
    families: kernel.families,
    virtuals: await readVirtuals(kernel),
    timeouts: await unless("unsupported", undefined, kernel.ipvs.getTimeouts()),
    sets: new Map(sets.flatMap((set) => (set === undefined ? [] : [[set.header.name, set]]))),
    tables: { IPv4, IPv6 },
    links: links.filter((link) => link !== undefined),
    addresses,
    routing: await readRouting(kernel),
    sysctls: new Map(sysctlNames.flatMap((name, i) => (values[i] === undefined ? [] : [[name, values[i]]]))),
  };
}

async function readRouting({ routing }: KernelReader): Promise<NodeState["routing"]> {
  const [local, fwmark] = [await routing.readTable(LOCAL_TABLE), await routing.readTable(FWMARK_TABLE)];
  return {
    nextHops: await routing.listNextHops(),
    rules: fwmark.rules,
    localRoutes: [
      ...local.localAddresses.map((address) => ({ table: LOCAL_TABLE, address })),
      ...fwmark.localAddresses.map((address) => ({ table: FWMARK_TABLE, address })),
    ],
  };
}

/** Every virtual server with its real servers. */
async function readVirtuals({ ipvs }: KernelReader): Promise<NodeState["virtuals"]> {
  const virtuals = await ipvs.listVirtuals();
  const reals = await ipvs.listReals(virtuals);
  return new Map(
    virtuals.map((virtual, index) => [
      virtualKey(virtual),
      { virtual, reals: new Map(reals[index]?.map((real) => [realKey(real), real])) },
    ]),
  );
}

/** `undefined` if the set has been destroyed since it was listed. */
async function readSet({ ipset }: KernelReader, header: SetHeader): Promise<SetEntry | undefined> {
  const members = isKnownSetType(header.type)
    ? await unless("not-found", undefined, ipset.listMembers(header.name))
    : [];
  return members && { header, members };
}

async function readTables({ iptables, families }: KernelReader, family: Family): Promise<SavedTables> {
  const names = families.includes(family) ? TABLES : [];
  const read = (name: TableName): Promise<Table | "incompatible"> =>
    iptables.readTable(family, name).catch((error: unknown) => {
      if (error instanceof IncompatibleTableError) return "incompatible";
      throw error;
    });
  return new Map(await Promise.all(names.map(async (name) => [name, await read(name)] as const)));
}
