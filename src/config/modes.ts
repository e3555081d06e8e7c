// A configuration written for kube-proxy's iptables or nftables mode keeps its meaning, though we serve by IPVS.
import type { Values } from "./table.js";

const SYNC_PERIODS = {
  ipvs: ["syncPeriodMs", "minSyncPeriodMs"],
  iptables: ["iptablesSyncPeriodMs", "iptablesMinSyncPeriodMs"],
  nftables: ["nftablesSyncPeriodMs", "nftablesMinSyncPeriodMs"],
} as const;

/** The settings that hold this mode's sync period and its least one. The nftables mode shares the iptables flags. */
export function syncPeriodNames({ mode, configFile }: Values): (typeof SYNC_PERIODS)[Values["mode"]] {
  return SYNC_PERIODS[mode === "nftables" && configFile === "" ? "iptables" : mode];
}

/** Copies the mode's own settings to where the IPVS mode has them. Both agree, so a written file reads back the same. */
export function inIpvsTerms(values: Values): Values {
  const [period, least] = syncPeriodNames(values);
  const timed = { ...values, syncPeriodMs: values[period], minSyncPeriodMs: values[least] };
  if (values.mode !== "nftables") return timed;
  const masqueradeAll = values.configFile === "" ? values.masqueradeAll : values.nftablesMasqueradeAll;
  return {
    ...timed,
    nftablesSyncPeriodMs: timed.syncPeriodMs,
    nftablesMinSyncPeriodMs: timed.minSyncPeriodMs,
    masqueradeAll,
    nftablesMasqueradeAll: masqueradeAll,
    masqueradeBit: values.nftablesMasqueradeBit,
    nodePortAddresses: values.nodePortAddresses.length === 0 ? ["primary"] : values.nodePortAddresses,
  };
}
