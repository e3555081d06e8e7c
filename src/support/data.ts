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
