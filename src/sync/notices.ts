// Tells the observer of each warning and health-check change once.
import type { DesiredState } from "../desired/state.js";
import type { ServiceKey } from "../model/objects.js";
import type { SyncObserver } from "./observer.js";

export class Notices {
  private readonly warned = new Map<ServiceKey, ReadonlySet<string>>();
  private readonly healthChecks = new Map<ServiceKey, string>();

  constructor(
    private readonly desired: DesiredState,
    private readonly observer: SyncObserver,
  ) {}

  announceWarnings(service: ServiceKey): void {
    const before = this.warned.get(service);
    const warnings = this.desired.warningsOf(service);
    for (const warning of warnings) if (!before?.has(warning.message)) this.observer.serviceWarning?.(service, warning);
    if (warnings.length === 0) this.warned.delete(service);
    else this.warned.set(service, new Set(warnings.map(({ message }) => message)));
  }

  /** A balancer may be told to go away at once, but is invited only when the Service is programmed. */
  announceHealthCheck(service: ServiceKey, programmed: boolean): void {
    const check = this.desired.services.get(service)?.healthCheck;
    const text = check && JSON.stringify(check);
    const invites = Object.values(check?.localEndpoints ?? {}).some((count) => count > 0);
    if (text === this.healthChecks.get(service) || (invites && !programmed)) return;
    if (text === undefined) this.healthChecks.delete(service);
    else this.healthChecks.set(service, text);
    this.observer.healthCheckChanged?.(service, check);
  }
}
