// The notifications that only other programs cause, which the fakes have no writes for.
import { addresses, type Cases } from "./case.js";
import { follow } from "./monitor.js";
import { run } from "./real-tools.js";

const ip = (...commands: string[]): string => run("ip -batch -", `${commands.join("\n")}\n`);

export const realMonitorCases: Cases = {
  async "a route is told only if it has a next hop, and a pod's link only when it goes"(t, kernel) {
    ip("link add other0 up type dummy", "address add 192.0.2.10/24 dev other0");
    ip("address add 2001:db8::10/64 dev other0 nodad");
    const hear = follow(t, kernel);
    for (const route of [
      "10.1.0.0/16 via 192.0.2.1",
      "10.2.0.0/16 nexthop via 192.0.2.2 nexthop via 192.0.2.3 ",
      "10.3.0.0/16 table 100 via inet6 2001:db8::4",
      "fd00:1::/64 via 2001:db8::1",
    ]) {
      ip(`route add ${route}`);
      t.ok((await hear("routes")).includes("routes"), route);
    }
    ip("route delete 10.1.0.0/16");
    t.strictSame(await hear("routes"), ["routes"]);

    // As Calico wires a pod.
    ip("link add pod0 up type veth peer name pod1", "link set pod1 up", "address add fe80::1/64 dev pod0 nodad");
    ip("route add 10.244.1.5 dev pod0", "route add fd00:244::5 dev pod0", "link delete pod0");
    t.strictSame(await hear("link"), ["link"]);
    ip("link set other0 down");
    t.ok((await hear("link")).includes("link"), "a device that goes down is told");
  },

  async "an overflow is told, each time"(t, kernel) {
    ip("link add other0 type dummy");
    const hear = follow(t, kernel);
    for (const prefix of ["10.97", "10.98"]) {
      ip(...addresses(prefix, 600).map((address) => `address add ${address} dev other0`));
      t.ok((await hear("lost")).includes("lost"));
    }
  },
};
