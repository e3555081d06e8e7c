import { setMaxListeners } from "node:events";
import { FAMILIES, type Family } from "../../model/address.js";
import type { Table, TableName } from "../../model/iptables.js";
import type { RuleWrite } from "../../model/writes.js";
import { systemClock } from "../../support/clock.js";
import { messageOf } from "../../support/errors.js";
import type { Log } from "../../support/log.js";
import { KernelError } from "../errors.js";
import { detectBackend, plainBackend, type Choice, type Run } from "./detect.js";
import type { Iptables } from "./interface.js";
import { runTool } from "./process.js";
import { formatRestore, parseIptablesSave, tableOf, type SavedTables } from "./text.js";
import { findTool, hasIpv6, legacyTables, thisHost, type Backend, type Host } from "./tools.js";
import { emptyTable, groupTransactions } from "./transaction.js";

export interface IptablesOptions {
  readonly backend?: Backend | "auto" | undefined;
  readonly log?: Log | undefined;
  /** How long to wait for the xtables lock before failing with `busy`. */
  readonly lockWaitSeconds?: number;
  /** How long a tool may run before it is killed. */
  readonly deadlineMs?: number;
  readonly host?: Host;
}

type Tools = ReadonlyMap<Family, { readonly save: string; readonly restore: string }>;

const LOCK_WAIT_SECONDS = 5;
const DEADLINE_MS = 30_000;

/** Chooses the back end and finds its tools. Throws `unsupported` if they are not installed. */
export async function openIptables(options: IptablesOptions = {}): Promise<CommandIptables> {
  const {
    backend = "auto",
    host = thisHost(),
    deadlineMs = DEADLINE_MS,
    lockWaitSeconds = LOCK_WAIT_SECONDS,
  } = options;
  const run: Run = (path, args) => runTool(path, args, { deadlineMs });
  const choice = backend === "auto" ? await detectBackend(host, run) : { backend, evidence: "it was asked for" };

  let tools = findTools(host, choice.backend);
  if (tools.size === 0 && (await plainBackend(host, run)) === choice.backend) tools = findTools(host);
  if (tools.size === 0) {
    const wanted = backend === "auto" ? "iptables-save and iptables-restore" : `the tools of the ${backend} back end`;
    throw new KernelError("unsupported", "iptables", `${wanted} are not on PATH; install the iptables package`);
  }
  options.log?.info({ ...choice, families: [...tools.keys()] }, "chose the iptables back end");
  return new CommandIptables(choice, tools, { host, deadlineMs, lockWaitSeconds });
}

function findTools(host: Host, backend?: Backend): Tools {
  return new Map(
    FAMILIES.filter((family) => family === "IPv4" || hasIpv6(host)).flatMap((family) => {
      const save = findTool(host, family, "save", backend);
      const restore = findTool(host, family, "restore", backend);
      return save === undefined || restore === undefined ? [] : [[family, { save, restore }]];
    }),
  );
}

type Limits = Required<Pick<IptablesOptions, "host" | "deadlineMs" | "lockWaitSeconds">>;

/** Rules through `iptables-save` and `iptables-restore`, the only interface that serves both back ends. */
export class CommandIptables implements Iptables {
  readonly backend: Backend;
  readonly evidence: string;
  readonly families: readonly Family[];
  readonly #tools: Tools;
  readonly #limits: Limits;
  readonly #closing = new AbortController();
  #lastStart = Promise.resolve();

  constructor(choice: Choice, tools: Tools, limits: Limits) {
    this.backend = choice.backend;
    this.evidence = choice.evidence;
    this.families = [...tools.keys()];
    this.#tools = tools;
    this.#limits = limits;
    setMaxListeners(0, this.#closing.signal);
  }

  async readTable(family: Family, table: TableName): Promise<Table> {
    // Saving a legacy table that does not exist would cost a process, and create the table.
    const loaded = this.backend === "legacy" ? legacyTables(this.#limits.host, family) : undefined;
    if (this.#tools.has(family) && loaded?.includes(table) === false) return emptyTable(table);

    const text = await this.#run(family, "save", ["-t", table]);
    const operation = `read ${family} ${table}`;
    let saved: SavedTables;
    try {
      saved = parseIptablesSave(text, "iptables-save");
    } catch (error) {
      throw new KernelError("interrupted", operation, messageOf(error), { cause: error });
    }
    return tableOf(saved, table, operation);
  }

  async apply(writes: readonly RuleWrite[]): Promise<void> {
    const args = ["--noflush", "--wait", String(this.#limits.lockWaitSeconds)];
    const restores = Array.from(groupTransactions(writes), ([family, transactions]) =>
      this.#run(family, "restore", args, formatRestore(transactions)),
    );
    // No process may still be writing when the caller hears of a failure and reads the tables again.
    await Promise.allSettled(restores);
    await Promise.all(restores);
  }

  /** Kills any tool that is still running. */
  close(): void {
    this.#closing.abort();
  }

  async #run(family: Family, verb: "save" | "restore", args: readonly string[], input = ""): Promise<string> {
    const { signal } = this.#closing;
    const tool = this.#tools.get(family)?.[verb];
    if (tool === undefined)
      throw new KernelError("unsupported", `${verb} ${family}`, `this host has no ${family} rules`);
    // Starting a process holds the event loop for milliseconds, so each gets a turn of its own.
    await (this.#lastStart = this.#lastStart.then(() => systemClock.yieldToEventLoop()));
    if (signal.aborted) throw new KernelError("interrupted", `${verb} ${family}`, "iptables has been closed");
    return runTool(tool, args, { input, deadlineMs: this.#limits.deadlineMs, signal });
  }
}
