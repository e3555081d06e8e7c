// Readers for the fields of raw objects. As in the API server, `null` means the same as absent.
import type { Address, Cidr } from "../../model/address.js";
import { parseAddress, parseCidr } from "../../model/address.js";
import { Annotation, ANNOTATION_PREFIX, serviceKey, type Annotations } from "../../model/objects.js";
import { isRecord, yamlBoolean, type Raw } from "../../support/data.js";
import { InputError } from "../../support/errors.js";
import { escapeControls } from "../../support/text.js";

export const Label = {
  headless: "service.kubernetes.io/headless",
  proxyName: "service.kubernetes.io/service-proxy-name",
  serviceName: "kubernetes.io/service-name",
  zone: "topology.kubernetes.io/zone",
} as const;

export const NONE: readonly never[] = [];
const NOTHING: Readonly<Record<string, never>> = {};
const KEPT_ANNOTATIONS: readonly string[] = Object.values(Annotation);

/** A field's path is completed as the error passes its parents, so reading a good object builds no text. */
export class FieldError extends InputError {
  constructor(
    readonly field: string,
    readonly expected: string,
    readonly found: unknown,
  ) {
    super(`${field === "" ? "" : `${field}: `}expected ${expected}, found ${describe(found)}`);
  }
}

export function isAbsent(value: unknown): value is null | undefined {
  return value === undefined || value === null;
}

function describe(value: unknown): string {
  if (typeof value === "string") return `"${escapeControls(value.length > 80 ? `${value.slice(0, 80)}...` : value)}"`;
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  if (isAbsent(value)) return "nothing";
  if (Array.isArray(value)) return value.length === 0 ? "an empty list" : "a list";
  return "a mapping";
}

export function record(value: unknown, field: string): Raw {
  if (isRecord(value)) return value;
  if (isAbsent(value)) return NOTHING;
  throw new FieldError(field, "a mapping", value);
}

/** Reads each item of a list, leaving out those that `read` has no use for. */
export function list<T>(value: unknown, field: string, read: (item: unknown) => T | undefined): readonly T[] {
  if (isAbsent(value)) return NONE;
  if (!Array.isArray(value)) throw new FieldError(field, "a list", value);
  // Sized exactly: an array grown by `push` reserves 17 slots, and most of these hold one item.
  const items = new Array<T>(value.length);
  let count = 0;
  let index = 0;
  try {
    for (; index < value.length; index++) {
      const item = read(value[index]);
      if (item !== undefined) items[count++] = item;
    }
  } catch (error) {
    if (!(error instanceof FieldError)) throw error;
    throw new FieldError(`${field}[${index}]${error.field && "."}${error.field}`, error.expected, error.found);
  }
  if (count === 0) return NONE;
  return count === index ? items : items.slice(0, count);
}

/** An absent string reads as empty. */
export function text(value: unknown, field: string): string {
  if (typeof value === "string") return value;
  if (isAbsent(value)) return "";
  throw new FieldError(field, "a string", value);
}

export function optionalText(value: unknown, field: string): string | undefined {
  return text(value, field) || undefined;
}

export function flag(value: unknown, field: string, fallback: boolean): boolean {
  if (typeof value === "boolean") return value;
  if (isAbsent(value)) return fallback;
  const word = yamlBoolean(value);
  if (word === undefined) throw new FieldError(field, "true or false", value);
  return word;
}

export function integer(value: unknown, field: string, least: number, most: number): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= least && value <= most) return value;
  throw new FieldError(field, `a whole number from ${least} to ${most}`, value);
}

/** The first choice is the default. */
export function choice<T extends string>(value: unknown, field: string, choices: readonly T[]): T {
  const chosen = choices[isAbsent(value) || value === "" ? 0 : choices.indexOf(value as T)];
  if (chosen === undefined) throw new FieldError(field, `one of ${choices.join(", ")}`, value);
  return chosen;
}

export function address(value: unknown, field = ""): Address {
  const parsed = typeof value === "string" ? parseAddress(value) : undefined;
  if (parsed === undefined) throw new FieldError(field, "an IP address", value);
  return parsed;
}

export function tryCidr(value: unknown): Cidr | undefined {
  return typeof value === "string" ? parseCidr(value.trim()) : undefined;
}

export function cidr(value: unknown, field = ""): Cidr {
  const parsed = tryCidr(value);
  if (parsed === undefined) throw new FieldError(field, "a CIDR such as 192.0.2.0/24", value);
  return parsed;
}

/** Times only break ties and feed a metric, so one that cannot be read is no reason to refuse an object. */
export function time(value: unknown): number | undefined {
  const ms = typeof value === "string" ? Date.parse(value) : NaN;
  return Number.isNaN(ms) ? undefined : ms;
}

/** Annotation values are validated where they are used, so a bad one gives a warning and the Service stays. */
export function keptAnnotations(annotations: Raw): Annotations {
  if (annotations === NOTHING) return NOTHING;
  let kept: Record<string, string> | undefined;
  for (const key of Object.keys(annotations)) {
    if (!key.startsWith(ANNOTATION_PREFIX) && !KEPT_ANNOTATIONS.includes(key)) continue;
    const value = annotations[key];
    if (!isAbsent(value)) (kept ??= {})[key] = typeof value === "string" ? value : describe(value);
  }
  return kept ?? NOTHING;
}

/** Remembers what `make` returned for each name. Nodes come and go, so the memory is bounded. */
export function interner<T>(make: (name: string) => T): (name: string) => T {
  const known = new Map<string, T>();
  return (name) => {
    let value = known.get(name);
    if (value === undefined) {
      if (known.size >= 20_000) known.clear();
      known.set(name, (value = make(name)));
    }
    return value;
  };
}

export const intern = interner((name) => name);

export interface ObjectName {
  readonly namespace: string;
  readonly name: string;
}

export interface Metadata extends ObjectName {
  readonly labels: Raw;
  readonly annotations: Raw;
  readonly raw: Raw;
}

function segment(value: unknown, field: string): string {
  if (typeof value === "string" && value !== "" && !value.includes("/")) return value;
  throw new FieldError(field, "a name with no slash", value);
}

/** The name of an object that may be malformed in any other way. */
export function nameOf(object: unknown): ObjectName | undefined {
  if (!isRecord(object) || !isRecord(object.metadata)) return undefined;
  const { namespace, name } = object.metadata;
  if (typeof name !== "string" || name === "") return undefined;
  return { namespace: typeof namespace === "string" && namespace !== "" ? namespace : "default", name };
}

/** How a message names an object. */
export function titleOf(kind: string, id: ObjectName | undefined): string {
  return `${kind} ${escapeControls(!id ? "with no name" : kind === "Node" ? id.name : serviceKey(id))}`;
}

/** Makes a decoder whose errors name the object. */
export function decoder<T>(kind: string, read: (object: Raw, metadata: Metadata) => T): (object: unknown) => T {
  return (value) => {
    try {
      const object = record(value, "");
      const raw = record(object.metadata, "metadata");
      return read(object, {
        namespace: intern(segment(text(raw.namespace, "metadata.namespace") || "default", "metadata.namespace")),
        name: segment(raw.name, "metadata.name"),
        labels: record(raw.labels, "metadata.labels"),
        annotations: record(raw.annotations, "metadata.annotations"),
        raw,
      });
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      throw new InputError(`${titleOf(kind, nameOf(value))}: ${error.message}`, { cause: error });
    }
  };
}
