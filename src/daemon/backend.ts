import type { ClusterStore } from "../cluster/store.js";
import type { Config } from "../config/config.js";
import type { Kernel } from "../kernel/kernel.js";
import { familyOf, hostPrefixLength } from "../model/address.js";
import type { Log, LogFields } from "../support/log.js";
import { IPV6_FORWARDING } from "./tunables.js";

const FAKE_DEVICE = "eth0";

/** This host's kernel, or the fakes. A fake host has the addresses of the Node in `store`, from now on. */
export async function openBackend(config: Config, log: Log, store?: ClusterStore): Promise<Kernel> {
  if (config.backend === "kernel") {
    const { openKernel } = await import("../kernel/open.js");
    // Info lines are held back until the kernel has opened, so that a host without IPVS gets one line: the error.
    const held: [LogFields, string][] = [];
    const holding: Log = { ...log, info: (...entry) => void held.push(entry) };
    const kernel = await openKernel({
      iptablesBackend: config.iptablesBackend,
      netSysctls: config.netSysctls || undefined,
      log: holding,
    });
    holding.info = (...entry) => log.info(...entry);
    for (const entry of held) log.info(...entry);
    return kernel;
  }
  const { FakeKernel } = await import("../kernel/fake.js");
  const kernel = new FakeKernel();
  kernel.sysctl.values.set(IPV6_FORWARDING, "1");
  const copyAddresses = (): void => {
    for (const { address } of kernel.links.addresses(FAKE_DEVICE)) kernel.links.removeAddress(FAKE_DEVICE, address);
    for (const address of store?.node?.addresses ?? []) {
      kernel.links.addAddress({ device: FAKE_DEVICE, address, prefixLength: hostPrefixLength(familyOf(address)) });
    }
  };
  copyAddresses();
  store?.onChange(({ kind }) => {
    if (kind === "node") copyAddresses();
  });
  return kernel;
}
