// The daemon leaves its settings in a file, so that a command run beside it (kubectl exec) needs none.
import * as fs from "node:fs";
import { hostname, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { toConfig, type Config } from "../config/config.js";
import type { Flags } from "../config/flags.js";
import { givenValues, loadConfig, type Environment, type LoadedConfig } from "../config/load.js";
import { DEFAULT_VALUES, SETTING_ROWS, VARIABLE_PREFIX, type Values } from "../config/table.js";
import { isTrustedUser, Proc } from "./proc.js";

interface DaemonRecord {
  readonly pid: number;
  readonly startTime: string | undefined;
  readonly values: Partial<Values>;
  readonly variables: Environment;
}

export interface RecordPlace {
  readonly proc: Proc;
  readonly directories: readonly string[];
}

/** A container with a read-only root can still write to /dev/shm. */
const hostPlace = (): RecordPlace => ({ proc: new Proc(), directories: ["/run", "/dev/shm", tmpdir()] });

function recordPaths({ proc, directories }: RecordPlace): string[] {
  const namespace = proc.networkNamespace("self");
  return namespace === undefined ? [] : directories.map((directory) => join(directory, `ipvs-proxy-${namespace}.json`));
}

/** Returns how to remove the record, or `undefined` if no directory would take it. */
export function writeRecord(config: Config, env: Environment, place = hostPlace()): (() => void) | undefined {
  const record: DaemonRecord = {
    pid: process.pid,
    startTime: place.proc.startTime(process.pid),
    values: {
      ...Object.fromEntries(SETTING_ROWS.map(([name]) => [name, config[name]])),
      hostnameOverride: config.proxy.nodeName,
      kubeconfig: config.kubeconfig && resolve(config.kubeconfig),
      files: config.files.map((file) => (file === "-" ? file : resolve(file))),
    },
    variables: Object.fromEntries(Object.entries(env).filter(([name]) => name.startsWith(VARIABLE_PREFIX))),
  };
  for (const path of recordPaths(place)) {
    try {
      fs.rmSync(path, { force: true });
      // Exclusive creation never follows a link that someone left in a shared directory.
      fs.writeFileSync(path, JSON.stringify(record), { flag: "wx", mode: 0o600 });
      return () => fs.rmSync(path, { force: true });
    } catch {
      // The next directory may do.
    }
  }
  return undefined;
}

function readRecord(path: string, proc: Proc): DaemonRecord | undefined {
  let descriptor: number | undefined;
  try {
    descriptor = fs.openSync(path, fs.constants.O_RDONLY | fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK);
    const stat = fs.fstatSync(descriptor);
    const othersMayWrite = (stat.mode & 0o022) !== 0;
    if (!stat.isFile() || !isTrustedUser(stat.uid) || othersMayWrite) return undefined;
    const record = JSON.parse(fs.readFileSync(descriptor, "utf8")) as DaemonRecord;
    return record.startTime !== undefined && record.startTime === proc.startTime(record.pid) ? record : undefined;
  } catch {
    return undefined;
  } finally {
    if (descriptor !== undefined) fs.closeSync(descriptor);
  }
}

/**
 * The running daemon's settings and its process id, unless the command line describes a node itself with `-f` or one
 * of kube-proxy's settings. Our own flags are laid on top, so that `diff --semantics strict` shows a switch.
 */
export async function loadConfigBesideDaemon(
  flags: Flags,
  env: Environment,
  place = hostPlace(),
): Promise<LoadedConfig & { readonly daemonPid?: number }> {
  const describesNode = SETTING_ROWS.some(
    ([name, { flag = "", field, own }]) => flags.has(flag) && (own ? name === "files" : !field?.startsWith("logging.")),
  );
  const candidates = describesNode ? [] : recordPaths(place);
  const record = candidates.map((path) => readRecord(path, place.proc)).find((found) => found !== undefined);
  if (record === undefined) return loadConfig(flags, env);
  // A variable inherited from the daemon's container must not undo a flag of the daemon's.
  const changed = Object.entries(env).filter(([name, value]) => record.variables[name] !== value);
  const values = { ...DEFAULT_VALUES, ...record.values, ...givenValues(flags, Object.fromEntries(changed)) };
  return { config: toConfig(values, hostname()), warnings: [], daemonPid: record.pid };
}
