// What a fake kernel would do with a new connection, and all that it holds as comparable text.
import type { Netfilter } from "../../src/desired/netfilter.js";
import { trace } from "../../src/desired/trace.js";
import type { FakeKernel } from "../../src/kernel/fake.js";
import type { KernelReader } from "../../src/kernel/kernel.js";
import { familyOf } from "../../src/model/address.js";
import { withoutComments } from "../../src/model/iptables.js";
import { parseVirtualKey, realKey, virtualKey } from "../../src/model/ipvs.js";
import { CAPTURE_TABLE, SERVICE_DEVICE } from "../../src/model/network.js";
import { ALL_TABLES } from "../../src/plan/rules.js";

/** The real servers that may get it, sorted, each followed by " masqueraded" if it is. Empty if none does. */
export function connect(kernel: FakeKernel, source: string, key: string): string[] {
  const virtual = parseVirtualKey(key)!;
  const family = familyOf(virtual.address);
  const local = kernel.links.addresses();
  const netfilter: Netfilter = {
    chain: (table, name) => kernel.iptables.table(family, table).get(name),
    hasMember: (set, member) => kernel.ipset.has(set, member),
    members: (set) => kernel.ipset.members(set),
    isLocal: (address) => local.some((each) => each.address === address),
  };
  const reals = kernel.ipvs.reals(key).filter(({ weight }) => weight > 0);
  const result = trace(netfilter, virtual, reals, source);

  const { rules, localAddresses } = kernel.routing.table(CAPTURE_TABLE);
  const captured =
    localAddresses.includes(virtual.address) && rules.some((rule) => rule.family === family && rule.mark & result.mark);
  if (!result.fromNode && !result.detoured && !netfilter.isLocal(virtual.address) && !captured) return [];
  return result.destinations.map(({ real, masqueradedBy }) => (masqueradedBy ? `${real} masqueraded` : real)).sort();
}

/** One sorted line for each thing in the kernel. Rules keep their order, and lose their comments but for jumps. */
export async function dump(kernel: KernelReader): Promise<string[]> {
  const lines: string[] = [];
  const virtuals = await kernel.ipvs.listVirtuals();
  const reals = await kernel.ipvs.listReals(virtuals);
  virtuals.forEach((virtual, index) => {
    const key = virtualKey(virtual);
    lines.push(`virtual ${key} ${virtual.scheduler} ${virtual.flags} ${virtual.persistenceSeconds}`);
    for (const real of reals[index]!) lines.push(`real ${key} ${realKey(real)} ${real.weight} ${real.forwarding}`);
  });
  for (const { name, type, family, maxElements } of await kernel.ipset.listSets()) {
    lines.push(`set ${name} ${type} ${family} ${maxElements}`);
    for (const member of await kernel.ipset.listMembers(name)) lines.push(`member ${name} ${member}`);
  }
  for (const { device, address, prefixLength } of await kernel.links.listAddresses()) {
    if (device === SERVICE_DEVICE) lines.push(`address ${address}/${prefixLength}`);
  }
  if (await kernel.links.getLink(SERVICE_DEVICE)) lines.push(`device ${SERVICE_DEVICE}`);
  const routing = await kernel.routing.readTable(CAPTURE_TABLE);
  for (const { family, mark } of routing.rules) lines.push(`mark-rule ${family} ${mark}`);
  for (const address of routing.localAddresses) lines.push(`route ${address}`);
  for (const family of kernel.families) {
    for (const table of ALL_TABLES) {
      for (const [chain, rules] of await kernel.iptables.readTable(family, table)) {
        const builtIn = /^[A-Z]+$/.test(chain);
        const texts = builtIn ? rules : rules.map(withoutComments);
        const ordered = chain === "KUBE-IPVS-OUT-FILTER" ? texts.toSorted() : texts;
        if (!builtIn || rules.length > 0) lines.push(`chain ${family} ${table} ${chain}: ${ordered.join("; ")}`);
      }
    }
  }
  return lines.sort();
}
