import { setTimeout as sleep } from "node:timers/promises";
import { Flow, probe, type Target } from "./clients.js";

export interface TrafficOptions extends Target {
  /** One long connection, instead of a new one for each request. */
  readonly held?: boolean;
  readonly pauseMs?: number;
}

/** How often each backend answered, and each failure came. */
export interface Tally {
  readonly answers: Record<string, number>;
  readonly failures: Record<string, number>;
}

/** Sends one request after another until it is closed. */
export class Traffic {
  readonly tally: Tally = { answers: {}, failures: {} };
  readonly #done: Promise<void>;
  #open = true;

  constructor(options: TrafficOptions) {
    this.#done = this.#run(options);
  }

  /** Waits for the request in flight, so that its fate is counted. */
  close(): Promise<void> {
    this.#open = false;
    return this.#done;
  }

  async #run({ held, pauseMs = 100, ...rest }: TrafficOptions): Promise<void> {
    const target = { timeoutMs: 20_000, ...rest };
    const flow = held ? new Flow(target) : undefined;
    while (this.#open) {
      const { outcome, source } = await (flow ? flow.ask() : probe(target));
      const counts = source ? this.tally.answers : this.tally.failures;
      counts[outcome] = (counts[outcome] ?? 0) + 1;
      await sleep(pauseMs);
    }
    flow?.close();
  }
}
