import { ClusterStore } from "../cluster/store.js";
import type { Config } from "../config/config.js";
import { InputError } from "../support/errors.js";
import { preview } from "../preview/preview.js";
import { settingsFor, type Command } from "./command.js";
import { Output, OUTPUT_FLAG } from "./inspect/output.js";
import { formatServers, serverReports } from "./inspect/servers.js";
import { readObjects, settingsOn, STATE_FLAG, stateOf, withNode, type Objects } from "./inspect/sources.js";

export const command: Command = {
  description: "Prints the IPVS table with the name of each Service, and weights, connections and drains.",
  flags: [STATE_FLAG, OUTPUT_FLAG],
  async run(invocation) {
    const output = new Output(invocation);
    const config = await settingsFor(invocation);
    const objects = await objectsIfReachable(config, output);
    const { cluster, settings } = objects ?? { cluster: new ClusterStore(""), settings: config.proxy };
    const seen = await withNode(stateOf(invocation, config), config, objects, output, (node) =>
      preview(node, cluster, settingsOn(node, settings, invocation)),
    );
    const virtuals = serverReports(seen, objects !== undefined);
    output.print({ json: () => ({ virtuals }), text: () => formatServers(virtuals) });
    return 0;
  },
};

/** The table is most wanted when things are broken, so it is shown without the API server too. */
async function objectsIfReachable(config: Config, output: Output): Promise<Objects | undefined> {
  try {
    return await readObjects(config, output, { partial: true });
  } catch (error) {
    if (config.files.length > 0 || !(error instanceof InputError)) throw error;
    output.note(`Service names are unknown: ${error.message}`);
    return undefined;
  }
}
