// Takes the steps of a scenario file on a test node. docs/testing.md says what each does.
import type { Test } from "tap";
import { parseManifests } from "../../../src/cluster/manifests/read.js";
import { SETS } from "../../../src/desired/sets.js";
import { familyOf, parseHostPort } from "../../../src/model/address.js";
import type { TableName } from "../../../src/model/iptables.js";
import type { Protocol } from "../../../src/model/ipvs.js";
import { configOf } from "../../daemon/support.js";
import { TestNode } from "../../support/test-node.js";
import { formatDifference, stateOf, type KernelState } from "./kernel-state.js";
import type { Step } from "./scenario-file.js";

const FLAGS = ["--hostname-override=node-a", "--cluster-cidr=10.244.0.0/16,fd00:244::/32"];

export class Player {
  readonly node = new TestNode({ kernel: { gateways: ["192.0.2.1"] } });
  /** What each `kernel` and `changes` step found. */
  readonly states: string[] = [];
  private lastShown: KernelState;

  /** `kernel` steps leave out `usual`. Unless `comparesStates`, they and `changes` steps only record. */
  constructor(
    private readonly t: Test,
    private readonly usual: KernelState,
    private readonly comparesStates: boolean,
  ) {
    this.lastShown = usual;
  }

  async play(steps: readonly Step[]): Promise<void> {
    const { t, node } = this;
    for (const [name, argument] of steps) {
      const take = this.steps[name];
      if (take === undefined) throw new Error(`unknown step ${name}; expected ${Object.keys(this.steps).join(", ")}`);
      await take(argument as never);
      await node.advance(0);
    }
    t.strictSame(await node.plan(), [], "it ends on an empty plan");
    t.strictSame(
      [node.warnings, node.failures, node.waiting()],
      [[], [], {}],
      "with nothing unsaid, failed or waiting",
    );
    t.equal(formatDifference(this.lastShown, await stateOf(node.kernel), "+ "), "nothing\n", "in the last state shown");
  }

  private readonly steps: Record<string, (argument: never) => unknown> = {
    apply: (manifests: string) => parseManifests(manifests, this.node.store),
    delete: (service: string) => this.node.store.deleteService(service),
    start: async (flags: string | null) => {
      const { proxy } = await configOf(...FLAGS, ...(flags?.split(" ") ?? []));
      await this.node.restart(proxy);
    },
    stop: () => this.node.kill(),
    wait: (seconds: string) => this.node.advance(1000 * Number(/^([\d.]+)s$/.exec(seconds)![1])),

    connections: (counts: Record<string, number>) => {
      for (const [path, count] of Object.entries(counts)) {
        const [virtual, real] = path.split(" -> ");
        this.node.kernel.ipvs.setConnections(virtual!, real!, count);
      }
    },
    flows: (flows: string[]) => {
      for (const flow of flows) {
        const [protocol, ...ends] = flow.split(/ -> | /);
        const [source, destination, replySource] = ends.map((end) => parseHostPort(end)!);
        this.node.kernel.conntrack.addFlow({
          protocol: protocol as Protocol,
          source: source!,
          destination: destination!,
          replySource: replySource!,
        });
      }
    },
    "packet-from": (member: string) =>
      this.node.kernel.applyNow([{ kind: "add-member", set: SETS[familyOf(member)].senders.name, member }]),

    flush: (place: string) => {
      const [table, chain] = place.split(" ") as [TableName, string];
      this.node.kernel.applyNow([{ kind: "set-chain", family: "IPv4", table, chain, rules: [] }]);
    },
    fail: (what: string) =>
      this.node.fail(({ facility, name }) => what === facility || what === name, { fail: "failed" }),
    heal: () => {
      this.t.not(this.node.failures.splice(0).length, 0, "the fault was met");
      this.node.heal();
    },

    kernel: (expected: string) => this.show(expected, this.usual, ""),
    changes: (expected: string) => this.show(expected, this.lastShown, "+ "),
    clients: (expected: Record<string, string[]>) => {
      const found = Object.keys(expected).map((path) => {
        const [client, virtual] = path.split(" -> ");
        return [path, this.node.connect(client!, virtual!)];
      });
      this.t.strictSame(Object.fromEntries(found), expected, "clients");
    },
    warnings: (expected: string[]) => this.t.strictSame(this.node.warnings.splice(0), expected, "warnings"),
    waiting: (expected: object) => this.t.strictSame(this.node.waiting(), expected, "waiting"),
  };

  private async show(expected: string, since: KernelState, plus: "+ " | ""): Promise<void> {
    this.lastShown = await stateOf(this.node.kernel);
    const found = formatDifference(since, this.lastShown, plus);
    this.states.push(found);
    if (this.comparesStates) this.t.equal(found, expected, `state ${this.states.length}`);
  }
}
