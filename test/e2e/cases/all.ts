import type { Cases } from "../support/stage.js";
import { CLUSTER_IP_CASES } from "./cluster-ips.js";
import { DNAT_CASES } from "./dnat.js";
import { EXTERNAL_CASES } from "./external.js";
import { FOREIGN_ADDRESS_CASES } from "./foreign-addresses.js";
import { OPEN_FLOW_CASES, STRICT_OPEN_FLOW_CASES } from "./open-flows.js";
import { SCHEDULER_CASES, STRICT_SCHEDULER_CASES } from "./schedulers.js";
import { SOURCE_RANGE_CASES, STRICT_SOURCE_RANGE_CASES } from "./source-ranges.js";
import { TRAFFIC_POLICY_CASES } from "./traffic-policies.js";

export const COMMON_CASES: Cases = {
  ...CLUSTER_IP_CASES,
  ...EXTERNAL_CASES,
  ...SOURCE_RANGE_CASES,
  ...TRAFFIC_POLICY_CASES,
  ...OPEN_FLOW_CASES,
  ...SCHEDULER_CASES,
};

export const STRICT_CASES: Cases = {
  ...COMMON_CASES,
  ...FOREIGN_ADDRESS_CASES,
  ...DNAT_CASES,
  ...STRICT_SOURCE_RANGE_CASES,
  ...STRICT_OPEN_FLOW_CASES,
  ...STRICT_SCHEDULER_CASES,
};
