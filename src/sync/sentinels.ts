// One thing of each kind that we hold in the kernel. Asking for these by name shows a wipe, at a cost that no size changes.
import { routesClusterIps } from "../desired/delivery.js";
import { SETS, type KnownSet } from "../desired/sets.js";
import type { Kernel } from "../kernel/kernel.js";
import { familyOf, type Family } from "../model/address.js";
import { SERVICE_DEVICE } from "../model/network.js";
import { coverageOf } from "../plan/coverage.js";
import { ALL_TABLES } from "../plan/rules.js";
import type { Reconciler } from "./reconciler.js";

export interface Sentinel {
  /** It is wanted, and the kernel has acknowledged it, so no write of ours can be taking it away. */
  isExpected(): boolean;
  isThere(): Promise<boolean>;
  /** How many entries the kernel goes through in order to answer. */
  cost?(): number;
}

/** Asking about a set of up to this many members costs little more than the request. */
const SMALL_SET = 1000;

/** For each thing that can be wiped, as a log line names it, a way to find its sentinel if it has one now. */
export function sentinelFinders(kernel: Kernel, reconciler: Reconciler): Map<string, () => Sentinel | undefined> {
  const { desired, observed, rereads, workers } = reconciler;
  const sizeOf = (set: KnownSet): number => observed.membersOf(set)?.size ?? 0;

  const virtual = (): Sentinel | undefined => {
    const isExpected = (key: string): boolean =>
      observed.virtuals.get(key)?.doubtful === false && !!desired.frontEnd(key) && !rereads.wanted.has(key);
    const frontEnd = desired.frontEnd(find(observed.ours, isExpected) ?? "");
    return (
      frontEnd && {
        isExpected: () => isExpected(frontEnd.key),
        isThere: async () => (await kernel.ipvs.getVirtuals([frontEnd.virtual]))[0] !== undefined,
      }
    );
  };

  const address = (family: Family, delivery: "bound" | "routed"): Sentinel | undefined => {
    const need = delivery === "bound" || routesClusterIps(desired.node, family) ? "clusterIp" : "senders";
    if (!desired.hasNeed(family, need)) return undefined;
    const isExpected = (each: string): boolean => observed[delivery].has(each) && desired[delivery].has(each);
    const found = find(desired[delivery].things(), (each) => familyOf(each) === family && isExpected(each));
    if (found === undefined) return undefined;
    return { isExpected: () => isExpected(found), isThere: () => kernel.routing.isLocal(found) };
  };

  // Calico looks for it, and with every cluster IP routed no address shows its loss.
  const device = (): Sentinel | undefined => {
    const isExpected = (): boolean => observed.hasDevice && desired.bound.size === 0 && desired.routed.size > 0;
    if (!isExpected()) return undefined;
    return { isExpected, isThere: async () => (await kernel.links.getLink(SERVICE_DEVICE)) !== undefined };
  };

  const members = (set: KnownSet): Sentinel | undefined => {
    const isExpected = (member: string): boolean => observed.has(set, member) && desired.membersOf(set).has(member);
    const found = find(desired.membersOf(set).things(), isExpected);
    if (found === undefined) return undefined;
    // Writes of ours that are under way may have taken the set from what we know of it to what we want.
    const fewest = (): number => Math.min(sizeOf(set), desired.membersOf(set).size);
    return {
      isExpected: () => isExpected(found),
      // A wiped set need not be empty, since a change may have added to it.
      async isThere() {
        const before = fewest();
        return ((await kernel.ipset.usageOf(set.name))?.members ?? 0) > Math.min(before, fewest()) / 2;
      },
      cost: () => sizeOf(set),
    };
  };

  // A set counts the rules that name it, so their loss shows on both back ends without running iptables-save.
  const rules = (family: Family, table: string): Sentinel | undefined => {
    if (!desired.hasNeed(family, "clusterIp")) return undefined;
    const { references } = coverageOf(desired, observed, family);
    // The rule that names `senders` has a chain of its own, which outlasts a wipe of the KUBE- chains.
    const named = references.flatMap((each) => (each.table === table && each.set.role !== "senders" ? each.set : []));
    // By a set that two tables name, the loss of either would be blamed on both.
    const isShared = (set: KnownSet): boolean => references.some((each) => each.set === set && each.table !== table);
    const rank = (set: KnownSet): number => sizeOf(set) + (isShared(set) ? SMALL_SET : 0);
    const [set] = named.sort((a, b) => rank(a) - rank(b));
    if (set === undefined) return undefined;
    const { revision } = observed.rules;
    const count = references.filter((each) => each.set === set).length;
    return {
      isExpected: () =>
        observed.rules.revision === revision && !workers.some((each) => each.family === family && each.isBusy),
      isThere: async () => ((await kernel.ipset.usageOf(set.name))?.references ?? 0) >= count,
      cost: () => sizeOf(set),
    };
  };

  const finders = new Map([
    ["the IPVS table", virtual],
    [`the device ${SERVICE_DEVICE}`, device],
  ]);
  for (const family of kernel.families) {
    finders.set(`the ${family} addresses of kube-ipvs0`, () => address(family, "bound"));
    finders.set(`the ${family} local routes`, () => address(family, "routed"));
    for (const table of ALL_TABLES) finders.set(`the ${family} ${table} table`, () => rules(family, table));
    for (const set of Object.values(SETS[family])) finders.set(`the set ${set.name}`, () => members(set));
  }
  return finders;
}

function find<Item>(items: Iterable<Item>, test: (item: Item) => boolean): Item | undefined {
  for (const item of items) if (test(item)) return item;
  return undefined;
}
