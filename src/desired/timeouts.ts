// How long IPVS remembers an idle TCP connection. There is one timeout for the whole network namespace.
import type { ProxySettings } from "../model/settings.js";

const KERNEL_DEFAULT_SECONDS = 900;
/** Past Linux's first keepalive at 7,200 s and its nine retries. No operator is likely to choose this very number. */
const OUR_DEFAULT_SECONDS = 7891;

/** For a node with no `ipvs.tcpTimeout`. A timeout that someone else has chosen stands. */
export function defaultTcpTimeout(current: number, semantics: ProxySettings["semantics"]): number {
  if (current !== KERNEL_DEFAULT_SECONDS && current !== OUR_DEFAULT_SECONDS) return current;
  return semantics === "strict" ? OUR_DEFAULT_SECONDS : KERNEL_DEFAULT_SECONDS;
}
