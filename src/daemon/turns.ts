// Whose turn it is to write: never ours beside kube-proxy, and among our own daemons the newest that can work.
import { sleep, untilNext } from "../support/clock.js";
import { messageOf } from "../support/errors.js";
import { unlessAborted } from "./abort.js";
import type { ControlAddress } from "./control/address.js";
import { ask } from "./control/client.js";
import type { RunContext } from "./objects.js";
import type { OtherDaemon, OtherProxy, OtherProxyDetector } from "./other-proxies/detector.js";
import type { Ports } from "./ports.js";
import type { DaemonState } from "./state.js";

export interface TurnsOptions extends Pick<RunContext, "clock" | "log" | "signal"> {
  readonly self: ControlAddress;
  readonly detector: OtherProxyDetector;
  readonly state: DaemonState;
  readonly ports: Ports;
}

const POLL_WHILE_WAITING_MS = 250;
const POLL_WHILE_WRITING_MS = 2000;
const COPY_PORTS_MS = 1000;
const REMINDER_MS = 60_000;
/** While the node passes between two other daemons, the lock is busy and neither says that it holds it. */
const LOOKS_AT_UNKNOWN_HOLDER = 4;
const SUCCESSOR_PATIENCE_MS = 10_000;
const FIRST_REFUSAL_MS = 5000;
const LONGEST_REFUSAL_MS = 300_000;

export class Turns {
  isBesideKubeProxy = false;
  /** While this daemon writes. `ended` resolves once it no longer does, and a successor can take the lock. */
  private turn: { readonly ending: AbortController; readonly ended: Promise<void> } | undefined;
  /** The control socket of the daemon that the last turn was handed to. */
  private successor: string | undefined;
  private takenBack = 0;
  private refusesUntil = -Infinity;
  private copiedAt = -Infinity;
  private unknownLooks = 0;
  private lastRefusal: string | undefined;

  constructor(private readonly options: TurnsOptions) {}

  /** Resolves once it is this daemon's turn, or it is stopping. `rehearse` is called unless that is at once. */
  async wait(rehearse: () => void): Promise<void> {
    const { detector, state, ports, clock, log, signal } = this.options;
    await this.waitForSuccessor();
    let saidAt: number | undefined;
    let wasHandedOver = false;
    for (;;) {
      const other = await detector.findOtherProxy(() => ports.notOurs());
      if (signal.aborted) {
        detector.release();
        return;
      }
      this.isBesideKubeProxy = other?.proxy === "kube-proxy";
      if (other === undefined) break;
      state.waitingForOtherProxy = true;
      if (saidAt === undefined || clock.now() - saidAt >= REMINDER_MS) {
        // One of ours that answers is an upgrade under way, and no cause for alarm.
        log[other.daemon?.status && saidAt === undefined ? "info" : "warn"](
          { proxy: other.proxy, evidence: other.evidence },
          "Another proxy is running on this node; waiting for it to stop, and writing nothing",
        );
        saidAt = clock.now();
      }
      if (!state.couldWork) rehearse();
      wasHandedOver = await this.standBy(other);
      if (!wasHandedOver) await sleep(clock, POLL_WHILE_WAITING_MS, signal);
    }
    if (wasHandedOver) log.info({}, "The other daemon has handed over the node; taking over");
    else if (saidAt !== undefined || this.successor) log.info({}, "The other proxy has stopped; taking over");
    if (this.successor !== undefined) {
      // A successor in a crash loop would otherwise pause the syncs at each of its starts.
      const refusalMs = Math.min(FIRST_REFUSAL_MS * (2 ** this.takenBack++ - 1), LONGEST_REFUSAL_MS);
      this.refusesUntil = clock.now() + refusalMs;
      this.successor = undefined;
    }
  }

  /** Runs `write`, and aborts it when kube-proxy starts, a successor asks for the node, or the daemon stops. */
  take(write: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const ending = new AbortController();
    const work = [write(ending.signal), this.watchForOtherProxy(ending.signal)] as const;
    const ended = unlessAborted(this.options.signal, Promise.race(work))
      .then(() => undefined)
      .finally(async () => {
        this.turn = undefined;
        ending.abort();
        const [, other] = await Promise.all(work);
        if (this.successor !== undefined || other?.proxy === "ipvs-proxy") this.options.detector.release();
      });
    this.turn = { ending, ended };
    return ended;
  }

  /** Answers the request of that name. */
  async handOver(successor: string): Promise<null> {
    const { state, clock, log } = this.options;
    const isFailing = state.role === "failing";
    const { turn } = this;
    if (turn === undefined || turn.ending.signal.aborted) throw new Error("it is not writing");
    if (clock.now() < this.refusesUntil && !isFailing)
      throw new Error("it has had to take the node back from its last successors, and keeps it for a while");
    if (isFailing && state.unlistedSince === undefined) {
      state.hasFailed = true;
      log.error({}, "Cannot apply the first plan; giving the node to the other daemon, and not asking for it again");
    } else log.info({}, "Handing the node over to another daemon");
    this.successor = successor;
    state.inHandover = true;
    turn.ending.abort();
    await turn.ended;
    return null;
  }

  private async watchForOtherProxy(signal: AbortSignal): Promise<OtherProxy | undefined> {
    const { detector, ports, clock } = this.options;
    for (;;) {
      await sleep(clock, untilNext(clock, POLL_WHILE_WRITING_MS), signal);
      if (signal.aborted) return undefined;
      const other = await detector.findOtherProxy(() => ports.notOurs());
      if (other !== undefined) return other;
    }
  }

  /** Leaves the lock free until the successor has taken it, or has gone. */
  private async waitForSuccessor(): Promise<void> {
    const { detector, clock, signal } = this.options;
    const deadline = clock.now() + SUCCESSOR_PATIENCE_MS;
    while (this.successor !== undefined && clock.now() < deadline && !signal.aborted) {
      await sleep(clock, POLL_WHILE_WAITING_MS, signal);
      const [successor] = await detector.otherDaemons(({ name }) => name === this.successor);
      if (successor === undefined || successor.status?.holdsNode) return;
    }
  }

  /** True if the other has handed over the node. */
  private async standBy({ proxy, daemon }: OtherProxy): Promise<boolean> {
    const { state, ports } = this.options;
    this.unknownLooks = proxy === "ipvs-proxy" && daemon === undefined ? this.unknownLooks + 1 : 0;
    if (daemon !== undefined) return this.standByDaemon(daemon);
    if (proxy === "kube-proxy") ports.releaseUsualPorts();
    else if (this.unknownLooks >= LOOKS_AT_UNKNOWN_HOLDER) ports.close();
    else return false;
    // Neither hands over, and neither is removed until our pod is ready.
    state.wasReady ||= state.couldWork;
    return false;
  }

  private async standByDaemon({ address, status }: OtherDaemon): Promise<boolean> {
    const { self, state, ports, clock, log } = this.options;
    // One that holds the node and has no reason to stand by is about to begin its turn.
    if (status === undefined || (status.role === "standby" && !status.isBesideKubeProxy)) return false;
    const { role } = status;
    const isDue = role === "failing" || (role !== "standby" && address.startedAt < self.startedAt);
    const asks = isDue && state.couldWork && !state.hasFailed;
    if (!isDue) state.wasReady ||= state.couldWork;
    // Until the other has applied its first plan we may need the ports back, so both answer on them.
    const leavesPorts = role === "serving" || role === "standby";
    try {
      if (asks || (leavesPorts && ports.areOpen) || clock.now() - this.copiedAt >= COPY_PORTS_MS) {
        await ports.copyFrom(address);
        this.copiedAt = clock.now();
        if (leavesPorts) void ports.leave();
      }
      if (asks) await ask(address, "handOver", self.name);
      return asks;
    } catch (thrown) {
      const error = messageOf(thrown);
      if (asks && error !== this.lastRefusal) log.warn({ error }, "The other daemon has not handed over; asking again");
      this.lastRefusal = error;
      return false;
    }
  }
}
