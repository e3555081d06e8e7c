import type { Family } from "../../model/address.js";
import type { Protocol, RealId } from "../../model/ipvs.js";

export interface Flow {
  readonly protocol: Protocol;
  readonly source: RealId;
  readonly destination: RealId;
  /** Where replies come from: the real server, or `destination` itself if the flow was never translated. */
  readonly replySource: RealId;
  /** Whether a reply has been seen. */
  readonly answered: boolean;
  readonly zone: number;
  /** Tells this entry from a later one with the same addresses. */
  readonly id: number;
}

export interface FlowQuery {
  readonly family: Family;
  readonly protocol: Protocol;
  /** Only flows whose original destination is one of these. */
  readonly destinations: readonly RealId[];
  /** Only flows that have had no reply. */
  readonly unanswered?: boolean;
}

export interface Conntrack {
  /** Yields small batches, so that memory stays bounded. `deleteFlows` may be called between them. */
  listFlows(query: FlowQuery): AsyncIterable<readonly Flow[]>;
  /** A flow that has already gone is no error. */
  deleteFlows(flows: readonly Flow[]): Promise<void>;
}
