import { existsSync } from "node:fs";
import { IPV4, NETWORKS } from "../topology.js";

/** A test may boot the node with `ipv6.disable=1`. */
export const HAS_IPV6 = existsSync("/proc/net/if_inet6");
export const NODE_NETWORKS = HAS_IPV6 ? NETWORKS : [IPV4];
