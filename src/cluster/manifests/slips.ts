// Fields that a manifest's author meant us to read, and that we would not. Any other unknown field may be from a later
// Kubernetes, and is passed over.
import { isRecord, type Raw } from "../../support/data.js";
import { closest, editDistance } from "../../support/suggest.js";
import { Label } from "../decode/fields.js";

/** A mapping, or a list of them. */
interface Shape {
  /** Those that we read. */
  readonly fields: readonly string[];
  /** The API's other fields that are common, or could be taken for a slip. */
  readonly unread: readonly string[];
  readonly inner: ReadonlyMap<string, Shape>;
}

function shape(fields: string, unread = "", inner: Readonly<Record<string, Shape>> = {}): Shape {
  const words = (text: string): string[] => text.match(/\S+/g) ?? [];
  return {
    fields: [...words(fields), ...Object.keys(inner)],
    unread: words(unread),
    inner: new Map(Object.entries(inner)),
  };
}

/** Its keys are the user's, and its values are text. */
const LABELS = shape("");
const SELECTOR = shape("");
const metadata = shape(
  "name namespace",
  "uid generateName generation resourceVersion creationTimestamp managedFields ownerReferences",
  { labels: LABELS, annotations: LABELS },
);
const targetPorts = shape("name protocol port", "appProtocol");
const legacyAddresses = shape("ip nodeName", "hostname targetRef");
const SHAPES: Readonly<Record<string, Shape>> = {
  Service: shape("apiVersion kind", "", {
    metadata,
    spec: shape(
      `type clusterIP clusterIPs externalIPs loadBalancerSourceRanges internalTrafficPolicy externalTrafficPolicy
       healthCheckNodePort sessionAffinity`,
      "externalName ipFamily ipFamilies ipFamilyPolicy loadBalancerIP loadBalancerClass",
      {
        selector: SELECTOR,
        ports: shape("name protocol port nodePort", "targetPort appProtocol"),
        sessionAffinityConfig: shape("", "", { clientIP: shape("timeoutSeconds") }),
      },
    ),
    status: shape("", "conditions", { loadBalancer: shape("", "", { ingress: shape("ip ipMode", "hostname ports") }) }),
  }),
  EndpointSlice: shape("apiVersion kind addressType", "", {
    metadata,
    ports: targetPorts,
    endpoints: shape("addresses nodeName", "hostname zone targetRef", {
      conditions: shape("ready serving terminating"),
      hints: shape("", "", { forZones: shape("name"), forNodes: shape("name") }),
    }),
  }),
  Node: shape("apiVersion kind", "", {
    metadata,
    spec: shape("podCIDR podCIDRs taints", "providerID unschedulable"),
    status: shape("", "conditions capacity allocatable nodeInfo", { addresses: shape("type address") }),
  }),
  Endpoints: shape("apiVersion kind", "", {
    metadata,
    subsets: shape("", "", { addresses: legacyAddresses, notReadyAddresses: legacyAddresses, ports: targetPorts }),
  }),
};

/** The first field that is misspelt, or indented to the wrong place, as a clause that begins with its path. */
export function firstSlip(kind: string, object: Raw): string | undefined {
  const root = SHAPES[kind];
  const { uid, labels } = isRecord(object.metadata) ? object.metadata : ({} as Raw);
  // An object with a UID came from an API server, which may know more fields than we do. It may still have been edited.
  const isDumped = uid !== undefined;
  if (root === undefined) return undefined;
  const slip = slipIn(object, root, { root, isDumped })?.slice(1);
  return slip ?? (kind === "EndpointSlice" ? misspeltOwner(labels) : undefined);
}

/** The kind that an object's fields give away, whatever it calls itself. */
export function kindByFields({ spec, addressType, subsets }: Raw): string | undefined {
  const has = (...fields: string[]): boolean => isRecord(spec) && fields.some((field) => field in spec);
  if (has("clusterIP", "clusterIPs")) return "Service";
  if (has("podCIDR", "podCIDRs")) return "Node";
  if (addressType !== undefined) return "EndpointSlice";
  return subsets === undefined ? undefined : "Endpoints";
}

interface Context {
  readonly root: Shape;
  readonly isDumped: boolean;
}

function slipIn(value: unknown, within: Shape, context: Context): string | undefined {
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const slip = slipIn(value[index], within, context);
      if (slip) return `[${index}]${slip}`;
    }
  } else if (isRecord(value)) {
    for (const key in value) {
      const slip = slipAt(key, value[key], within, context);
      if (slip) return `.${key.slice(0, 80)}${slip}`;
    }
  }
  return undefined;
}

function slipAt(key: string, value: unknown, within: Shape, context: Context): string | undefined {
  if (within === LABELS || within === SELECTOR) {
    if (typeof value === "object" && value !== null) return ": expected a string";
    const home = within === SELECTOR && !context.isDumped && /[A-Z]/.test(key) && homeOf(key, context.root);
    return home ? `: not a label; it belongs at ${home}` : undefined;
  }
  const inner = within.inner.get(key);
  if (inner) return slipIn(value, inner, context);
  if (within.fields.includes(key) || within.unread.includes(key)) return undefined;
  const advice = adviceOn(key, within, context);
  return advice && `: unknown field; ${advice}`;
}

function misspeltOwner(labels: unknown): string | undefined {
  if (!isRecord(labels) || Label.serviceName in labels) return undefined;
  const key = Object.keys(labels).find((each) => isNear(each, Label.serviceName));
  return key && `metadata.labels: unknown label ${key}; did you mean ${Label.serviceName}?`;
}

function adviceOn(key: string, within: Shape, { root, isDumped }: Context): string | undefined {
  if (/^\s/.test(key)) return "its line is indented with a no-break or other special space";
  // In braces, `name:dns` is one key with no value.
  const joined = /^(\w+)[:= ]/.exec(key)?.[1];
  if (joined !== undefined) return `put a colon and a space after ${joined}`;
  if (key.includes("/")) return "it belongs in metadata.labels or metadata.annotations";
  // A later Kubernetes may well use a word such as `ports` in one more place.
  const home = isDumped && key === key.toLowerCase() ? undefined : homeOf(key, root);
  if (home) return `it belongs at ${home}`;
  const meant = isDumped
    ? within.fields.find((field) => isNear(key, field))
    : closest(key, [...within.fields, ...within.unread]);
  return meant !== undefined && within.fields.includes(meant) ? `did you mean ${meant}?` : undefined;
}

function homeOf(key: string, { fields, inner }: Shape): string | undefined {
  if (fields.includes(key)) return key;
  for (const [name, within] of inner) {
    const home = homeOf(key, within);
    if (home) return `${name}.${home}`;
  }
  return undefined;
}

function isNear(word: string, field: string): boolean {
  const most = field.length > 8 ? 2 : 1;
  return Math.abs(word.length - field.length) <= most && editDistance(word.toLowerCase(), field.toLowerCase()) <= most;
}
