// /statusz and /flagz, in the two forms that Kubernetes components give: text, and JSON for a client that names it.
import type { Config } from "../config/config.js";
import { SETTING_ROWS } from "../config/table.js";
import { isRecord } from "../support/data.js";
import { escapeControls } from "../support/text.js";
import { plainText, type Reply } from "./http/messages.js";
import { version } from "./version.js";

export function statusz(paths: readonly string[], accept: string): Reply {
  const started = new Date(performance.timeOrigin);
  const uptimeSeconds = Math.floor(process.uptime());
  const [hours, minutes, seconds] = [uptimeSeconds / 3600, (uptimeSeconds / 60) % 60, uptimeSeconds % 60].map((part) =>
    String(Math.floor(part)),
  );
  const fields = { startTime: started, uptimeSeconds, binaryVersion: version(), paths: [...paths].sort() };
  return page("Statusz", accept, fields, [
    `Started: ${started.toUTCString()}`,
    `Up: ${hours} hr ${minutes?.padStart(2, "0")} min ${seconds?.padStart(2, "0")} sec`,
    `Node.js version: ${process.version}`,
    `Binary version: ${fields.binaryVersion}`,
    `Paths: ${fields.paths.join(" ")}`,
  ]);
}

/** Each flag has the value in force, which may have come from `--config`. */
export function flagz(config: Config, accept: string): Reply {
  const entries = SETTING_ROWS.flatMap(([name, { flag, type }]): [string, string][] => {
    if (flag === undefined) return [];
    // A URL may hold a password.
    return [
      [flag, name === "master" ? config.master.replace(/^(\w+:\/\/)?.*@/s, "$1") : flagText(type.toFile(config[name]))],
    ];
  }).sort();
  const lines = entries.map(([flag, value]) => escapeControls(`${flag}=${value}`));
  return page("Flagz", accept, { flags: Object.fromEntries(entries) }, lines);
}

function flagText(value: unknown): string {
  const items = isRecord(value) ? Object.entries(value).map((pair) => pair.join("=")) : [value].flat();
  return items.join(",");
}

function page(kind: "Statusz" | "Flagz", accept: string, fields: object, lines: readonly string[]): Reply {
  const asked = accept.split(",").find((type) => type.includes("application/json") && type.includes(`as=${kind}`));
  const apiVersion = /\bv=(v1(?:alpha1|beta1)?)\b/.exec(asked ?? "")?.[1];
  if (apiVersion === undefined) {
    const warning = "Warning: this page is for people, and its format may change.";
    return plainText(200, ["", `ipvs-proxy ${kind.toLowerCase()}`, warning, "", ...lines, ""].join("\n"));
  }
  const header = { kind, apiVersion: `config.k8s.io/${apiVersion}`, metadata: { name: "ipvs-proxy" } };
  return { status: 200, type: "application/json", body: JSON.stringify({ ...header, ...fields }) };
}
