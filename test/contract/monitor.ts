import type { Test } from "tap";
import type { Kernel } from "../../src/kernel/kernel.js";
import type { NetworkChange } from "../../src/kernel/monitor/interface.js";
import { SERVICE_DEVICE } from "../../src/model/network.js";
import { until } from "../daemon/support.js";
import { addresses, given, sameItems, type Cases } from "./case.js";
import { localRoutes } from "./network.js";

/** Subscribes until the test ends. The function waits for one kind of change, and returns all since its last call. */
export function follow(t: Test, { monitor }: Kernel): (last: NetworkChange) => Promise<NetworkChange[]> {
  const heard: NetworkChange[] = [];
  t.teardown(monitor.subscribe((change) => heard.push(change)));
  return async (last) => {
    await until(() => heard.includes(last));
    return [...new Set(heard.splice(0))];
  };
}

export const monitorCases: Cases = {
  async "an address that comes or goes on another device is told, and listed"(t, kernel) {
    const { links } = kernel;
    const device = "other0";
    await given(links, [
      { kind: "create-device", device },
      { kind: "create-device", device: SERVICE_DEVICE },
      { kind: "bind-address", device: SERVICE_DEVICE, address: "10.96.0.1" },
    ]);
    const listed = async () => (await links.listHostAddresses()).filter((each) => each.device !== "lo");
    const hear = follow(t, kernel);
    for (const [address, prefixLength] of Object.entries({ "192.0.2.10": 32, "2001:db8::10": 128 })) {
      await given(links, [{ kind: "bind-address", device, address }]);
      t.strictSame(await hear("addresses"), ["addresses"]);
      sameItems(t, await listed(), [{ device, address, prefixLength }]);
      await given(links, [{ kind: "unbind-address", device, address, prefixLength }]);
      t.strictSame(await hear("addresses"), ["addresses"]);
      t.strictSame(await listed(), []);
    }
  },

  async "our own writes are not told, and overflow nothing"(t, kernel) {
    const { links, routing } = kernel;
    const device = SERVICE_DEVICE;
    const hear = follow(t, kernel);
    const bound = [...addresses("10.97", 600), "fd00:96::1"];
    const routed = [...addresses("198.18", 600), "2001:db8::10"];
    await given(links, [{ kind: "create-device", device }]);
    await given(
      links,
      bound.map((address) => ({ kind: "bind-address", device, address, neverSource: true })),
    );
    await given(routing, [...localRoutes("add", routed), ...localRoutes("delete", routed)]);
    await given(links, [{ kind: "unbind-address", device, address: "10.97.0.1", prefixLength: 32 }]);
    await given(links, [{ kind: "delete-device", device }]);
    t.strictSame(await hear("link"), ["link"], "only the device's end is");
  },
};
