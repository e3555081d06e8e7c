// From one file's documents to the objects that matter to a proxy.
import { createReadStream } from "node:fs";
import { serviceKey, type ClusterNode, type EndpointSlice, type Service } from "../../model/objects.js";
import { systemClock } from "../../support/clock.js";
import { isRecord, type Raw } from "../../support/data.js";
import { InputError } from "../../support/errors.js";
import { checkedSize, readText } from "../../support/files.js";
import { escapeControls } from "../../support/text.js";
import { MAX_NESTING } from "../../support/yaml.js";
import { FieldError, isAbsent, Label, nameOf, record, titleOf, type ObjectName } from "../decode/fields.js";
import { decodeNode } from "../decode/node.js";
import { decodeService } from "../decode/service.js";
import { decodeEndpoints, decodeSlice } from "../decode/slice.js";
import { ListSplitter, MalformedJson } from "../list-splitter.js";
import { ownerOf } from "../store.js";
import { parseDocuments } from "./documents.js";
import { checkNames, checkService, checkSlice, misspeltFields } from "./validate.js";

const API_VERSIONS = new Map([
  ["Service", "v1"],
  ["Endpoints", "v1"],
  ["Node", "v1"],
  ["EndpointSlice", "discovery.k8s.io/v1"],
]);
const FOREIGN_GROUP = /^(?!discovery\.k8s\.io\/)[^./]*\.[^/]*\//;
const CHUNK_LENGTH = 64 * 1024;
const STREAM_ABOVE_BYTES = 1024 * 1024;

/** An object of one of our kinds that cannot be used. */
export interface Refusal {
  readonly kind: string;
  /** `namespace/name`, if it has a name. */
  readonly key: string | undefined;
  readonly problem: string;
}

/** Fields that only the control plane reads. `--with` needs them to predict a Service's slices and cluster IPs. */
export interface Requests {
  readonly hasSelector: boolean;
  readonly ipFamilyPolicy: unknown;
}

export class Manifest {
  readonly services: Service[] = [];
  readonly requests = new Map<Service, Requests>();
  readonly slices: EndpointSlice[] = [];
  /** Made from `v1` Endpoints. */
  readonly mirroredSlices: EndpointSlice[] = [];
  readonly nodes: ClusterNode[] = [];
  readonly notes: string[] = [];
  readonly refusals: Refusal[] = [];
  /** Its last object is malformed, as when a writer has stopped half way. */
  private mayBeCutShort = false;

  private constructor(
    readonly source: string,
    /** It holds not even a comment, so it has most likely been truncated and is about to be rewritten. */
    readonly blank = false,
  ) {}

  static async read(path: string): Promise<Manifest> {
    const large = ((await checkedSize(path)) ?? 0) > STREAM_ABOVE_BYTES;
    const streamed = large ? await new Manifest(path).tryJsonList(createReadStream(path, "utf8")) : undefined;
    return streamed ?? Manifest.parse(path, await readText(path));
  }

  static async parse(source: string, text: string): Promise<Manifest> {
    const list = await new Manifest(source).tryJsonList(chunksOf(text));
    if (list) return list;

    const manifest = new Manifest(source, !/\S/.test(text));
    const documents = await parseDocuments(text, (message) => manifest.note(message));
    documents.forEach((document, index) => {
      if (!isAbsent(document)) manifest.add(document, `document ${index + 1}`, undefined, 0);
    });
    return manifest;
  }

  /** Keeps the earlier version of each object that is malformed now, and of all missing ones if the file may be cut short. */
  keepLastGood(earlier: Manifest): void {
    if (this.refusals.length === 0) return;
    const refused = new Set(this.refusals.map(({ kind, key = "" }) => `${kind} ${key}`));
    const keep = <T>(kind: string, objectsOf: (manifest: Manifest) => T[], keyOf: (object: T) => string): void => {
      const present = new Set(objectsOf(this).map(keyOf));
      for (const object of objectsOf(earlier)) {
        const key = keyOf(object);
        if (!present.has(key) && (this.mayBeCutShort || refused.has(`${kind} ${key}`))) objectsOf(this).push(object);
      }
    };
    keep("Service", ({ services }) => services, serviceKey);
    keep("EndpointSlice", ({ slices }) => slices, serviceKey);
    keep("Endpoints", ({ mirroredSlices }) => mirroredSlices, ownerOf);
    keep(
      "Node",
      ({ nodes }) => nodes,
      ({ name }) => `default/${name}`,
    );
  }

  /** Gives nothing if the text is not one JSON object. It may yet be several, or YAML. */
  private async tryJsonList(chunks: AsyncIterable<string>): Promise<this | undefined> {
    try {
      await this.addJsonList(chunks);
      return this;
    } catch (error) {
      if (error instanceof MalformedJson) return undefined;
      throw error;
    }
  }

  /** A cluster's dump is decoded a batch at a time, which bounds memory and lets the event loop turn. */
  private async addJsonList(chunks: AsyncIterable<string>): Promise<void> {
    const splitter = new ListSplitter();
    // The items of a typed list take their kind from the list, which may state it after them.
    const untyped = new Map<string, unknown>();
    let index = 0;
    const take = (item: unknown): void => {
      const place = `items[${index++}]`;
      if (isRecord(item) && isAbsent(item.kind)) untyped.set(place, item);
      else this.add(item, place, undefined, 1);
    };
    for await (const chunk of chunks) splitter.push(chunk).forEach(take);
    const { items, envelope } = splitter.end();
    items.forEach(take);
    for (const [place, item] of untyped) this.add(item, place, itemKind(envelope), 1);
    this.add(envelope, "document 1", undefined, 0);
  }

  private add(value: unknown, place: string, impliedKind: string | undefined, depth: number): void {
    const refuse = (field: string, expected: string, found: unknown): InputError =>
      new InputError(`${place}: ${new FieldError(field, expected, found).message}`);

    if (depth > MAX_NESTING) throw new InputError(`lists nest deeper than the limit of ${MAX_NESTING} levels`);
    const object = Array.isArray(value) ? { kind: "List", items: value } : value;
    if (!isRecord(object)) throw refuse("", "a Kubernetes object", object);
    const kind = object.kind ?? impliedKind;
    if (typeof kind !== "string" || kind === "") throw refuse("kind", "a kind such as Service", kind);

    if (kind === "List" || API_VERSIONS.has(itemKind(object) ?? "")) {
      const items = object.items ?? [];
      if (!Array.isArray(items)) throw refuse("items", "a list", items);
      items.forEach((item, index) => this.add(item, `${place}, items[${index}]`, itemKind(object), depth + 1));
      return;
    }
    this.mayBeCutShort = false;
    // Knative, among others, has a kind named Service.
    if (typeof object.apiVersion === "string" && FOREIGN_GROUP.test(object.apiVersion)) return;
    const meant = API_VERSIONS.has(kind) ? kind : [...API_VERSIONS.keys()].find((ours) => stem(ours) === stem(kind));
    if (meant === undefined) return;
    const id = nameOf(object);
    try {
      if (kind !== meant) throw new FieldError("kind", meant, kind);
      this.decode(kind, object, id);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      // The decoders' errors name their object already.
      const subject = error instanceof FieldError ? `${id ? titleOf(meant, id) : place}: ` : "";
      this.refusals.push({ kind: meant, key: id && serviceKey(id), problem: subject + error.message });
      this.mayBeCutShort = true;
    }
  }

  private decode(kind: string, object: Raw, id: ObjectName | undefined): void {
    const expected = API_VERSIONS.get(kind) ?? "";
    const apiVersion = object.apiVersion ?? expected;
    if (apiVersion !== expected) throw new FieldError("apiVersion", `${expected} for kind ${kind}`, apiVersion);
    const metadata = record(object.metadata, "metadata");
    if (!id) throw new FieldError("metadata.name", `the name of the ${kind}, as a string`, metadata.name);
    checkNames(kind, id);
    for (const slip of misspeltFields(kind, object)) this.note(`${titleOf(kind, id)}: ${slip}`);

    if (kind === "Service") this.addService(object);
    else if (kind === "Node") this.nodes.push(decodeNode(object));
    else if (kind === "Endpoints")
      for (const slice of decodeEndpoints(object).map(checkSlice)) this.mirroredSlices.push(slice);
    else {
      const slice = decodeSlice(object);
      if (slice) this.slices.push(checkSlice(slice));
      else if (!record(metadata.labels, "metadata.labels")[Label.serviceName]) {
        this.note(`${titleOf(kind, id)} is ignored: it has no ${Label.serviceName} label`);
      }
    }
  }

  private addService(object: Raw): void {
    const service = checkService(decodeService(object));
    const { selector, ipFamilyPolicy } = record(object.spec, "spec");
    this.services.push(service);
    this.requests.set(service, { hasSelector: isRecord(selector) && Object.keys(selector).length > 0, ipFamilyPolicy });
  }

  private note(message: string): void {
    this.notes.push(escapeControls(`${this.source}: ${message}`));
  }
}

/** What is left of a kind when its case or number is wrong. */
function stem(kind: string): string {
  return kind.toLowerCase().replace(/s$/, "");
}

/** `Service` for a `ServiceList`. */
function itemKind({ kind }: Raw): string | undefined {
  return typeof kind === "string" ? /^(.+)List$/.exec(kind)?.[1] : undefined;
}

async function* chunksOf(text: string): AsyncIterable<string> {
  for (let at = 0; at < text.length; at += CHUNK_LENGTH) {
    if (at > 0) await systemClock.yieldToEventLoop();
    yield text.slice(at, at + CHUNK_LENGTH);
  }
}
