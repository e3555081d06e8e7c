import type { Address, Family } from "../../model/address.js";
import { FAMILIES, familyOf } from "../../model/address.js";
import { PROTOCOLS } from "../../model/ipvs.js";
import type { Endpoint, EndpointSlice, SlicePort } from "../../model/objects.js";
import * as read from "./fields.js";

export const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";
const SERVICE_NAME_FIELD = `metadata.labels[${read.Label.serviceName}]`;

const soleHint = read.interner((name): readonly string[] => [name]);

/** Gives nothing for a slice that a proxy ignores: one of host names, of no Service, or of a headless Service. */
export const decodeSlice = read.decoder("EndpointSlice", (object, metadata): EndpointSlice | undefined => {
  const { labels, annotations } = metadata;
  if (object.addressType === "FQDN" || read.Label.headless in labels) return;
  const family = object.addressType;
  if (family !== "IPv4" && family !== "IPv6") throw new read.FieldError("addressType", "IPv4, IPv6 or FQDN", family);
  const serviceName = read.text(labels[read.Label.serviceName], SERVICE_NAME_FIELD);
  if (serviceName === "") return;

  return {
    namespace: metadata.namespace,
    name: metadata.name,
    serviceName,
    family,
    ports: read.list(object.ports, "ports", port),
    endpoints: read.list(object.endpoints, "endpoints", (item) => endpoint(item, family)),
    annotations: read.keptAnnotations(annotations),
    triggeredAt: read.time(annotations[TRIGGER_TIME]),
  };
});

/** Turns `v1` Endpoints into slices as the control plane's mirroring does: one for each subset and family. */
export const decodeEndpoints = read.decoder("Endpoints", (object, metadata): EndpointSlice[] => {
  const subsets = read.list(object.subsets, "subsets", (value) => {
    const subset = read.record(value, "");
    return {
      ports: read.list(subset.ports, "ports", port),
      endpoints: [
        ...read.list(subset.addresses, "addresses", (item) => legacyEndpoint(item, true)),
        ...read.list(subset.notReadyAddresses, "notReadyAddresses", (item) => legacyEndpoint(item, false)),
      ],
    };
  });
  return subsets
    .flatMap(({ ports, endpoints }, index) =>
      FAMILIES.map((family) => ({
        namespace: metadata.namespace,
        name: `${metadata.name}-endpoints-${index}-${family.toLowerCase()}`,
        serviceName: metadata.name,
        family,
        ports,
        endpoints: endpoints.filter(({ address }) => familyOf(address) === family),
        annotations: read.keptAnnotations(metadata.annotations),
        triggeredAt: undefined,
      })),
    )
    .filter((slice) => slice.endpoints.length > 0);
});

function port(value: unknown): SlicePort | undefined {
  const raw = read.record(value, "");
  if (read.isAbsent(raw.port) || raw.port === 0) return undefined;
  return {
    name: read.text(raw.name, "name"),
    protocol: read.choice(raw.protocol, "protocol", PROTOCOLS),
    port: read.integer(raw.port, "port", 1, 65535),
  };
}

function endpoint(value: unknown, family: Family): Endpoint | undefined {
  const raw = read.record(value, "");
  const address = firstAddress(raw.addresses, family);
  if (address === undefined) return undefined;
  const conditions = read.record(raw.conditions, "conditions");
  const hints = read.record(raw.hints, "hints");
  return {
    address,
    nodeName: nodeName(raw.nodeName),
    ready: read.flag(conditions.ready, "conditions.ready", true),
    serving: read.isAbsent(conditions.serving) ? undefined : read.flag(conditions.serving, "conditions.serving", true),
    terminating: read.flag(conditions.terminating, "conditions.terminating", false),
    zoneHints: hintNames(hints.forZones, "hints.forZones"),
    nodeHints: hintNames(hints.forNodes, "hints.forNodes"),
  };
}

function legacyEndpoint(value: unknown, ready: boolean): Endpoint {
  const raw = read.record(value, "");
  return {
    address: read.address(raw.ip, "ip"),
    nodeName: nodeName(raw.nodeName),
    ready,
    serving: ready,
    terminating: false,
    zoneHints: read.NONE,
    nodeHints: read.NONE,
  };
}

/** An endpoint's addresses after the first have no defined meaning in the API, so they are ignored. */
function firstAddress(addresses: unknown, family: Family): Address | undefined {
  if (read.isAbsent(addresses)) return undefined;
  if (!Array.isArray(addresses)) throw new read.FieldError("addresses", "a list", addresses);
  if (addresses.length === 0) return undefined;
  const address = read.address(addresses[0], "addresses[0]");
  if (familyOf(address) !== family) throw new read.FieldError("addresses[0]", `an ${family} address`, addresses[0]);
  return address;
}

function nodeName(value: unknown): string | undefined {
  return read.intern(read.text(value, "nodeName")) || undefined;
}

function hintNames(value: unknown, field: string): readonly string[] {
  const names = read.list(value, field, hintName);
  return names.length === 1 && names[0] !== undefined ? soleHint(names[0]) : names;
}

function hintName(value: unknown): string {
  return read.intern(read.text(read.record(value, "").name, "name"));
}
