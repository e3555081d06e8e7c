// Finds the balancers' addresses that another host sends from. Routing drops such packets while the address is local.
import { SETS } from "../desired/sets.js";
import { isInCluster } from "../desired/node.js";
import type { DesiredState } from "../desired/state.js";
import type { Kernel } from "../kernel/kernel.js";
import { familyOf, type Address, type Family } from "../model/address.js";
import { PROTOCOLS, realKey } from "../model/ipvs.js";
import { untilNext, type Cancel, type Clock } from "../support/clock.js";

const POLL_MS = 1000;
/** A flood of forged packets must not cost a conntrack dump each second. */
const IGNORED_FOR_MS = 10_000;

export class Senders {
  private readonly found = new Set<Address>();
  private readonly ignoredUntil = new Map<Address, number>();
  private cancel: Cancel | undefined;
  private stopped = false;

  constructor(
    private readonly kernel: Kernel,
    private readonly desired: DesiredState,
    private readonly clock: Clock,
    private readonly onHeard: () => void,
  ) {}

  /** An address is forgotten once no Service names it. */
  heard(): Address[] {
    for (const address of this.found) if (this.desired.frontEndsAt(address).length === 0) this.found.delete(address);
    return [...this.found];
  }

  /** Polls for as long as any balancer's address has a local route. */
  start(): void {
    if (this.stopped || this.families.length === 0) return;
    this.cancel ??= this.clock.after(untilNext(this.clock, POLL_MS), () => {
      // The set keeps its members until a poll succeeds, and the drift scan reports a kernel that cannot be read.
      void this.poll()
        .catch(() => undefined)
        .then(() => {
          this.cancel = undefined;
          this.start();
        });
    });
  }

  stop(): void {
    this.stopped = true;
    this.cancel?.();
  }

  private get families(): Family[] {
    return this.kernel.families.filter((family) => this.desired.hasNeed(family, "senders"));
  }

  private async poll(): Promise<void> {
    const { kernel, desired, clock } = this;
    for (const [address, until] of this.ignoredUntil) if (until <= clock.now()) this.ignoredUntil.delete(address);
    const isBalancers = (address: Address): boolean =>
      desired.frontEndsOf(desired.routed, address).some(({ kind }) => kind === "load-balancer");
    for (const family of this.families) {
      const set = SETS[family].senders.name;
      const members = await kernel.ipset.listMembers(set);
      for (const address of members.filter((each) => isBalancers(each) && !this.ignoredUntil.has(each))) {
        if (await this.hasOutsideClients(address)) this.ignoredUntil.set(address, clock.now() + IGNORED_FOR_MS);
        else this.found.add(address);
      }
      if (members.some((address) => this.found.has(address))) this.onHeard();
      if (members.length > 0 && !this.stopped)
        await kernel.ipset.apply(members.map((member) => ({ kind: "delete-member", set, member })));
    }
  }

  /** Then the address is routed to this node, and a packet that claims to come from it is forged. */
  private async hasOutsideClients(address: Address): Promise<boolean> {
    const { node, routed } = this.desired;
    const family = familyOf(address);
    const isInside = (source: Address): boolean => source === address || isInCluster(node, source) === true;
    const virtuals = this.desired.frontEndsOf(routed, address).map(({ virtual }) => virtual);
    for (const protocol of PROTOCOLS) {
      const destinations = virtuals.filter((virtual) => virtual.protocol === protocol);
      for await (const flows of this.kernel.conntrack.listFlows({ family, protocol, destinations })) {
        if (
          flows.some(
            (flow) => !isInside(flow.source.address) && realKey(flow.replySource) !== realKey(flow.destination),
          )
        )
          return true;
      }
    }
    return false;
  }
}
