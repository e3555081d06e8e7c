// The daemon's own plan, from a kernel that can only be read.
import { desiredState, type DesiredState } from "../desired/state.js";
import type { KernelReader } from "../kernel/kernel.js";
import type { ClusterView } from "../model/objects.js";
import type { ProxySettings } from "../model/settings.js";
import { ObservedState } from "../plan/observed.js";
import type { Operation } from "../plan/operation.js";
import { plan } from "../plan/planner.js";
import { ALL_TABLES, tablesInUse } from "../plan/rules.js";
import { readNode, readTables } from "./read.js";

export interface Preview {
  readonly desired: DesiredState;
  readonly observed: ObservedState;
  readonly operations: Operation[];
}

/** Reads the kernel, computes what it should hold, and plans the difference. `onUnreadableRules` may let that go on. */
export async function preview(
  reader: KernelReader,
  cluster: ClusterView,
  settings: ProxySettings,
  onUnreadableRules?: (error: unknown) => void,
): Promise<Preview> {
  const observed = new ObservedState(reader.families);
  await readNode(reader, observed);
  const desired = desiredState(cluster, observed.host, settings);
  await Promise.all(
    reader.families.map((family) =>
      readTables(reader, observed, family, tablesInUse(desired, observed, family)).catch(onUnreadableRules),
    ),
  );
  return { desired, observed, operations: plan(desired, observed, cluster) };
}

/** Reads all that a plan could depend on, whatever is desired. */
export async function observe(reader: KernelReader): Promise<ObservedState> {
  const observed = new ObservedState(reader.families);
  await Promise.all([
    readNode(reader, observed),
    ...reader.families.map((family) => readTables(reader, observed, family, ALL_TABLES)),
  ]);
  return observed;
}
