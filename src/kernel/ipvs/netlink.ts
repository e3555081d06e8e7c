import {
  familyOfServer,
  realKey,
  serverKey,
  type Forwarding,
  type FwmarkServer,
  type IpvsTimeouts,
  type RealCounters,
  type RealStatus,
  type ServerId,
  type TrafficCounters,
  type VirtualId,
  type VirtualServer,
} from "../../model/ipvs.js";
import type { IpvsWrite } from "../../model/writes.js";
import { Errno } from "../../netlink/errors.js";
import type { Message } from "../../netlink/reader.js";
import { Bus } from "../../netlink/wire.js";
import { applyInRuns, Channel, type Meaning, type NetlinkOptions } from "../channel.js";
import { KernelError, unless, type Failure } from "../errors.js";
import { applyChecked, checked, checkedEach } from "../input/check.js";
import { checkServerId, checkTimeouts, ipvsWriteCheck } from "../input/ipvs.js";
import { loadIpvs } from "../modules.js";
import {
  decodeCounters,
  decodeCountersAlone,
  decodeFamilyId,
  decodeFwmarkServer,
  decodeReal,
  decodeRealCounters,
  decodeTimeouts,
  decodeVirtual,
  encodeFamilyQuery,
  IpvsEncoder,
} from "./codec.js";
import type { Ipvs, ListedReals } from "./interface.js";
import { readAllReals } from "./proc.js";

type ServerWrite = IpvsWrite<ServerId>;
type RealUpdate = Extract<ServerWrite, { readonly kind: "update-real" }>;

export interface IpvsOptions extends NetlinkOptions {
  /** Called if the kernel does not know IPVS, before asking once more. Without it, `modprobe ip_vs` runs first. */
  readonly loadModule?: () => Promise<void>;
}

/** Throws `unsupported` or `permission`, with what to do about it. */
export function openIpvs(options: IpvsOptions = {}): Promise<NetlinkIpvs> {
  const channel = new Channel(Bus.generic, options, interpret);
  const findFamily = async (): Promise<number | undefined> => {
    const lookup = { encode: encodeFamilyQuery, decode: decodeFamilyId, isSlow: () => true };
    return (await channel.lookUp("open IPVS", ["IPVS"], lookup))[0];
  };
  return channel.probe(async () => {
    // The lookup would make the kernel load IPVS, with the smallest connection table.
    if (options.loadModule === undefined) await loadIpvs();
    const messageType = (await findFamily()) ?? (await options.loadModule?.().then(findFamily));
    if (messageType === undefined) {
      const advice = 'run "modprobe ip_vs" on the host, or boot a kernel built with CONFIG_IP_VS';
      throw new KernelError("unsupported", "open IPVS", `this kernel has no IPVS: ${advice}`);
    }
    const ipvs = new NetlinkIpvs(channel, new IpvsEncoder(messageType));
    // Anyone may look the family up, but every command needs the privilege.
    await ipvs.getTimeouts();
    return ipvs;
  });
}

export class NetlinkIpvs implements Ipvs {
  /** Schedulers that the kernel has accepted. The first use of any other may be slow, as it loads a module. */
  private readonly provenSchedulers = new Set<string>();

  constructor(
    private readonly channel: Channel<ServerWrite>,
    private readonly encoder: IpvsEncoder,
  ) {}

  listVirtuals(): Promise<VirtualServer[]> {
    return this.listTable("list virtual servers", decodeVirtual);
  }

  listCounters(): Promise<{ virtual: VirtualId; counters: TrafficCounters }[]> {
    return this.listTable("list IPVS counters", decodeCounters);
  }

  listFwmarkServers(): Promise<FwmarkServer[]> {
    return this.listTable("list firewall-mark servers", decodeFwmarkServer);
  }

  getVirtuals(ids: readonly VirtualId[]): Promise<(VirtualServer | undefined)[]>;
  getVirtuals(ids: readonly ServerId[]): Promise<(VirtualServer | FwmarkServer | undefined)[]>;
  async getVirtuals(ids: readonly ServerId[]): Promise<(VirtualServer | FwmarkServer | undefined)[]> {
    return this.channel.lookUp("get virtual servers", checkedEach("getVirtuals", ids, checkServerId), {
      encode: this.encoder.getVirtual,
      decode: (message) => decodeVirtual(message) ?? decodeFwmarkServer(message),
    });
  }

  async getCounters(ids: readonly ServerId[]): Promise<(TrafficCounters | undefined)[]> {
    const lookup = { encode: this.encoder.getVirtual, decode: decodeCountersAlone };
    return this.channel.lookUp("get IPVS counters", checkedEach("getCounters", ids, checkServerId), lookup);
  }

  async listReals(ids: readonly ServerId[]): Promise<RealStatus[][]> {
    const servers = checkedEach("listReals", ids, checkServerId);
    return this.channel.dumpEach<ServerId, RealStatus>("list real servers", servers, {
      encode: this.encoder.listReals,
      decode: (message, reals, id) => reals.push(decodeReal(message, familyOfServer(id))),
    });
  }

  /** @internal */
  listAllReals(): AsyncIterable<ListedReals[]> {
    return readAllReals();
  }

  async listRealCounters(ids: readonly ServerId[]): Promise<RealCounters[][]> {
    const servers = checkedEach("listRealCounters", ids, checkServerId);
    return this.channel.dumpEach<ServerId, RealCounters>("list the counters of real servers", servers, {
      encode: this.encoder.listReals,
      decode: (message, reals, id) => reals.push(decodeRealCounters(message, familyOfServer(id))),
    });
  }

  async getTimeouts(): Promise<IpvsTimeouts> {
    const operation = "read IPVS settings";
    const lookup = { encode: this.encoder.getTimeouts, decode: decodeTimeouts };
    const [timeouts] = await this.channel.lookUp(operation, [undefined], lookup);
    if (!timeouts) throw new KernelError("unsupported", operation, "the ip_vs module has been unloaded");
    return timeouts;
  }

  async setTimeouts(timeouts: IpvsTimeouts): Promise<void> {
    checked("setTimeouts", timeouts, checkTimeouts);
    return this.channel.send("set IPVS timeouts", [timeouts], { encode: this.encoder.setTimeouts });
  }

  /** IPVS can be built without IPv6 in a kernel that has it. */
  supportsIpv6(): Promise<boolean> {
    const asked = this.getVirtuals([{ protocol: "TCP", address: "::1", port: 1 }]).then(() => true);
    return unless("unsupported", false, asked);
  }

  apply(writes: readonly IpvsWrite[]): Promise<Failure<IpvsWrite>[]>;
  apply(writes: readonly ServerWrite[]): Promise<Failure<ServerWrite>[]>;
  apply(writes: readonly ServerWrite[]): Promise<Failure<ServerWrite>[]> {
    return applyChecked(writes, ipvsWriteCheck(), (good) =>
      good.some(keepsMethod)
        ? applyInRuns(good, keepsMethod, (run, first) =>
            keepsMethod(first) ? this.sendKeeping(run.filter(keepsMethod)) : this.send(run),
          )
        : this.send(good),
    );
  }

  close(): void {
    this.channel.close();
  }

  /** The kernel takes no update without a forwarding method, so the present one is read first. */
  private async sendKeeping(updates: readonly RealUpdate[]): Promise<Failure<ServerWrite>[]> {
    const servers = new Map(updates.map(({ virtual }) => [serverKey(virtual), virtual]));
    const lists = await this.listReals([...servers.values()]);
    const methods = new Map<string, Forwarding>();
    [...servers.keys()].forEach((key, index) => {
      for (const real of lists[index] ?? []) methods.set(`${key} ${realKey(real)}`, real.forwarding);
    });
    const methodOf = ({ virtual, real }: RealUpdate): Forwarding | undefined =>
      methods.get(`${serverKey(virtual)} ${realKey(real)}`);
    const encode = this.encoder.forBatch();
    return applyInRuns(updates, methodOf, async (run, first) => {
      const forwarding = methodOf(first);
      if (!forwarding) throw new KernelError("not-found", "read its forwarding method", "no such real server");
      return this.channel.apply(run, {
        encode: (writer, write) => encode(writer, { ...write, real: { ...write.real, forwarding } }),
      });
    });
  }

  private async send(writes: readonly ServerWrite[]): Promise<Failure<ServerWrite>[]> {
    const unproven = new Set<string>();
    const isSlow = (write: ServerWrite): boolean => {
      const scheduler = schedulerOf(write);
      // A change of scheduler waits out an RCU grace period.
      if (scheduler === undefined || this.provenSchedulers.has(scheduler)) return write.kind === "update-virtual";
      unproven.add(scheduler);
      return true;
    };
    const failures = await this.channel.apply(writes, { encode: this.encoder.forBatch(), isSlow });
    for (const { write } of failures) unproven.delete(schedulerOf(write) ?? "");
    for (const scheduler of unproven) this.provenSchedulers.add(scheduler);
    return failures;
  }

  private listTable<Entry>(operation: string, read: (message: Message) => Entry | undefined): Promise<Entry[]> {
    return this.channel.dump<undefined, Entry>(operation, undefined, {
      encode: this.encoder.listVirtuals,
      decode(message, entries) {
        const entry = read(message);
        if (entry) entries.push(entry);
      },
    });
  }
}

function keepsMethod(write: ServerWrite): write is RealUpdate {
  return write.kind === "update-real" && write.real.forwarding === undefined;
}

function schedulerOf(write: ServerWrite): string | undefined {
  return write.kind === "add-virtual" || write.kind === "update-virtual" ? write.virtual.scheduler : undefined;
}

function interpret(errno: number, write: ServerWrite | undefined): Meaning | undefined {
  if (errno === Errno.ESRCH) return ["not-found", "no such virtual server"];
  if (errno !== Errno.ENOENT || !write) return undefined;
  const scheduler = schedulerOf(write);
  if (scheduler === undefined) return ["not-found", "no such real server"];
  return ["unknown-scheduler", `this kernel has no scheduler ${JSON.stringify(scheduler)}`];
}
