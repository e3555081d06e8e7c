import type { DesiredState } from "../../desired/state.js";
import { some } from "../../support/text.js";
import { warning, type Finding } from "./finding.js";

/** IPVS keeps a client's affinity while it remembers any of its connections, as it does a closed one for this long. */
const TIME_WAIT_SECONDS = 120;

export function checkAffinity({ services }: DesiredState): Finding[] {
  const short = [...services]
    .filter(([, { service }]) => service.affinitySeconds > 0 && service.affinitySeconds < TIME_WAIT_SECONDS)
    .filter(([, { frontEnds }]) => frontEnds.length > 0)
    .map(([key]) => key);
  if (short.length === 0) return [];
  const message = `the session affinity of ${some(short.sort())} outlasts its timeout, as IPVS remembers a closed connection for ${TIME_WAIT_SECONDS} s`;
  const fix = `nothing, if clients may stay longer; otherwise do not rely on a timeoutSeconds below ${TIME_WAIT_SECONDS}`;
  return [warning("affinity", message, fix)];
}
