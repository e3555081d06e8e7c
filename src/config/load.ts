// Precedence: how flags, variables and the file combine.
import { hostname } from "node:os";
import { delimiter } from "node:path";
import { familyOf } from "../model/address.js";
import { InputError } from "../support/errors.js";
import { closest } from "../support/suggest.js";
import { toConfig, type Config } from "./config.js";
import type { Flags } from "./flags.js";
import { DEFAULT_VALUES, SETTING_ROWS, SETTINGS, VARIABLE_PREFIX, variableOf, type Values } from "./table.js";
import { paths, type ValueType } from "./types.js";

export type Environment = Readonly<Record<string, string | undefined>>;

export interface LoadedConfig {
  readonly config: Config;
  /** What was accepted but deserves a look, one line each. */
  readonly warnings: readonly string[];
  /** The text of `--config` as it was read. */
  readonly fileText?: string | undefined;
}

export async function loadConfig(flags: Flags, env: Environment): Promise<LoadedConfig> {
  const warnings = misspeltVariables(env);
  const given = givenValues(flags, env);
  const path = given.configFile ?? "";
  let values: Values = { ...DEFAULT_VALUES, ...given };
  let fileText: string | undefined;
  if (path !== "") {
    const { readConfigText, parseConfigFile } = await import("./file.js");
    fileText = await readConfigText(path);
    values = underFile(given, await parseConfigFile(path, fileText, warnings), warnings);
  }
  if (values.profiling) warnings.push("profiling is ignored: there is no /debug/pprof; use node --cpu-prof");
  return { config: toConfig(values, hostname()), warnings, fileText };
}

/** What flags and variables set. A flag wins over its variable. */
export function givenValues(flags: Flags, env: Environment): Partial<Values> {
  const values: Record<string, unknown> = {};
  for (const [name, { flag, type, own, initial }] of SETTING_ROWS) {
    if (flag === undefined) continue;
    const texts = flags.get(flag);
    const variable = own ? env[variableOf(flag)] : undefined;
    if (texts !== undefined) {
      // Templates write `--flag=` for a choice that was not made.
      const unset = texts.at(-1) === "" && typeof initial === "string";
      if (!unset) values[name] = readFlagValue(`--${flag}`, type, texts);
    } else if (variable) {
      values[name] = readFlagValue(variableOf(flag), type, type === paths ? variable.split(delimiter) : [variable]);
    }
  }
  return values;
}

export function readFlagValue<T>(source: string, type: ValueType<T>, texts: readonly string[]): T {
  const value = type.fromFlags(texts);
  if (value !== undefined) return value;
  const culprit = texts.find((text) => type.fromFlags([text]) === undefined);
  throw new InputError(`${source}: expected ${type.expected}, got ${JSON.stringify(culprit)}`);
}

function underFile(given: Partial<Values>, fromFile: Partial<Values>, warnings: string[]): Values {
  const ipv6 = familyOf(fromFile.bindAddress ?? "") === "IPv6";
  const values: Record<string, unknown> = {
    ...DEFAULT_VALUES,
    minSyncPeriodMs: 0,
    ...(ipv6 && { healthzBindAddress: "::", metricsBindAddress: "::1" }),
    ...fromFile,
  };
  for (const [name, setting] of SETTING_ROWS) {
    if (!(name in given)) continue;
    const oldPort = setting === SETTINGS.healthzPort || setting === SETTINGS.metricsPort;
    if (setting.beatsFile || (setting.field === undefined && !oldPort)) {
      values[name] = given[name];
    } else {
      const hint = setting.field === undefined ? "" : `; set ${setting.field} in the file`;
      warnings.push(`--${setting.flag ?? name} is ignored because --config overrides it${hint}`);
    }
  }
  return values as Values;
}

/** Only near misses: Kubernetes itself sets `IPVS_PROXY_PORT` and the like if a Service has our name. */
function misspeltVariables(env: Environment): string[] {
  const known = SETTING_ROWS.flatMap(([, { own, flag }]) => (own && flag !== undefined ? [flag] : []));
  return Object.keys(env).flatMap((variable) => {
    if (!variable.startsWith(VARIABLE_PREFIX) || /_(PORT|HOST)(_|$)/.test(variable)) return [];
    const meant = closest(variable.slice(VARIABLE_PREFIX.length).replaceAll("_", "-"), known);
    if (meant === undefined || variableOf(meant) === variable) return [];
    return [`unknown variable ${variable} is ignored; did you mean ${variableOf(meant)}?`];
  });
}
