// All that a fake kernel holds, as the text that scenario files show.
import { STANDARD_MAX_ELEMENTS } from "../../../src/desired/sets.js";
import type { FakeKernel } from "../../../src/kernel/fake.js";
import { withoutComments } from "../../../src/model/iptables.js";
import { openConnections, realKey, virtualKey } from "../../../src/model/ipvs.js";
import { FWMARK_TABLE, LOCAL_TABLE, SERVICE_DEVICE } from "../../../src/model/network.js";
import { ALL_TABLES } from "../../../src/plan/rules.js";

interface Section {
  readonly entries: readonly string[];
  /** Its entries are shown with their positions. */
  readonly isOrdered: boolean;
}

/** Sections by heading: a virtual server, a set, the device, a routing table, a chain, or the conntrack table. */
export type KernelState = ReadonlyMap<string, Section>;

/** No two of their rules take the same packet. */
const UNORDERED_CHAINS = /^(KUBE-IPVS-OUT-FILTER|IPVS-PROXY-(DETOURS|DNAT))/;

export async function stateOf(kernel: FakeKernel): Promise<KernelState> {
  const { ipvs, ipset, iptables, links, routing, conntrack } = kernel;
  const state = new Map<string, Section>();
  const add = (heading: string, entries: readonly string[], isOrdered = false): void =>
    void state.set(heading, { entries: isOrdered ? entries : entries.toSorted(), isOrdered });

  for (const virtual of ipvs.virtuals().toSorted((a, b) => (virtualKey(a) < virtualKey(b) ? -1 : 1))) {
    const { scheduler, flags, persistenceSeconds } = virtual;
    const settings = [flags && `flags ${flags}`, persistenceSeconds && `persistent ${persistenceSeconds}`];
    const reals = ipvs.reals(virtual).map((real) => {
      const extras = [
        real.forwarding !== "nat" && real.forwarding,
        openConnections(real) && `(${openConnections(real)} open)`,
      ];
      return words(`real ${realKey(real)} weight ${real.weight}`, ...extras);
    });
    const entries = [words(`scheduler ${scheduler}`, ...settings), ...reals.sort()];
    state.set(`virtual ${virtualKey(virtual)}`, { entries, isOrdered: false });
  }
  for (const { name, type, maxElements } of ipset.sets().toSorted((a, b) => (a.name < b.name ? -1 : 1))) {
    add(words(`set ${name} ${type}`, maxElements !== STANDARD_MAX_ELEMENTS && maxElements), ipset.members(name));
  }
  if (await links.getLink(SERVICE_DEVICE)) {
    const addresses = links.addresses(SERVICE_DEVICE).map(({ address, prefixLength }) => `${address}/${prefixLength}`);
    add(`device ${SERVICE_DEVICE}`, addresses);
  }
  for (const table of [LOCAL_TABLE, FWMARK_TABLE]) {
    const { rules, localAddresses } = routing.table(table);
    const marks = rules.map(({ family, mark }) => `${family} fwmark ${mark}`);
    add(`routing table ${table}`, [...marks, ...localAddresses.map((address) => `local ${address}`)]);
  }
  for (const family of kernel.families) {
    for (const table of ALL_TABLES) {
      for (const [chain, rules] of [...iptables.table(family, table)].sort(([a], [b]) => (a < b ? -1 : 1))) {
        add(`chain ${family} ${table} ${chain}`, rules.map(withoutComments), !UNORDERED_CHAINS.test(chain));
      }
    }
  }
  add(
    "conntrack",
    conntrack.flows().map(({ protocol, source, destination, replySource }) => {
      return `${protocol} ${[source, destination, replySource].map(realKey).join(" -> ")}`;
    }),
  );
  return state;
}

/** All that `after` has and `before` lacks, behind `plus`, and the reverse behind a minus. */
export function formatDifference(before: KernelState, after: KernelState, plus: "+ " | ""): string {
  const lines: string[] = [];
  for (const [heading, { entries, isOrdered }] of after) {
    const old = before.get(heading)?.entries;
    const show = (sign: string, entry: string, at: number): string =>
      `  ${sign}${isOrdered ? `${at + 1}. ` : ""}${entry}`;
    const kept = new Set<number>();
    let next = 0;
    const removed = (old ?? []).flatMap((entry, position) => {
      const at = entries.indexOf(entry, next);
      if (at < 0) return show("- ", entry, position);
      kept.add(at);
      next = at + 1;
      return [];
    });
    const added = entries.flatMap((entry, at) => (kept.has(at) ? [] : show(old ? plus : "", entry, at)));
    if (!old) lines.push(plus + heading, ...added);
    else if (removed.length + added.length > 0) lines.push(heading, ...removed, ...added);
  }
  for (const heading of before.keys()) if (!after.has(heading)) lines.push(`- ${heading}`);
  return lines.length === 0 ? "nothing\n" : `${lines.join("\n")}\n`;
}

function words(...parts: (string | number | false | undefined)[]): string {
  return parts.filter(Boolean).join(" ");
}
