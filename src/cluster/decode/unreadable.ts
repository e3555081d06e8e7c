import { serviceKey, type Unreadable } from "../../model/objects.js";
import { isRecord } from "../../support/data.js";
import { Label, nameOf, titleOf } from "./fields.js";

/** What is unknown for want of a malformed object, going by its name and labels. */
export function unreadableObject(kind: string, object: unknown, problem: string): Unreadable {
  const id = nameOf(object);
  const common = { name: titleOf(kind, id), problem };
  if (kind === "Node") return { ...common, hides: "front-ends" };
  if (kind === "Service") return { ...common, hides: "front-ends", service: id && serviceKey(id) };
  const labels = isRecord(object) && isRecord(object.metadata) ? object.metadata.labels : undefined;
  const name = kind === "Endpoints" ? id?.name : isRecord(labels) ? labels[Label.serviceName] : undefined;
  const service = id && typeof name === "string" ? serviceKey({ ...id, name }) : undefined;
  return { ...common, hides: "endpoints", service };
}
