// Links, routing, conntrack and sysctls.
import { familyOf, hostPrefixLength, isUnspecified, type Family } from "../../model/address.js";
import type { RealId } from "../../model/ipvs.js";
import { SERVICE_DEVICE, type InterfaceAddress } from "../../model/network.js";
import { isTunnelWrite, type LinkWrite, type RoutingWrite } from "../../model/writes.js";
import type { Flow, FlowQuery } from "../conntrack/interface.js";
import {
  checkAddress,
  checkChoice,
  checkFamily,
  checkFlag,
  checkName,
  checkNumber,
  checkObject,
  checkProtocol,
  LARGEST_U32,
  unfit,
} from "./values.js";

/** The kernel takes `%d` for a template, and would choose a name of its own. */
const DEVICE_NAME = /^(?!\.\.?$)[^ \t-\r/:%]+$/;
const SYSCTL_NAME = /^[\w-]+(?:\.[\w-]+)+$/;
const LINK_KINDS = ["bind-address", "unbind-address", "create-device", "delete-device", "open-tunnel", "close-tunnel"];
const ROUTING_KINDS = ["add-local-route", "delete-local-route", "add-mark-rule", "delete-mark-rule"];

export function checkLinkWrite(write: LinkWrite): LinkWrite {
  checkObject("write", write);
  checkChoice("kind", write.kind, LINK_KINDS);
  if (isTunnelWrite(write)) {
    checkFamily("family", write.family);
    if (write.kind === "close-tunnel") checkFlag("staysUp", write.staysUp);
    return write;
  }
  checkDevice(write.device);
  if (write.kind === "unbind-address") return checkInterfaceAddress(write);
  if (write.kind !== "bind-address") return write;
  checkFlag("neverSource", write.neverSource);
  const address = checkAddress("address", write.address);
  // The kernel would acknowledge 0.0.0.0, and bind nothing.
  if (isUnspecified(address)) throw unfit("address", "an address other than zero", write.address);
  return address === write.address ? write : { ...write, address };
}

export function checkInterfaceAddress<Entry extends InterfaceAddress>(entry: Entry): Entry {
  checkObject("address", entry);
  checkDevice(entry.device);
  const address = checkAddress("address", entry.address);
  checkNumber("prefixLength", entry.prefixLength, 0, hostPrefixLength(familyOf(address)));
  return address === entry.address ? entry : { ...entry, address };
}

export function checkDevice(name: string): string {
  if (name === SERVICE_DEVICE) return name;
  checkName("device", name, 15);
  if (!DEVICE_NAME.test(name)) throw unfit("device", "a name with no space, slash, colon or percent sign", name);
  return name;
}

export function checkRoutingWrite(write: RoutingWrite): RoutingWrite {
  checkObject("write", write);
  checkChoice("kind", write.kind, ROUTING_KINDS);
  if (write.kind === "add-mark-rule" || write.kind === "delete-mark-rule") {
    checkObject("rule", write.rule);
    checkFamily("rule.family", write.rule.family);
    checkNumber("rule.priority", write.rule.priority, 0, LARGEST_U32);
    // A rule with no mark would take every packet.
    checkNumber("rule.mark", write.rule.mark, 1, LARGEST_U32);
    checkNumber("rule.table", write.rule.table, 1, LARGEST_U32);
    return write;
  }
  checkTable(write.table);
  const address = checkAddress("address", write.address);
  return address === write.address ? write : { ...write, address };
}

/** To the kernel, table 0 means the main table, or all. */
export function checkTable(table: number): number {
  checkNumber("table", table, 1, LARGEST_U32);
  return table;
}

export function checkFlowQuery(query: FlowQuery): FlowQuery {
  checkObject("query", query);
  checkFamily("family", query.family);
  checkProtocol("protocol", query.protocol);
  checkFlag("unanswered", query.unanswered);
  const given: unknown = query.destinations;
  if (!Array.isArray(given)) throw unfit("destinations", "an array", given);
  const destinations = Array.from(query.destinations, (each) => {
    const address = checkEnd("destinations", each);
    return address === each.address ? each : { address, port: each.port };
  });
  return { ...query, destinations };
}

/** Only the fields that a deletion sends. */
export function checkFlow(flow: Flow): Flow {
  checkObject("flow", flow);
  checkProtocol("protocol", flow.protocol);
  checkEnd("source", flow.source);
  checkAddressIn("source.address", flow.source.address, familyOf(checkEnd("destination", flow.destination)));
  checkNumber("zone", flow.zone, 0, 65535);
  checkNumber("id", flow.id, 0, LARGEST_U32);
  return flow;
}

export function checkWholeFlow(flow: Flow): Flow {
  const end = (field: "source" | "destination" | "replySource"): RealId => ({
    address: checkEnd(field, flow[field]),
    port: flow[field].port,
  });
  return {
    ...checkFlow(flow),
    source: end("source"),
    destination: end("destination"),
    replySource: end("replySource"),
  };
}

export function checkSysctlName(name: string): string {
  if (typeof name !== "string" || !SYSCTL_NAME.test(name))
    throw unfit("name", "the name of a setting, such as net.ipv4.ip_forward", name);
  return name;
}

/** The kernel would acknowledge an empty value, and change nothing. */
export function checkSysctlValue(value: string): string {
  if (typeof value !== "string" || value === "" || value.includes("\0")) throw unfit("value", "some text", value);
  return value;
}

function checkEnd(field: string, end: RealId): string {
  checkObject(field, end);
  checkNumber(`${field}.port`, end.port, 0, 65535);
  return checkAddress(`${field}.address`, end.address);
}

function checkAddressIn(field: string, value: string, family: Family): string {
  const address = checkAddress(field, value);
  if (familyOf(address) !== family) throw unfit(field, `an ${family} address`, value);
  return address;
}
