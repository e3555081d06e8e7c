/** `make bench-kernel-costs`: what each kind of request costs per entry, as the kernel's tables fill. */
import { openKernel } from "../../src/kernel/open.js";
import type { Failure } from "../../src/kernel/errors.js";
import type { VirtualServer } from "../../src/model/ipvs.js";
import { enterLab } from "../lab/lab.js";
import { publish, range, timed } from "./figures.js";
import { clusterIp, podIp } from "./synthetic-cluster.js";

/** The first only warms the code up. */
const SIZES = [2500, 5000, 10_000, 20_000, 40_000];
const ON_NODE = "on-node";

async function microsecondsPerEntry(): Promise<object[]> {
  const kernel = await openKernel();
  const { ipvs, ipset, links } = kernel;
  const [device, set] = ["bench0", "bench"];
  const accepted = async (writing: Promise<Failure[]>): Promise<void> => {
    for (const { error } of await writing) throw error;
  };
  const virtualAt = (address: string): VirtualServer => {
    return { protocol: "TCP", address, port: 80, scheduler: "rr", flags: 0, persistenceSeconds: 0 };
  };
  await accepted(links.apply([{ kind: "create-device", device }]));
  await accepted(ipset.apply([{ kind: "create-set", spec: { name: set, type: "hash:ip", family: "IPv4" } }]));
  await accepted(ipvs.apply([{ kind: "add-virtual", virtual: virtualAt("198.18.0.1") }])); // Loads the scheduler.

  const rows: object[] = [];
  for (const [step, size] of SIZES.entries()) {
    const addresses = range(size)
      .slice(SIZES[step - 1])
      .map(clusterIp);
    const virtuals = addresses.map(virtualAt);
    const real = (index: number) => ({ address: podIp(size + index), port: 8080, weight: 1 });
    const perEntry = async (count: number, work: () => unknown): Promise<number> =>
      (1000 * (await timed(work))) / count;
    const perWrite = (write: () => Promise<Failure[]>) => perEntry(addresses.length, () => accepted(write()));
    const perRead = async (count: number, read: () => unknown): Promise<number> =>
      Math.min(await perEntry(count, read), await perEntry(count, read), await perEntry(count, read));
    rows.push({
      size,
      addMember: await perWrite(() => ipset.apply(addresses.map((member) => ({ kind: "add-member", set, member })))),
      addVirtual: await perWrite(() => ipvs.apply(virtuals.map((virtual) => ({ kind: "add-virtual", virtual })))),
      addReal: await perWrite(() =>
        ipvs.apply(virtuals.map((virtual, index) => ({ kind: "add-real", virtual, real: real(index) }))),
      ),
      addAddress: await perWrite(() =>
        links.apply(addresses.map((address) => ({ kind: "bind-address", device, address }))),
      ),
      listMembers: await perRead(size, () => ipset.listMembers(set)),
      listVirtuals: await perRead(size, () => ipvs.listVirtuals()),
      listReals: await perRead(virtuals.length, () => ipvs.listReals(virtuals)),
      listAddresses: await perRead(size, () => links.listAddresses()),
    });
  }
  kernel.close();
  return rows.slice(1);
}

if (process.argv[2] === ON_NODE && process.env.LAB_KERNEL) {
  console.log(JSON.stringify(await microsecondsPerEntry()));
} else {
  const { node } = await enterLab({ controlPlane: false, limitSeconds: 3600 });
  publish({ microsecondsPerEntry: JSON.parse(await node.sh(`node ${process.argv[1]} ${ON_NODE}`)) });
}
