// What is left to remove of kube-proxy's other modes.
import type { KernelReader } from "../kernel/kernel.js";
import { ObservedRules } from "../plan/observed-rules.js";
import type { ObservedState } from "../plan/observed.js";
import type { Operation } from "../plan/operation.js";
import { IPTABLES_MODE_TABLES, NFTABLES_MODE_TABLE, otherModesIn, planOtherModeRemoval } from "../plan/other-modes.js";

export async function readNftablesMode({ nftables }: KernelReader, { rules }: ObservedState): Promise<void> {
  rules.nftablesMode = (await nftables?.familiesWithTable(NFTABLES_MODE_TABLE)) ?? [];
}

/** What the daemon would remove once it had written `planned`. */
export async function previewOtherModes(
  reader: KernelReader,
  { rules, families }: ObservedState,
  planned: readonly Operation[],
): Promise<Operation[]> {
  if (otherModesIn(rules, families).length === 0) return [];
  const after = new ObservedRules();
  after.nftablesMode = rules.nftablesMode;
  for (const family of families) {
    for (const name of IPTABLES_MODE_TABLES)
      after.replace(family, name, rules.table(family, name) ?? (await reader.iptables.readTable(family, name)));
  }
  const writes = planned.filter((each) => each.facility === "iptables");
  after.begin(writes);
  after.acknowledge(writes);
  return families.flatMap((family) => planOtherModeRemoval(after, family));
}
