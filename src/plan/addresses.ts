// Plans how one address is local: bound to kube-ipvs0, by a local route, or not at all.
import { protectionIn } from "../desired/delivery.js";
import type { FrontEnd } from "../desired/front-end.js";
import { primaryOf, type NodeFacts } from "../desired/node.js";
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
  const neverSource = desired.node.settings.semantics === "strict";
  const isBound = observed.bound.has(address);
  if (desired.bound.has(address) && (!isBound || (neverSource && observed.preferred.has(address)))) {
    const service = cause ?? desired.firstOwner(desired.bound, address);
    operations.push({ facility: "links", kind: "bind-address", step, service, device, address, neverSource, isBound });
  }
  if (desired.routed.has(address) && (!observed.routed.has(address) || hasOldSource(address, desired, observed))) {
    const service = cause ?? desired.firstOwner(desired.routed, address);
    const source = routeSource(address, desired.node);
    operations.push({
      facility: "routing",
      kind: "add-local-route",
      step,
      service,
      table: LOCAL_TABLE,
      address,
      source,
    });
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

/** A route keeps its source when the host loses that address, and the node's own connections then get no answer. */
function hasOldSource(address: Address, desired: DesiredState, observed: ObservedState): boolean {
  const held = observed.routeSources.get(address);
  return held !== undefined && held !== (routeSource(address, desired.node) ?? held);
}

/**
 * Left to choose, IPv6 would have the node send from any address, a cluster IP too. IPv4 sends from the address itself,
 * as if it were bound, and would delete the route along with a source that we named.
 */
function routeSource(address: Address, node: NodeFacts): Address | undefined {
  return familyOf(address) === "IPv6" ? primaryOf(node.hostAddresses, "IPv6", node) : undefined;
}
