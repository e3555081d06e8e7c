// Reads virtual servers again before they are planned: after a failed write, for a drift check, or for a drain.
// A read that takes long goes on beside the passes, and only its own virtual servers wait for it.
import type { Marked, Scope } from "../desired/scope.js";
import type { KernelError } from "../kernel/errors.js";
import type { Kernel } from "../kernel/kernel.js";
import { parseVirtualKey, type VirtualKey } from "../model/ipvs.js";
import type { ObservedState } from "../plan/observed.js";
import { agrees } from "../plan/servers.js";
import type { Clock } from "../support/clock.js";
import { rereadVirtuals } from "./read.js";
import { asKernelError } from "./write.js";

const PATIENCE_MS = 250;

export interface RereadListener {
  /** Someone else had changed this many. */
  damaged(count: number): void;
  failed(keys: Marked<VirtualKey>, error: KernelError): void;
  /** What was held back can be planned. */
  ended(): void;
}

export class Rereads {
  /** To be read when they are next planned. */
  readonly wanted = new Set<VirtualKey>();
  private reading: { readonly since: number; readonly done: Promise<void> } | undefined;

  constructor(
    private readonly kernel: Kernel,
    private readonly observed: ObservedState,
    private readonly unread: Scope,
    private readonly clock: Clock,
    private readonly listener: RereadListener,
  ) {}

  get waitingSince(): number | undefined {
    return this.reading?.since;
  }

  /** What cannot be read in time is taken out of the scope: until then, and after a failed read, it is unknown. */
  async refresh(scope: Scope): Promise<void> {
    const { observed, unread, clock } = this;
    const keys: Marked<VirtualKey> = new Map();
    for (const [key, service] of scope.virtuals) {
      const isUnknown = this.wanted.has(key) || unread.virtuals.has(key) || observed.virtuals.get(key)?.doubtful;
      if (isUnknown) keys.set(key, service);
    }
    if (keys.size === 0) return;
    if (this.reading === undefined) {
      const done = this.read(keys, scope).then(() => {
        this.reading = undefined;
        if (!unread.isEmpty) this.listener.ended();
      });
      this.reading = { since: clock.now(), done };
      await new Promise<void>((resolve) => void done.then(clock.after(PATIENCE_MS, resolve)).then(resolve));
    }
    if (this.waitingSince === undefined) return;
    for (const [key, service] of keys) if (scope.virtuals.delete(key)) unread.addVirtual(key, service);
  }

  async stop(): Promise<void> {
    await this.reading?.done;
  }

  private async read(keys: Marked<VirtualKey>, scope: Scope): Promise<void> {
    const { observed } = this;
    const names = [...keys.keys()];
    for (const key of names) this.wanted.delete(key);
    const believed = names
      .filter((key) => observed.ours.has(key))
      .map((key) => [key, observed.virtuals.get(key)] as const);
    try {
      await rereadVirtuals(
        this.kernel,
        observed,
        names.flatMap((key) => parseVirtualKey(key) ?? []),
      );
    } catch (error) {
      for (const key of names) {
        this.wanted.add(key);
        for (const { virtuals } of [scope, this.unread]) virtuals.delete(key);
      }
      this.listener.failed(keys, asKernelError(error, "read virtual servers"));
      return;
    }
    const damaged = believed.filter(([key, before]) => {
      const after = observed.virtuals.get(key);
      if (before?.doubtful) return false;
      return before && after ? !agrees(before, after.virtual, [...after.reals.values()]) : before !== after;
    });
    if (damaged.length > 0) this.listener.damaged(damaged.length);
  }
}
