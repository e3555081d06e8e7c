import { readConfigText } from "../config/file.js";
import { loadConfig, type Environment } from "../config/load.js";
import { sleep } from "../support/clock.js";
import { messageOf } from "../support/errors.js";
import type { Log } from "../support/log.js";
import type { DaemonState } from "./state.js";

const POLL_MS = 2000;

/**
 * Says when `--config` no longer holds what was loaded, and whether a restart would accept it. It never acts: one
 * typo in a ConfigMap reaches every node at once. It polls, as a ConfigMap volume changes by swapping a link.
 */
export async function watchConfigFile(
  { file, loadedText, env }: { file: string; loadedText: string; env: Environment },
  state: DaemonState,
  log: Log,
  signal: AbortSignal,
): Promise<void> {
  let seen: string | undefined = loadedText;
  for (;;) {
    await sleep(state.clock, POLL_MS, signal);
    if (signal.aborted) return;
    const text = await readConfigText(file).catch(() => undefined);
    if (text === seen) continue;
    seen = text;
    state.configChanged = text !== loadedText;
    if (!state.configChanged) {
      log.info({ file }, "The configuration file is back to what was loaded");
      continue;
    }
    await loadConfig(new Map([["config", [file]]]), env).then(
      () => log.warn({ file }, "The configuration file has changed; restart to apply it"),
      (error: unknown) =>
        log.error({ file, error: messageOf(error) }, "The configuration file has changed, and a restart would fail"),
    );
  }
}
