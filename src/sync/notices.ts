// Tells the observer of each warning and health-check change once.
import { isOnClusterIp, type FrontEnd } from "../desired/front-end.js";
import type { DesiredState } from "../desired/state.js";
import type { ServiceWarning } from "../desired/warnings.js";
import type { ServiceKey } from "../model/objects.js";
import type { Prerequisites } from "../plan/prerequisites.js";
import { healthCheckOf } from "../plan/unreadable.js";
import type { SyncObserver } from "./observer.js";

export class Notices {
  /** The warnings that stand, for the Services that have any. */
  readonly warnings = new Map<ServiceKey, readonly ServiceWarning[]>();
  private readonly healthChecks = new Map<ServiceKey, string>();

  constructor(
    private readonly desired: DesiredState,
    private readonly observer: SyncObserver,
  ) {}

  announceWarnings(service: ServiceKey): void {
    const before = this.warnings.get(service);
    const warnings = this.desired.warningsOf(service);
    for (const warning of warnings)
      if (!before?.some(({ message }) => message === warning.message)) this.observer.serviceWarning?.(service, warning);
    if (warnings.length === 0) this.warnings.delete(service);
    else this.warnings.set(service, warnings);
  }

  /** A balancer may be told to go away at once, but is invited only when its traffic would reach an endpoint. */
  announceHealthCheck(service: ServiceKey, state: Prerequisites): void {
    const desired = this.desired.services.get(service);
    const check = desired && healthCheckOf(desired, state);
    const isDown = (each: FrontEnd): boolean =>
      !isOnClusterIp(each) &&
      this.desired.frontEnd(each.key) === each &&
      (state.hasBackend(each) ?? state.isDelivered(each)) !== undefined;
    const text = check && JSON.stringify(check);
    const invites = Object.values(check?.localEndpoints ?? {}).some((count) => count > 0);
    if (text === this.healthChecks.get(service) || (invites && desired?.frontEnds.some(isDown))) return;
    if (text === undefined) this.healthChecks.delete(service);
    else this.healthChecks.set(service, text);
    this.observer.healthCheckChanged?.(service, check);
  }
}
