import type { SetSpec } from "../model/ipset.js";
import type { Rule } from "../model/iptables.js";
import type { RealKey, RealServer, RealStatus, VirtualId, VirtualKey, VirtualServer } from "../model/ipvs.js";
import type { ServiceKey } from "../model/objects.js";
import type { IpsetWrite, LinkWrite, RoutingWrite, RuleWrite } from "../model/writes.js";

/** The order of writes. Nothing takes traffic before its firewall and masquerade entries exist, or after they go. */
export const STEPS = [
  "prepare", // The device, the sets and the mark rules.
  "members",
  "rules",
  "serve", // Virtual servers, and real servers that gain traffic.
  "retire", // Real servers that lose it.
  "exempt", // Masquerading ends only once the remote real servers have gone.
  "withdraw", // Virtual servers, before a new address can bring a stale one to life.
  "expose", // Addresses, and whatever else would let traffic in to a virtual server that exists.
  "detours",
  "conceal", // Addresses.
  "forget", // Members.
  "prune", // Rules.
  "dismantle", // Sets and mark rules of our own, and a departed balancer's exemption.
] as const;

export type Step = (typeof STEPS)[number];

export interface KeyedReal extends RealServer {
  readonly key: RealKey;
}

type IpvsChange = { readonly key: VirtualKey } & (
  | { readonly kind: "add-virtual"; readonly virtual: VirtualServer }
  | { readonly kind: "update-virtual"; readonly virtual: VirtualServer; readonly from: VirtualServer }
  | {
      readonly kind: "delete-virtual";
      readonly virtual: VirtualId;
      readonly reals: readonly RealKey[];
      /** The open connections that this cuts, if known. */
      readonly connections: number | undefined;
    }
  | { readonly kind: "add-real"; readonly virtual: VirtualId; readonly real: KeyedReal }
  | {
      readonly kind: "update-real";
      readonly virtual: VirtualId;
      readonly real: KeyedReal;
      readonly from: RealServer & Partial<RealStatus>;
    }
  | {
      readonly kind: "delete-real";
      readonly virtual: VirtualId;
      readonly real: KeyedReal;
      readonly from: RealServer & Partial<RealStatus>;
      /** Set weight 0 first, and stop there if connections turn out to be open. */
      readonly ifIdle: boolean;
      readonly connections: number | undefined;
    }
);

type SetChange =
  | Exclude<IpsetWrite, { kind: "swap-sets" }>
  /** A set's size is fixed, so a new one is filled and swapped in. */
  | { readonly kind: "resize-set"; readonly spec: SetSpec; readonly from: number };

type RuleChange =
  | Extract<RuleWrite, { kind: "insert-rule" | "delete-rule" }>
  /** `from` is absent for a chain that does not exist yet. */
  | (Extract<RuleWrite, { kind: "set-chain" | "delete-chain" }> & { readonly from: readonly Rule[] | undefined });

/** A write, with what a reader of the plan needs to know about it. */
export type Operation = (IpvsChange | SetChange | RuleChange | LinkWrite | RoutingWrite) & {
  readonly step: Step;
  /** Absent for what all Services share, and for leftovers that none claims. */
  readonly service: ServiceKey | undefined;
};

export type IpvsOperation = Extract<Operation, { key: VirtualKey }>;
export type RuleOperation = Extract<Operation, { chain: string }>;

export function isRuleOperation(operation: Operation): operation is RuleOperation {
  return "chain" in operation;
}

/** The operations of each step that has any, in the order of the steps. */
export function bySteps(operations: readonly Operation[]): Map<Step, Operation[]> {
  const steps = new Map<Step, Operation[]>(STEPS.map((step) => [step, []]));
  for (const operation of operations) steps.get(operation.step)?.push(operation);
  for (const [step, batch] of steps) if (batch.length === 0) steps.delete(step);
  return steps;
}

export function inOrder(operations: readonly Operation[]): Operation[] {
  return ([] as Operation[]).concat(...bySteps(operations).values());
}
