// Plans how one address is local: bound to kube-ipvs0, by a local route, or not at all.
import { protectionIn, routesClusterIps } from "../desired/delivery.js";
import type { FrontEnd } from "../desired/front-end.js";
import type { DesiredState } from "../desired/state.js";
import { familyOf, type Address } from "../model/address.js";
import { FWMARK_TABLE, LOCAL_TABLE, SERVICE_DEVICE } from "../model/network.js";
import type { ServiceKey } from "../model/objects.js";
import type { ObservedState } from "./observed.js";
import type { Operation } from "./operation.js";

export function planAddress(
  address: Address,
  cause: ServiceKey | undefined,
  desired: DesiredState,
  observed: ObservedState,
  operations: Operation[],
): void {
  const [step, device] = ["add-addresses", SERVICE_DEVICE] as const;
  const { node } = desired;
  // Sent from a bound address, the node's connection to a routed one would end with that other Service.
  const neverSource =
    node.settings.semantics === "strict" || (familyOf(address) === "IPv6" && routesClusterIps(node, "IPv6"));
  const isBound = observed.bound.has(address);
  if (desired.bound.has(address) && (!isBound || (neverSource && observed.preferred.has(address)))) {
    const service = cause ?? desired.firstOwner(desired.bound, address);
    operations.push({ facility: "links", kind: "bind-address", step, service, device, address, neverSource, isBound });
  }
  if (desired.routed.has(address) && !observed.routed.has(address)) {
    const service = cause ?? desired.firstOwner(desired.routed, address);
    operations.push({ facility: "routing", kind: "add-local-route", step, service, table: LOCAL_TABLE, address });
  }

  const unbinds = observed.bound.mayHave(address) && !desired.bound.has(address);
  const unroutes = observed.routed.mayHave(address) && !desired.routed.has(address);
  if (!unbinds && !unroutes && !observed.fwmarkRoutes.mayHave(address)) return;
  const draining = desired.frontEndsOf(desired.dnat, address).filter((each) => keepsLocal(each, desired, observed));
  const service = cause ?? desired.frontEndsAt(address)[0]?.service;
  const removal = { step: "delete-addresses", service, address, drains: draining.map(({ key }) => key) } as const;
  const deleteRoute = (table: number): Operation => ({
    facility: "routing",
    kind: "delete-local-route",
    table,
    ...removal,
  });
  if (unbinds) {
    const prefixLength = observed.prefixLengthOf(address);
    operations.push({ facility: "links", kind: "unbind-address", device, prefixLength, ...removal });
  }
  if (unroutes) operations.push(deleteRoute(LOCAL_TABLE));
  if (observed.fwmarkRoutes.mayHave(address)) operations.push(deleteRoute(FWMARK_TABLE));
}

/**
 * Whether an address that now gets DNAT stays local for this front end's connections, which were never translated.
 * An address that another host is known to need goes at once.
 */
export function keepsLocal(frontEnd: FrontEnd, desired: DesiredState, observed: ObservedState): boolean {
  const { delivery, virtual } = frontEnd;
  const { address } = virtual;
  if (delivery !== "dnat" || desired.makesLocal(address)) return false;
  if (observed.fwmarkRoutes.mayHave(address)) return true;
  const { node } = desired;
  if (!observed.mayBeLocal(address) || node.heardAddresses.includes(address)) return false;
  const service = desired.services.get(frontEnd.service)?.service;
  return service !== undefined && protectionIn(service, address, node) === undefined;
}
