import { readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { ROOT } from "../../hack/root.js";

const read = (name: string): unknown => load(readFileSync(join(ROOT, "deploy", name), "utf8"));

export function dashboardQueries(): string[] {
  const { panels } = read("dashboard.json") as { panels: { targets: { expr: string }[] }[] };
  return panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));
}

export function alertQueries(): string[] {
  const { groups } = read("alerts.yaml") as { groups: { rules: { expr: string }[] }[] };
  return groups.flatMap(({ rules }) => rules.map(({ expr }) => expr));
}
