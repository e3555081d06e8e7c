// The ways to fill a ClusterStore: once or continuously, from the API server or from files.
export { ApiClient, ApiError } from "./api/client.js";
export { connect } from "./api/connect.js";
export { fetchService, listApi, missingRights } from "./api/queries.js";
export { watchApi } from "./api/watch.js";
export { overlayManifests } from "./manifests/overlay.js";
export { readManifests } from "./manifests/read.js";
export { watchFiles } from "./manifests/watch.js";

export interface ClusterSource {
  start(): void;
  /** Resolves once the store holds every Service and slice. It rejects only for what waiting cannot mend. */
  readonly synced: Promise<void>;
  stop(): void;
  /** For each resource, the milliseconds since it was last known to be current. */
  ages(): Record<string, number>;
}
