import { writeFile } from "node:fs/promises";
import type { Config } from "../config/config.js";
import { loadConfig } from "../config/load.js";
import { text } from "../config/types.js";
import { createLogger } from "../daemon/logger.js";
import { InputError, messageOf } from "../support/errors.js";
import { option, type Command } from "./command.js";
import { RUN_SWITCHES } from "./commands.js";

export const command: Command = {
  description: "A Kubernetes service proxy on IPVS. It takes kube-proxy's flags and configuration file as they are.",
  flags: [
    ...RUN_SWITCHES,
    { flag: "write-config-to", placeholder: "FILE", help: "Write the settings as a KubeProxyConfiguration, and exit" },
  ],
  async run(invocation) {
    const { config, warnings } = await loadConfig(invocation.flags, process.env);
    const write = (line: string): void => void process.stderr.write(line);
    const log = createLogger({ format: config.loggingFormat, verbosity: config.verbosity, write });
    for (const problem of warnings) log.warn({ problem }, "Check the configuration");

    const target = option(invocation, "write-config-to", text("FILE"));
    if (!target) throw new InputError("this build can only --write-config-to");
    await writeConfig(config, target);
    log.info({ file: target }, "Wrote the configuration");
    return 0;
  },
};

async function writeConfig(config: Config, path: string): Promise<void> {
  const [{ dump }, { toDocument }] = await Promise.all([import("js-yaml"), import("../config/file.js")]);
  await writeFile(path, dump(toDocument(config), { sortKeys: true })).catch((error: unknown) => {
    throw new InputError(`cannot write the configuration: ${messageOf(error)}`);
  });
}
