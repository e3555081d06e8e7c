import { FAMILIES, type Family } from "../../model/address.js";
import type { InterfaceAddress, Link } from "../../model/network.js";
import type { LinkWrite } from "../../model/writes.js";
import { Errno } from "../../netlink/errors.js";
import { Bus, FAMILY_NUMBERS } from "../../netlink/wire.js";
import { applyInRuns, Channel, type Meaning, type NetlinkOptions } from "../channel.js";
import { KernelError, type Failure } from "../errors.js";
import {
  decodeAddresses,
  decodeLink,
  encodeLinkQuery,
  encodeListAddresses,
  encodeWrite,
  type IndexedAddress,
} from "./codec.js";
import type { Links } from "./interface.js";

/** Every Linux kernel has links, and anyone may read them, so there is nothing to probe. */
export class NetlinkLinks implements Links {
  private readonly channel: Channel<LinkWrite>;

  constructor(options: NetlinkOptions = {}) {
    this.channel = new Channel(Bus.route, options, interpret);
  }

  async getLink(name: string): Promise<Link | undefined> {
    const lookup = { encode: encodeLinkQuery, decode: decodeLink };
    return (await this.channel.lookUp(`get device ${name}`, [name], lookup))[0];
  }

  async listAddresses(): Promise<InterfaceAddress[]> {
    const byFamily = await this.channel.dumpEach<Family, IndexedAddress>("list addresses", FAMILIES, {
      encode: encodeListAddresses,
      // Asked for a family that it lacks, the kernel lists the others.
      decode: (message, found, family) => {
        if (message.u8(0) === FAMILY_NUMBERS[family]) decodeAddresses(message, found);
      },
    });
    // Devices come second, so that one which is missing here has gone, and its addresses with it.
    const links = await this.channel.dump<undefined, Link>("list devices", undefined, {
      encode: encodeLinkQuery,
      decode: (message, found) => found.push(decodeLink(message)),
    });
    const names = new Map(links.map((link) => [link.index, link.name]));
    const named: InterfaceAddress[] = [];
    for (const { index, address, prefixLength } of byFamily.flat()) {
      const device = names.get(index);
      if (device !== undefined) named.push({ device, address, prefixLength });
    }
    return named;
  }

  apply(writes: readonly LinkWrite[]): Promise<Failure<LinkWrite>[]> {
    return applyInRuns(writes, deviceAddressedBy, async (run, first) => {
      const device = deviceAddressedBy(first);
      // Looked up afresh each time: a remembered index could by now be another device's.
      const index = device === undefined ? 0 : (await this.getLink(device))?.index;
      if (index === undefined) throw new KernelError("not-found", `get device ${first.device}`, "no such device");
      return this.channel.apply(run, {
        encode: (writer, write) => encodeWrite(writer, write, index),
        // Creating a device may load a module, and deleting one waits for every user of it.
        isSlow: () => device === undefined,
      });
    });
  }

  close(): void {
    this.channel.close();
  }
}

function deviceAddressedBy(write: LinkWrite): string | undefined {
  return write.kind === "bind-address" || write.kind === "unbind-address" ? write.device : undefined;
}

function interpret(errno: number, write: LinkWrite | undefined): Meaning | undefined {
  if (errno === Errno.EOPNOTSUPP && write?.kind === "create-device") {
    return ["unsupported", 'this kernel has no dummy devices: run "modprobe dummy" on the host'];
  }
  if (errno === Errno.EACCES && write?.kind === "bind-address")
    return ["unsupported", "IPv6 is disabled on the device"];
  if (errno === Errno.EADDRNOTAVAIL && write?.kind === "bind-address") return ["invalid", "no device can have it"];
  if (errno === Errno.ENXIO && write?.kind === "unbind-address") return ["not-found", "the device has no IPv6"];
  return undefined;
}
