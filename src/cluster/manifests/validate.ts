// What the API server would have caught. A manifest has not been through it.
import { familyOf, isLoopback, isUnspecified, type Address } from "../../model/address.js";
import type { EndpointSlice, Service } from "../../model/objects.js";
import { isRecord, type Raw } from "../../support/data.js";
import { closest } from "../../support/suggest.js";
import { FieldError, type ObjectName } from "../decode/fields.js";

const LABEL = {
  pattern: /^(?!-)[a-z\d-]{1,63}(?<!-)$/,
  expected: "at most 63 lower-case letters, digits and inner dashes",
};
const SUBDOMAIN = {
  pattern: /^(?![.-])[a-z\d.-]{1,253}(?<![.-])$/,
  expected: "at most 253 lower-case letters, digits, and inner dashes and dots",
};

function checkName(name: string, field: string, { pattern, expected }: typeof LABEL): void {
  if (!pattern.test(name)) throw new FieldError(field, expected, name);
}

function checkReachable(address: Address, field: string): void {
  if (isUnspecified(address) || isLoopback(address)) {
    throw new FieldError(field, "an address that another host could reach", address);
  }
}

/** Objects refer to each other by name, so `SHOP` for `shop` would part a Service from its endpoints. */
export function checkNames(kind: string, { namespace, name }: ObjectName): void {
  checkName(namespace, "metadata.namespace", LABEL);
  checkName(name, "metadata.name", kind === "Service" ? LABEL : SUBDOMAIN);
}

export function checkSlice(slice: EndpointSlice): EndpointSlice {
  for (const { address, nodeName } of slice.endpoints) {
    checkReachable(address, "addresses");
    if (nodeName !== undefined) checkName(nodeName, "nodeName", SUBDOMAIN);
  }
  return slice;
}

export function checkService(service: Service): Service {
  const { type, ports, clusterIps, externalIps } = service;
  const seen = new Set<string>();
  ports.forEach(({ name, protocol, port, nodePort }, index) => {
    if (seen.size === seen.add(`${protocol} ${port}`).size) {
      throw new FieldError(`spec.ports[${index}].port`, `each ${protocol} port once`, port);
    }
    // Endpoints are found by name and protocol, so two such ports would get each other's.
    if (seen.size === seen.add(`${protocol} named ${name}`).size) {
      throw new FieldError(`spec.ports[${index}].name`, "a name of its own", name);
    }
    if (nodePort !== 0 && type === "ClusterIP") {
      throw new FieldError("spec.type", `NodePort or LoadBalancer, as spec.ports[${index}] has a nodePort`, type);
    }
  });
  clusterIps.forEach((address, index) => {
    if (clusterIps.slice(0, index).some((earlier) => familyOf(earlier) === familyOf(address))) {
      throw new FieldError(`spec.clusterIPs[${index}]`, "one address of each family", address);
    }
  });
  externalIps.forEach((address, index) => checkReachable(address, `spec.externalIPs[${index}]`));
  return service;
}

/** A mapping's fields, and for some of them the fields of the mapping, or the list of mappings, inside. */
interface Shape {
  readonly fields: readonly string[];
  readonly inner: Readonly<Record<string, Shape>>;
}

function shape(fields: readonly string[], inner: Shape["inner"] = {}): Shape {
  return { fields: [...fields, ...Object.keys(inner)], inner };
}

const HEAD = ["apiVersion", "kind"];
const metadata = shape(["name", "namespace", "labels", "annotations"]);
const targetPorts = shape(["name", "protocol", "port", "appProtocol"]);
const legacyAddresses = shape(["ip", "nodeName", "hostname", "targetRef"]);
const SHAPES: Shape["inner"] = {
  Service: shape(HEAD, {
    metadata,
    spec: shape(
      [
        "type",
        "selector",
        "clusterIP",
        "clusterIPs",
        "externalIPs",
        "externalName",
        "ipFamilies",
        "ipFamilyPolicy",
        "loadBalancerIP",
        "loadBalancerClass",
        "loadBalancerSourceRanges",
        "internalTrafficPolicy",
        "externalTrafficPolicy",
        "healthCheckNodePort",
        "sessionAffinity",
      ],
      {
        ports: shape(["name", "protocol", "port", "nodePort", "targetPort", "appProtocol"]),
        sessionAffinityConfig: shape([], { clientIP: shape(["timeoutSeconds"]) }),
      },
    ),
    status: shape(["conditions"], {
      loadBalancer: shape([], { ingress: shape(["ip", "ipMode", "hostname", "ports"]) }),
    }),
  }),
  EndpointSlice: shape([...HEAD, "addressType"], {
    metadata,
    ports: targetPorts,
    endpoints: shape(["addresses", "nodeName", "hostname", "zone", "targetRef"], {
      conditions: shape(["ready", "serving", "terminating"]),
      hints: shape(["forZones", "forNodes"]),
    }),
  }),
  Endpoints: shape(HEAD, {
    metadata,
    subsets: shape([], { addresses: legacyAddresses, notReadyAddresses: legacyAddresses, ports: targetPorts }),
  }),
};

/** A sentence for each field that is nearly one that we know. Other unknown fields may be from a later Kubernetes. */
export function misspeltFields(kind: string, object: Raw): string[] {
  const found: string[] = [];
  const visit = (value: unknown, { fields, inner }: Shape, path: string): void => {
    if (!isRecord(value)) return;
    for (const [key, child] of Object.entries(value)) {
      const meant = fields.includes(key) ? undefined : closest(key, fields);
      if (meant) found.push(`${path}${key} is ignored; did you mean ${meant}?`);
      const within = Object.hasOwn(inner, key) ? inner[key] : undefined;
      if (!within) continue;
      if (Array.isArray(child)) child.forEach((item, index) => visit(item, within, `${path}${key}[${index}].`));
      else visit(child, within, `${path}${key}.`);
    }
  };
  // An object with a UID came from the API server, and a dump of those can be huge.
  const isStored = isRecord(object.metadata) && "uid" in object.metadata;
  if (SHAPES[kind] && !isStored) visit(object, SHAPES[kind], "");
  return found;
}
