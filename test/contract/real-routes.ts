// Our routes among the kernel's and other programs', which the fakes do not have.
import { LOCAL_TABLE, SERVICE_DEVICE as device } from "../../src/model/network.js";
import { given, sameItems, type Cases } from "./case.js";
import { localRoutes } from "./network.js";
import { lines, run } from "./real-tools.js";

const BALANCERS = ["203.0.113.10", "2001:db8:2::10"];
const UPLINK = [
  "link add other0 up type dummy",
  "address add 192.0.2.10/24 dev other0",
  "address add 2001:db8::10/64 dev other0 nodad",
  "address add 2001:db8::11/64 dev other0 nodad",
];

const ip = (...commands: string[]): string => run("ip -batch -", `${commands.join("\n")}\n`);

/** The origin of each route that the address has in the local table, and its metric if that is ours. */
function routesTo(address: string): string[] {
  const shown = lines(`ip -N -d ${address.includes(":") ? "-6" : "-4"} route show table local ${address}`);
  return shown.map((line) => line.match(/proto \d+|metric 18790/g)?.join(" ") ?? line).sort();
}

export const realRouteCases: Cases = {
  async "ours makes an address local, and has the origin that systemd-networkd spares"(t, { routing }) {
    await given(routing, localRoutes("add", BALANCERS));
    for (const address of BALANCERS) {
      t.strictSame(routesTo(address), ["proto 2 metric 18790"]);
      t.match(run(`ip route get ${address}`), new RegExp(`^local ${address} `));
    }
  },

  async "another program's route to the same address is neither listed, replaced nor deleted"(t, { routing }) {
    const routed = async (): Promise<readonly string[]> => (await routing.readTable(LOCAL_TABLE)).localAddresses;
    // As Google's guest agent adds.
    ip(...BALANCERS.map((address) => `route add local ${address} dev lo proto 66`));
    t.strictSame(await routed(), []);
    await given(routing, [...localRoutes("delete", BALANCERS), ...localRoutes("add", BALANCERS)]);
    sameItems(t, await routed(), BALANCERS);
    for (const address of BALANCERS) t.strictSame(routesTo(address), ["proto 2 metric 18790", "proto 66"]);

    await given(routing, [...localRoutes("delete", BALANCERS), ...localRoutes("delete", BALANCERS)]);
    for (const address of BALANCERS) t.strictSame(routesTo(address), ["proto 66"]);
    ip(...BALANCERS.map((address) => `route delete local ${address} dev lo proto 66`));
  },

  async "the kernel's route stays when ours goes, for an address on lo or on our device"(t, { links, routing }) {
    await given(links, [{ kind: "create-device", device }]);
    for (const on of ["lo", device]) {
      await given(routing, localRoutes("add", BALANCERS));
      await given(
        links,
        BALANCERS.map((address) => ({ kind: "bind-address", device: on, address })),
      );
      await given(routing, [...localRoutes("delete", BALANCERS), ...localRoutes("delete", BALANCERS)]);
      t.strictSame((await routing.readTable(LOCAL_TABLE)).localAddresses, []);
      for (const address of BALANCERS) t.strictSame(routesTo(address), ["proto 2"], `${address} on ${on}`);
      ip(...BALANCERS.map((address) => `address delete ${address}/${address.includes(":") ? 128 : 32} dev ${on}`));
    }
  },

  async "the host sends to a routed IPv6 address from one that it has at the time"(t, { routing }) {
    ip(...UPLINK);
    const address = "2001:db8:2::10";
    await given(routing, localRoutes("add", [address]));
    ip("address delete 2001:db8::10/64 dev other0");
    t.match(run(`ip route get ${address}`), " src 2001:db8::11 ");
    ip("address add 2001:db8::12/64 dev other0 nodad", "address delete 2001:db8::11/64 dev other0");
    t.match(run(`ip route get ${address}`), " src 2001:db8::12 ");
  },

  async "the host never chooses an address that was bound so, unless it sends to that very one"(t, { links }) {
    // Our device comes first, and the link to the pod has no address to send from.
    await given(links, [{ kind: "create-device", device }]);
    await given(links, [{ kind: "bind-address", device, address: "fd00:96::1" }]);
    ip(...UPLINK.slice(0, 3), "link add pod0 up type veth peer name pod1", "link set pod1 up");
    ip("route add 10.244.1.5 dev pod0", "route add fd00:244::5 dev pod0");
    const sourceTo = (address: string) => /src (\S+)/.exec(run(`ip route get ${address}`))?.[1];
    t.equal(sourceTo("fd00:244::5"), "fd00:96::1", "as kube-proxy binds it, it is chosen");
    const bound = ["10.96.0.1", "fd00:96::1", "fd00:96::2"];
    await given(
      links,
      bound.map((address) => ({ kind: "bind-address", device, address, neverSource: true })),
    );
    t.strictSame(["10.244.1.5", "fd00:244::5", ...bound].map(sourceTo), ["192.0.2.10", "2001:db8::10", ...bound]);
    ip("link delete pod0");
  },

  async "each next hop is listed once, and is a gateway if a default route of the main table has it"(t, { routing }) {
    ip(
      ...UPLINK,
      "route add default via 192.0.2.1",
      "route add 10.1.0.0/16 via 192.0.2.1",
      "route add 10.2.0.0/16 via 192.0.2.2",
      "route add 10.3.0.0/16 nexthop via 192.0.2.2 nexthop via 192.0.2.3",
      "route add 10.4.0.0/16 via inet6 2001:db8::4",
      "route add 10.5.0.0/16 dev other0",
      "route add default via 192.0.2.6 table 100",
      "route add blackhole 10.7.0.0/16",
      "route add ::/0 via 2001:db8::1",
      "route add fd00:1::/64 via 2001:db8::1",
      "route add fd00:2::/64 nexthop via 2001:db8::2 nexthop via 2001:db8::3",
    );
    sameItems(t, await routing.listNextHops(), [
      ...["192.0.2.1", "2001:db8::1"].map((address) => ({ address, isGateway: true })),
      ...["192.0.2.2", "192.0.2.3", "192.0.2.6", "2001:db8::2", "2001:db8::3", "2001:db8::4"].map((address) => ({
        address,
        isGateway: false,
      })),
    ]);
    ip("route delete blackhole 10.7.0.0/16");
  },
};
