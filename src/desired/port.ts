// Which of a Service's addresses one port is served on, in one family.
import { familyOf, type Address } from "../model/address.js";
import { virtualKey } from "../model/ipvs.js";
import { asksForDirectReturn } from "../model/objects.js";
import { reasonNotToServe, reasonNotToServePort } from "./delivery.js";
import { reasonForNat, tunnellingOf, type Tunnelling } from "./direct-return.js";
import { clusterFrontEnd, directFrontEnds, externalFrontEnds } from "./front-end.js";
import type { ExternalKind, FrontEnd, PortContext } from "./front-end.js";
import { notServed, type ServiceWarning } from "./warnings.js";

export function frontEndsOf(context: PortContext, warnings: ServiceWarning[]): FrontEnd[] {
  const { service, port, clusterIp } = context;
  if (!mayTake(context, clusterIp, port.port, warnings)) return [];
  const external: FrontEnd[] = [];
  let tunnelling: Tunnelling | undefined;
  for (const { kind, address } of externalAddresses(context)) {
    if (!mayTakeExternal(context, kind, address, warnings)) continue;
    if (kind === "load-balancer" && asksForDirectReturn(service) && isDirect(context, address, warnings))
      external.push(...directFrontEnds(context, address, (tunnelling ??= tunnellingOf(context))));
    else external.push(...externalFrontEnds(context, kind, address));
  }
  return [clusterFrontEnd(context, external.length > 0 || port.nodePort !== 0), ...external];
}

function externalAddresses({ service, port, family, node }: PortContext): { kind: ExternalKind; address: Address }[] {
  const all: { kind: ExternalKind; address: Address }[] = [];
  for (const { address, mode } of service.ingress) if (mode === "VIP") all.push({ kind: "load-balancer", address });
  for (const address of service.externalIps) all.push({ kind: "external-ip", address });
  if (port.nodePort !== 0) for (const address of node.nodePortAddresses) all.push({ kind: "node-port", address });
  return all.filter(({ address }) => familyOf(address) === family);
}

function mayTakeExternal(
  context: PortContext,
  kind: ExternalKind,
  address: Address,
  warnings: ServiceWarning[],
): boolean {
  const { port, nodePort } = context.port;
  const refusal = reasonNotToServe(address, context.node);
  if (refusal !== undefined) warnings.push(notServed(address, refusal));
  return refusal === undefined && mayTake(context, address, kind === "node-port" ? nodePort : port, warnings);
}

function mayTake(context: PortContext, address: Address, port: number, warnings: ServiceWarning[]): boolean {
  const id = { protocol: context.port.protocol, address, port };
  const owner = reasonNotToServePort(id, context.service, context.node);
  if (owner !== undefined) warnings.push(notServed(virtualKey(id), owner));
  return owner === undefined;
}

function isDirect(context: PortContext, address: Address, warnings: ServiceWarning[]): boolean {
  const reason = reasonForNat(context, address);
  if (reason !== undefined) warnings.push({ reason: "NoDirectReturn", message: `${address} stays on NAT: ${reason}` });
  return reason === undefined;
}
