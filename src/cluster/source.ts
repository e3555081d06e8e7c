// The ways to fill a ClusterStore: once or continuously, from the API server or from files.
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
