import type * as Yaml from "js-yaml";

/** A mapping from parsed JSON or YAML, of which nothing is known yet. */
export type Raw = Readonly<Record<string, unknown>>;

export function isRecord(value: unknown): value is Raw {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Kubernetes reads YAML 1.1, which has more words for true and false than our parser's YAML 1.2. */
export function yamlBoolean(value: unknown): boolean | undefined {
  if (typeof value !== "string") return undefined;
  if (/^(?:y|yes|on)$/i.test(value)) return true;
  return /^(?:n|no|off)$/i.test(value) ? false : undefined;
}

/** The parser is loaded only when it is needed. Its core schema leaves times and IPv6 addresses as text. */
export async function loadYaml(): Promise<{ yaml: typeof Yaml; schema: Yaml.Schema }> {
  const yaml = await import("js-yaml");
  const { merge } = (yaml as unknown as { types: { merge: Yaml.Type } }).types;
  return { yaml, schema: yaml.CORE_SCHEMA.extend({ implicit: [merge] }) };
}
