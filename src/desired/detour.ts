// A virtual server cannot tell clients apart. So where outside clients must see only local endpoints while pods and
// the node see them all, those in-cluster clients take a detour: plain DNAT, before IPVS sees them.
import { familyOf, formatHostPort, hostPrefixLength } from "../model/address.js";
import type { Rule } from "../model/iptables.js";
import { virtualKey, type VirtualServer } from "../model/ipvs.js";
import type { Candidate } from "./endpoints.js";
import { clearMark } from "./marks.js";
import { OWN_PREFIX } from "./sets.js";

export const DETOUR_CHAIN_PREFIX = `${OWN_PREFIX}TO-`;

export interface Detour {
  /** The rule that sends the front end's traffic to `chain`. */
  readonly dispatch: Rule;
  readonly chain: string;
  readonly rules: readonly Rule[];
  readonly reals: readonly Candidate[];
}

/** The statistic match keeps a probability as a multiple of 2^-31, and prints that with eleven decimals. */
const PROBABILITY_UNIT = 2 ** 31;

/** `portId` names the Service port, so that its front ends share one chain and one memory of clients. */
export function detourTo(
  portId: string,
  virtual: VirtualServer,
  reals: readonly Candidate[],
  captureBit: number,
): Detour {
  const family = familyOf(virtual.address);
  const protocol = virtual.protocol.toLowerCase();
  const chain = DETOUR_CHAIN_PREFIX + digest(portId);
  const sticky = virtual.persistenceSeconds > 0;
  const hostMask = family === "IPv4" ? "255.255.255.255" : Array<string>(8).fill("ffff").join(":");
  const clientsOf = (real: Candidate): string =>
    `--name ${OWN_PREFIX}${digest(`${portId} ${real.key}`)} --mask ${hostMask} --rsource`;
  const translate = (real: Candidate, matches: readonly string[]): Rule =>
    [`-p ${protocol}`, ...matches, `-j DNAT --to-destination ${formatHostPort(real.address, real.port)}`].join(" ");

  const returning = sticky
    ? reals.map((real) =>
        translate(real, [`-m recent --update --seconds ${virtual.persistenceSeconds} --reap ${clientsOf(real)}`]),
      )
    : [];
  let weightLeft = reals.reduce((sum, { weight }) => sum + weight, 0);
  const spreading = reals.map((real) => {
    const share = Math.round((real.weight / weightLeft) * PROBABILITY_UNIT) / PROBABILITY_UNIT;
    weightLeft -= real.weight;
    return translate(real, [
      ...(weightLeft > 0 ? [`-m statistic --mode random --probability ${formatShare(share)}`] : []),
      ...(sticky ? [`-m recent --set ${clientsOf(real)}`] : []),
    ]);
  });

  const destination = `-d ${virtual.address}/${hostPrefixLength(family)} -p ${protocol}`;
  const comment = `-m comment --comment "${virtualKey(virtual)}"`;
  const dispatch = `${destination} ${comment} -m ${protocol} --dport ${virtual.port} -j ${chain}`;
  return { dispatch, chain, rules: [clearMark(captureBit), ...returning, ...spreading], reals };
}

/** C rounds an exact half to even where JavaScript rounds it up, so step off such values. */
function formatShare(share: number): string {
  const isTie = Number.isInteger(share * 2 ** 12) && !Number.isInteger(share * 2 ** 11);
  return (isTie ? share + 1 / PROBABILITY_UNIT : share).toFixed(11);
}

/** Whether the held rules send clients only where the wanted ones do. */
export function leadsOnlyTo(held: readonly Rule[], wanted: readonly Rule[]): boolean {
  const destinationOf = (rule: Rule): string | undefined => /--to-destination (\S+)/.exec(rule)?.[1];
  const destinations = new Set([undefined, ...wanted.map(destinationOf)]);
  return held.every((rule) => destinations.has(destinationOf(rule)));
}

/** 64-bit FNV-1a, in 13 characters. */
function digest(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (let index = 0; index < text.length; index++) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(text.charCodeAt(index))) * 0x100000001b3n);
  }
  return hash.toString(36).toUpperCase().padStart(13, "0");
}
