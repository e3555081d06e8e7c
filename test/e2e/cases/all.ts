import type { Cases } from "../support/stage.js";
import { CLUSTER_IP_CASES } from "./cluster-ips.js";
import { EXTERNAL_CASES, UNBOUND_CASES } from "./external.js";
import { OPEN_FLOW_CASES } from "./open-flows.js";
import { SCHEDULER_CASES } from "./schedulers.js";
import { SOURCE_RANGE_CASES, STRICT_SOURCE_RANGE_CASES } from "./source-ranges.js";
import { DETOUR_CASES, TRAFFIC_POLICY_CASES } from "./traffic-policies.js";

export const COMMON_CASES: Cases = {
  ...CLUSTER_IP_CASES,
  ...EXTERNAL_CASES,
  ...SOURCE_RANGE_CASES,
  ...TRAFFIC_POLICY_CASES,
  ...OPEN_FLOW_CASES,
  ...SCHEDULER_CASES,
};

export const STRICT_CASES: Cases = { ...COMMON_CASES, ...UNBOUND_CASES, ...STRICT_SOURCE_RANGE_CASES, ...DETOUR_CASES };
