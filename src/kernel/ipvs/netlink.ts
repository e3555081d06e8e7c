import { familyOf } from "../../model/address.js";
import type { IpvsTimeouts, RealStatus, TrafficCounters, VirtualId, VirtualServer } from "../../model/ipvs.js";
import type { IpvsWrite } from "../../model/writes.js";
import { Errno } from "../../netlink/errors.js";
import type { Message } from "../../netlink/reader.js";
import { Bus } from "../../netlink/wire.js";
import { Channel, type Meaning, type NetlinkOptions } from "../channel.js";
import { KernelError, unless, type Failure } from "../errors.js";
import { loadModules } from "../modules.js";
import {
  decodeCounters,
  decodeFamilyId,
  decodeReal,
  decodeTimeouts,
  decodeVirtual,
  encodeFamilyQuery,
  IpvsEncoder,
} from "./codec.js";
import type { Ipvs } from "./interface.js";

export interface IpvsOptions extends NetlinkOptions {
  /** Called if the kernel does not know IPVS, before asking once more. By default it runs `modprobe ip_vs`. */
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
    const messageType = (await findFamily()) ?? (await (options.loadModule ?? modprobe)().then(findFamily));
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

/** The kernel loads schedulers on demand, but not IPVS itself. Whether this worked is for the kernel to say. */
const modprobe = (): Promise<void> => loadModules(["ip_vs"]);

export class NetlinkIpvs implements Ipvs {
  /** Schedulers that the kernel has accepted. The first use of any other may be slow, as it loads a module. */
  private readonly provenSchedulers = new Set<string>();

  constructor(
    private readonly channel: Channel<IpvsWrite>,
    private readonly encoder: IpvsEncoder,
  ) {}

  listVirtuals(): Promise<VirtualServer[]> {
    return this.listTable("list virtual servers", decodeVirtual);
  }

  listCounters(): Promise<{ virtual: VirtualId; counters: TrafficCounters }[]> {
    return this.listTable("list IPVS counters", decodeCounters);
  }

  getVirtuals(ids: readonly VirtualId[]): Promise<(VirtualServer | undefined)[]> {
    return this.channel.lookUp("get virtual servers", ids, { encode: this.encoder.getVirtual, decode: decodeVirtual });
  }

  listReals(ids: readonly VirtualId[]): Promise<RealStatus[][]> {
    return this.channel.dumpEach<VirtualId, RealStatus>("list real servers", ids, {
      encode: this.encoder.listReals,
      decode: (message, reals, id) => reals.push(decodeReal(message, familyOf(id.address))),
    });
  }

  async getTimeouts(): Promise<IpvsTimeouts> {
    const operation = "read IPVS settings";
    const lookup = { encode: this.encoder.getTimeouts, decode: decodeTimeouts };
    const [timeouts] = await this.channel.lookUp(operation, [undefined], lookup);
    if (!timeouts) throw new KernelError("unsupported", operation, "the ip_vs module has been unloaded");
    return timeouts;
  }

  setTimeouts(timeouts: IpvsTimeouts): Promise<void> {
    return this.channel.send("set IPVS timeouts", [timeouts], { encode: this.encoder.setTimeouts });
  }

  /** IPVS can be built without IPv6 in a kernel that has it. */
  supportsIpv6(): Promise<boolean> {
    const asked = this.getVirtuals([{ protocol: "TCP", address: "::1", port: 1 }]).then(() => true);
    return unless("unsupported", false, asked);
  }

  async apply(writes: readonly IpvsWrite[]): Promise<Failure<IpvsWrite>[]> {
    const unproven = new Set<string>();
    const isSlow = (write: IpvsWrite): boolean => {
      const scheduler = schedulerOf(write);
      // A change of scheduler waits out an RCU grace period.
      if (scheduler === undefined || this.provenSchedulers.has(scheduler)) return write.kind === "update-virtual";
      unproven.add(scheduler);
      return true;
    };
    const failures = await this.channel.apply(writes, { encode: this.encoder.write, isSlow });
    for (const { write } of failures) unproven.delete(schedulerOf(write) ?? "");
    for (const scheduler of unproven) this.provenSchedulers.add(scheduler);
    return failures;
  }

  close(): void {
    this.channel.close();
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

function schedulerOf(write: IpvsWrite): string | undefined {
  return write.kind === "add-virtual" || write.kind === "update-virtual" ? write.virtual.scheduler : undefined;
}

function interpret(errno: number, write: IpvsWrite | undefined): Meaning | undefined {
  if (errno === Errno.ESRCH) return ["not-found", "no such virtual server"];
  if (errno !== Errno.ENOENT || !write) return undefined;
  const scheduler = schedulerOf(write);
  if (scheduler === undefined) return ["not-found", "no such real server"];
  return ["unknown-scheduler", `this kernel has no scheduler ${JSON.stringify(scheduler)}`];
}
