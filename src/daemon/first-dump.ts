import type { Ipvs } from "../kernel/ipvs/interface.js";
import type { Kernel } from "../kernel/kernel.js";
import type { VirtualServer } from "../model/ipvs.js";

/**
 * The same kernel, except that its first `listVirtuals` is answered with a dump that has just been made. The scheduler
 * probe and the syncer's first read both need every virtual server, and on a large node a dump is slow.
 */
export function withFirstDump(kernel: Kernel, virtuals: VirtualServer[]): Kernel {
  const unused = [virtuals];
  const real = kernel.ipvs;
  const ipvs: Ipvs = {
    listVirtuals: async () => unused.pop() ?? real.listVirtuals(),
    getVirtuals: (ids) => real.getVirtuals(ids),
    listReals: (ids) => real.listReals(ids),
    listCounters: () => real.listCounters(),
    getTimeouts: () => real.getTimeouts(),
    setTimeouts: (timeouts) => real.setTimeouts(timeouts),
    apply: (writes) => real.apply(writes),
  };
  return { ...kernel, ipvs, close: () => kernel.close() };
}
