import { readdirSync } from "node:fs";
import { NetlinkConntrack } from "../../src/kernel/conntrack/netlink.js";
import { openIpvs } from "../../src/kernel/ipvs/netlink.js";
import type { IpvsWrite } from "../../src/model/writes.js";
import { Errno } from "../../src/netlink/errors.js";
import { openSocket, type Transport } from "../../src/netlink/transport.js";
import { addresses, given, sameItems, virtual, type Cases } from "./case.js";
import { listFlows } from "./network.js";
import { run } from "./real-tools.js";

const SOL_SOCKET = 1;
const SO_RCVBUF = 8;

function openCrampedSocket(bus: number): Transport {
  const socket = openSocket(bus);
  socket.setOption(SOL_SOCKET, SO_RCVBUF, 4096);
  return socket;
}

/** What `openKernel` says in a new process, started through `launcher`. */
function openThrough(launcher: string): string {
  const program = `
    import { openKernel } from "${new URL("../../src/kernel/open.js", import.meta.url).href}";
    console.log(await openKernel().then((kernel) => kernel.families.join(), (error) => error.code + ": " + error.message));`;
  return run(`${launcher} ${process.execPath} --input-type=module`, program).trim();
}

export const faultCases: Cases = {
  async "when the receive buffer overflows, no write is called done, and the next batch works"(t, kernel) {
    const ipvs = await openIpvs({ openTransport: openCrampedSocket });
    t.teardown(() => ipvs.close());
    const servers = addresses("10.97", 100).map((address) => virtual(address));
    const adds = servers.map((server): IpvsWrite => ({ kind: "add-virtual", virtual: server }));
    await given(ipvs, adds);

    const failures = await ipvs.apply(adds);
    t.equal(failures.length, adds.length);
    t.match(failures.at(-1)?.error, { code: "interrupted", errno: Errno.ENOBUFS });
    await t.rejects(ipvs.getVirtuals(servers), { code: "interrupted" });

    await given(
      ipvs,
      servers.slice(1).map((server) => ({ kind: "delete-virtual", virtual: server })),
    );
    sameItems(t, await kernel.ipvs.listVirtuals(), servers.slice(0, 1));
  },

  async "an address dump that our own writes interrupt misses nothing"(t, { links }) {
    const device = "other0";
    const [leaving, staying] = [addresses("10.97", 300), addresses("10.98", 1200)];
    await given(links, [{ kind: "create-device", device }]);
    await given(
      links,
      [...leaving, ...staying].map((address) => ({ kind: "bind-address", device, address })),
    );
    let unbinding = true;
    const unbinds = leaving.map((address) => ({ kind: "unbind-address", device, address, prefixLength: 32 }) as const);
    const done = given(links, unbinds).finally(() => (unbinding = false));
    const counts = new Set<number>();
    do {
      await new Promise(setImmediate);
      const listed = await links.listAddresses().catch((error: { code: string }) => {
        if (error.code !== "interrupted") throw error;
      });
      if (listed) counts.add(listed.filter(({ address }) => address.startsWith("10.98.")).length);
    } while (unbinding || counts.size === 0);
    await done;
    t.strictSame([...counts], [staying.length]);
  },

  async "closing leaves no socket open"(t) {
    const count = (): number => readdirSync("/proc/self/fd").length;
    const before = count();
    const [ipvs, conntrack] = [await openIpvs(), new NetlinkConntrack()];
    const query = { family: "IPv4", protocol: "UDP", destinations: [{ address: "10.96.0.10", port: 53 }] } as const;
    await Promise.all([listFlows({ conntrack }, query), ...Array.from({ length: 8 }, () => ipvs.listVirtuals())]);
    t.ok(count() > before);
    ipvs.close();
    conntrack.close();
    t.equal(count(), before);
  },

  async "without NET_ADMIN, opening says so in one line"(t) {
    t.match(openThrough("setpriv --bounding-set -net_admin"), /^permission: .*NET_ADMIN.*$/);
  },

  async "a host with IPv6 disabled serves IPv4"(t, { sysctl, families }) {
    t.strictSame(families, ["IPv4", "IPv6"]);
    await sysctl.write("net.ipv6.conf.all.disable_ipv6", "1");
    t.equal(openThrough("env"), "IPv4");
    await sysctl.write("net.ipv6.conf.all.disable_ipv6", "0");
  },
};
