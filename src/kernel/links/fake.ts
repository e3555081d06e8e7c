import { FAMILIES, familyOf, hostPrefixLength, type Address, type Family } from "../../model/address.js";
import type { InterfaceAddress, Link } from "../../model/network.js";
import type { LinkWrite } from "../../model/writes.js";
import type { Failure, KernelErrorCode } from "../errors.js";
import { FakeRequests, performAll } from "../fake-requests.js";
import type { Links } from "./interface.js";

export interface FakeLinksOptions {
  readonly requests?: FakeRequests;
  readonly families?: readonly Family[] | undefined;
  /** The host's own addresses. Their devices are created too. */
  readonly addresses?: readonly InterfaceAddress[] | undefined;
}

interface Device {
  readonly link: Link;
  readonly addresses: Map<string, InterfaceAddress>;
}

const DEVICE_NAME = /^[^\s/:]{1,15}$/;
/** IPv6's unspecified, loopback and multicast addresses. */
const UNBINDABLE = /^(?:::1?$|ff[0-9a-f]{2}:)/;

export class FakeLinks implements Links {
  readonly requests: FakeRequests;
  readonly #families: readonly Family[];
  readonly #devices = new Map<string, Device>();
  #lastIndex = 0;

  constructor(options: FakeLinksOptions = {}) {
    this.requests = options.requests ?? new FakeRequests();
    this.#families = options.families ?? FAMILIES;
    this.#ensureDevice("lo");
    for (const address of options.addresses ?? []) this.addAddress(address);
  }

  getLink(name: string): Promise<Link | undefined> {
    return this.requests.read("links", "getLink", () => this.link(name));
  }

  listAddresses(): Promise<InterfaceAddress[]> {
    return this.requests.read("links", "listAddresses", () => this.addresses());
  }

  apply(writes: readonly LinkWrite[]): Promise<Failure<LinkWrite>[]> {
    return this.requests.apply("links", writes, (write) => this.#perform(write));
  }

  /** Writes as another program would: at once, uncounted and past the hooks. Throws if refused. */
  applyNow(writes: readonly LinkWrite[]): void {
    performAll(writes, (write) => this.#perform(write));
  }

  /** Creates the device if need be. */
  addAddress(entry: InterfaceAddress): void {
    this.#ensureDevice(entry.device).addresses.set(keyOf(entry.address, entry.prefixLength), entry);
  }

  /** Removes an address from a device, whatever its prefix length. */
  removeAddress(device: string, address: Address): void {
    const matches = this.addresses(device).filter((entry) => entry.address === address);
    this.applyNow(matches.map((entry) => ({ kind: "unbind-address", ...entry })));
  }

  link(name: string): Link | undefined {
    return this.#devices.get(name)?.link;
  }

  /** The addresses of one device, or of all. */
  addresses(device?: string): InterfaceAddress[] {
    const devices = [...this.#devices.values()].filter(({ link }) => device === undefined || link.name === device);
    return devices.flatMap(({ addresses }) => [...addresses.values()]);
  }

  #ensureDevice(name: string): Device {
    const device = this.#devices.get(name) ?? { link: { name, index: ++this.#lastIndex }, addresses: new Map() };
    this.#devices.set(name, device);
    return device;
  }

  #perform(write: LinkWrite): KernelErrorCode | undefined {
    const device = this.#devices.get(write.device);
    if (write.kind === "create-device") {
      if (!DEVICE_NAME.test(write.device)) return "invalid";
      this.#ensureDevice(write.device);
      return device && "exists";
    }
    if (device === undefined) return "not-found";
    switch (write.kind) {
      case "delete-device":
        this.#devices.delete(write.device);
        return undefined;
      case "bind-address":
        return this.#bind(device, write.address);
      case "unbind-address":
        return device.addresses.delete(keyOf(write.address, write.prefixLength)) ? undefined : "not-found";
    }
  }

  #bind({ link, addresses }: Device, address: Address): KernelErrorCode | undefined {
    const family = familyOf(address);
    if (!this.#families.includes(family)) return "unsupported";
    if (UNBINDABLE.test(address)) return "invalid";
    const prefixLength = hostPrefixLength(family);
    const key = keyOf(address, prefixLength);
    if (addresses.has(key)) return "exists";
    addresses.set(key, { device: link.name, address, prefixLength });
    return undefined;
  }
}

function keyOf(address: Address, prefixLength: number): string {
  return `${address}/${prefixLength}`;
}
