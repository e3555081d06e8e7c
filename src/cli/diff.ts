import { text } from "../config/types.js";
import { count } from "../print/changes.js";
import { planJson } from "../print/json.js";
import { isShared } from "../plan/operation.js";
import { formatPlan } from "../print/text.js";
import { escapeControls } from "../support/text.js";
import { option, type Command } from "./command.js";
import { Output, OUTPUT_FLAG, sortedBy } from "./inspect/output.js";
import { findService, operationsOf, parseServiceKey } from "./inspect/selection.js";
import { inspect, STATE_FLAG, WITH_FLAG } from "./inspect/sources.js";
import { strictEffects, type StrictEffects } from "./inspect/strict-effects.js";
import { note, paint, paintPlan } from "./terminal.js";

const SERVICE = text("NAMESPACE/NAME");

export const command: Command = {
  description:
    "Prints what the daemon would change on this node, and changes nothing.\n" +
    "Exits 0 if there are no changes, 1 if there are some, and 2 on failure.",
  flags: [
    STATE_FLAG,
    WITH_FLAG,
    { flag: "service", placeholder: SERVICE.placeholder, help: "Only the changes for this Service" },
    OUTPUT_FLAG,
  ],
  async run(invocation) {
    const output = new Output(invocation);
    const asked = option(invocation, "service", SERVICE);
    const only = asked === undefined ? undefined : parseServiceKey(asked);
    const seen = await inspect(invocation, output, only);
    const { desired, operations: all } = seen;

    const operations = only === undefined ? all : operationsOf(only, desired, all);
    const settings = only === undefined ? seen.settingChanges : [];
    if (only !== undefined) {
      if (seen.settingChanges.length > 0) output.note("kernel settings differ too; leave out --service to see");
      const { skipped } = findService(only, desired);
      if (skipped !== undefined) output.note(`${only} is skipped: ${skipped}`);
      if (all.some(isShared)) output.note("the rules or sets of all Services differ too; leave out --service to see");
      if (all.some((each) => each.service === undefined && !isShared(each) && !operations.includes(each))) {
        output.note("entries of no known Service differ too; leave out --service to see");
      }
    }

    const warnings = sortedBy(
      (only === undefined ? [...desired.services.keys()] : [only]).flatMap((service) =>
        desired.warningsOf(service).map((warning) => ({ service, ...warning })),
      ),
      ({ service }) => service,
    );
    for (const { service, message } of warnings) note(`warning: ${service}: ${message}`);

    const asksAboutSwitch = invocation.flags.has("semantics") && operations.length > 0;
    // A switch to compatible semantics destroys the sets that only strict ones use.
    const staysCompatible = seen.settings.semantics === "compatible" && !all.some(({ kind }) => kind === "destroy-set");
    const affected = (
      operations.length > 0 ? strictEffects(seen, asksAboutSwitch && !staysCompatible ? "all" : "pending") : []
    ).filter(({ service }) => only === undefined || service === only);
    output.print({
      json: () => ({
        ...planJson(operations, settings),
        warnings,
        ...((asksAboutSwitch || affected.length > 0) && { strictEffects: affected }),
      }),
      text: () => formatEffects(affected) + formatPlan(operations, paintPlan, settings),
    });
    if (seen.isIncomplete) return 2;
    return operations.length + settings.length === 0 ? 0 : 1;
  },
};

function formatEffects(affected: readonly StrictEffects[]): string {
  if (affected.length === 0) return "";
  const lines = affected.flatMap(({ service, effects }) =>
    effects.map((effect) => escapeControls(`  ${service}: ${effect}`)),
  );
  const heading = `A switch of semantics affects ${count(affected.length, "Service")}. Under strict:`;
  return `${paint("bold", heading)}\n${lines.join("\n")}\n\n`;
}
