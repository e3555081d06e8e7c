/** Assertions about where packets go. */
import { isDeepStrictEqual } from "node:util";
import type { Test } from "tap";
import type { Reply, Target } from "../../../hack/lab/agent/clients.js";
import type { Lab } from "../../../hack/lab/lab.js";
import type { HeldFlow } from "../../../hack/lab/node.js";
import { hostPort } from "../../../hack/lab/topology.js";
import { poll } from "../../../hack/lab/wait.js";

/** The kernel delivers a packet within the call that sends it, so a short silence is as good as a long one. */
export const SILENCE_MS = 700;

export const RESET = "econnreset";

export function describe({ from, sender, protocol = "TCP", address, port }: Target): string {
  return `${sender ?? from} to ${protocol} ${hostPort(address, port)}`;
}

export const distinct = (values: (string | undefined)[]): string[] =>
  [...new Set(values)].flatMap((value) => value ?? []).sort();

export const outcomes = (replies: Reply[]): string[] => distinct(replies.map((reply) => reply.outcome));

/** Asserts that `read` gives `wanted` in time. */
export async function eventuallySame(t: Test, read: () => unknown, wanted: unknown, message: string): Promise<void> {
  t.strictSame(await poll(read, (value) => isDeepStrictEqual(value, wanted)), wanted, message);
}

export function packetChecks({ node }: Lab) {
  /** In time, new connections reach all of `backends` and nothing else, and they see `source` if one is given. */
  async function reaches(t: Test, target: Target, backends: string[], source?: string): Promise<void> {
    const wanted = { backends: distinct(backends), ...(source && { sources: [source] }) };
    const read = async (): Promise<object> => {
      const replies = await node.probe({ timeoutMs: 2000, ...target }, 6 * backends.length);
      const sources = distinct(replies.map((reply) => reply.source));
      return { backends: outcomes(replies), ...(source && { sources }) };
    };
    await eventuallySame(t, read, wanted, `${describe(target)} reaches ${backends.join(" and ")}`);
  }

  /** Right now, no server answers. */
  async function getsNoAnswer(t: Test, target: Target): Promise<void> {
    // Three at once, as a scheduler may hand the first to an endpoint whose answer is lost.
    const attempts = await Promise.all([1, 2, 3].map(() => node.probe({ ...target, timeoutMs: SILENCE_MS })));
    const answers = attempts.flat().filter((reply) => reply.source);
    t.strictSame(answers, [], `${describe(target)} gets no answer`);
  }

  /** In time, no server answers. For a target that did, when closing it may take a new rule. */
  async function fallsSilent(t: Test, target: Target): Promise<void> {
    await poll(
      () => node.probe({ ...target, timeoutMs: SILENCE_MS }),
      ([reply]) => reply?.source === undefined,
    );
    await getsNoAnswer(t, target);
  }

  /** Right now, the client is told that nothing is there. */
  async function isRefused(t: Test, target: Target): Promise<void> {
    t.strictSame(outcomes(await node.probe(target)), ["refused"], `${describe(target)} is refused`);
  }

  /** Opens a connection or a flow, which must reach `backend`, and closes it when the test ends. */
  async function hold(t: Test, target: Target, backend: string): Promise<HeldFlow> {
    const flow = await node.hold(target);
    t.teardown(() => flow.close());
    t.equal((await flow.ask()).outcome, backend, `a flow from ${describe(target)} starts on ${backend}`);
    return flow;
  }

  async function movesTo(t: Test, flow: HeldFlow, backend: string): Promise<void> {
    const { outcome } = await poll(flow.ask, (reply) => reply.outcome === backend);
    t.equal(outcome, backend, `the same socket reaches ${backend}`);
  }

  async function staysOn(t: Test, flow: HeldFlow, backend: string): Promise<void> {
    t.equal((await flow.ask()).outcome, backend, `the open flow is still on ${backend}`);
  }

  /** In time, the connection is reset. It may be answered until then. */
  async function isReset(t: Test, flow: HeldFlow, name: string): Promise<void> {
    const { outcome } = await poll(flow.ask, (reply) => !reply.source && reply.outcome !== "timeout");
    t.equal(outcome, RESET, `${name} is reset`);
  }

  /** In time, new connections are answered, and all by one backend. */
  async function sticks(t: Test, target: Target): Promise<void> {
    await poll(
      () => node.probe(target),
      ([reply]) => reply?.source !== undefined,
    );
    const replies = await node.probe(target, 16);
    t.ok(
      replies.every((reply) => reply.source),
      `${describe(target)} is answered`,
      { replies },
    );
    t.equal(outcomes(replies).length, 1, `${describe(target)} keeps to one backend`, { replies });
  }

  return { sticks, reaches, getsNoAnswer, fallsSilent, isRefused, hold, movesTo, staysOn, isReset };
}
