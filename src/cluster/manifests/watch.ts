import { stat } from "node:fs/promises";
import { serviceKey } from "../../model/objects.js";
import type { Clock } from "../../support/clock.js";
import { sleep } from "../../support/clock.js";
import { InputError, messageOf } from "../../support/errors.js";
import type { Log } from "../../support/log.js";
import { escapeControls } from "../../support/text.js";
import type { ClusterSource } from "../source.js";
import type { Manifest } from "./manifest.js";
import type { ManifestOptions } from "./read.js";
import { assumptions, combine, listFiles, loadManifest, STANDARD_INPUT } from "./read.js";

const POLL_MS = 200;
const POLL_MS_PER_FILE = 10;
/** Half of a YAML file is often valid YAML, so a file that shrank or vanished must stay so for this long. */
const SHRINK_SETTLE_MS = 1000;
const PUTS_PER_TURN = 500;

export interface WatchFilesOptions extends ManifestOptions {
  readonly clock: Clock;
  readonly log: Log;
}

interface Stamp {
  /** Differs whenever the content may differ. */
  readonly version: string;
  readonly size: number;
}

/** Follows manifests as they change. `synced` rejects if they are broken at the start, when there is no good state. */
export function watchFiles(options: WatchFilesOptions): ClusterSource {
  return new FileWatcher(options);
}

/** It polls, since change notifications miss renames over a file, swapped symlinks and network file systems. */
class FileWatcher implements ClusterSource {
  readonly synced: Promise<void>;
  private begin: (() => void) | undefined;
  private readonly stopping = new AbortController();
  private readonly lastGood = new Map<string, Manifest>();
  private loaded = new Map<string, Stamp>();
  private notes = new Set<string>();
  private readonly broken = new Set<string>();
  private currentAt: number;

  constructor(private readonly options: WatchFilesOptions) {
    this.currentAt = options.clock.now();
    this.synced = new Promise<void>((resolve) => (this.begin = resolve)).then(() => this.loadFirst());
    this.synced.then(
      () => this.follow(),
      () => undefined,
    );
  }

  start(): void {
    this.begin?.();
  }

  stop(): void {
    this.stopping.abort();
  }

  ages(): Record<string, number> {
    return { files: this.options.clock.now() - this.currentAt };
  }

  private async loadFirst(): Promise<void> {
    const { stamps, notes } = await this.stampFiles();
    for (const path of stamps.keys()) this.adopt(path, await loadManifest(path, this.options.stdin));
    this.loaded = stamps;
    await this.publish(notes);
  }

  private async follow(): Promise<void> {
    const { clock } = this.options;
    const { signal } = this.stopping;
    let previous = this.loaded;
    let steadySince = clock.now();
    let lastFailure = "";
    for (;;) {
      await sleep(clock, Math.max(POLL_MS, POLL_MS_PER_FILE * previous.size), signal);
      if (signal.aborted) return;
      try {
        const { stamps, notes } = await this.stampFiles();
        const shrank = [...this.loaded].some(([path, { size }]) => (stamps.get(path)?.size ?? -1) < size);
        if (!sameStamps(stamps, previous)) steadySince = clock.now();
        else if (!sameStamps(stamps, this.loaded) && (!shrank || clock.now() - steadySince >= SHRINK_SETTLE_MS)) {
          await this.reload(stamps, notes);
        }
        previous = stamps;
        lastFailure = "";
        if (this.broken.size === 0) this.currentAt = clock.now();
      } catch (error) {
        if (messageOf(error) !== lastFailure) this.report(error);
        lastFailure = messageOf(error);
      }
    }
  }

  private async stampFiles(): Promise<{ stamps: Map<string, Stamp>; notes: string[] }> {
    const { files, notes } = await listFiles(this.options.paths);
    const stamps = await Promise.all(files.map(async (path) => [path, await stampOf(path)] as const));
    return { stamps: new Map(stamps), notes };
  }

  private async reload(stamps: Map<string, Stamp>, notes: string[]): Promise<void> {
    const outcomes = new Map<string, Manifest | { error: unknown }>();
    for (const [path, { version }] of stamps) {
      if (version === this.loaded.get(path)?.version) continue;
      try {
        const manifest = await loadManifest(path, undefined);
        if (manifest.blank && this.lastGood.has(path))
          throw new InputError(`${escapeControls(path)}: the file is empty`);
        outcomes.set(path, manifest);
      } catch (error) {
        outcomes.set(path, { error });
      }
    }
    // Something was written while we read, so what we read may be a mixture.
    if (!sameStamps(stamps, (await this.stampFiles()).stamps)) return;

    for (const path of this.loaded.keys()) {
      if (!stamps.has(path)) this.lastGood.delete(path);
      if (!stamps.has(path) || outcomes.has(path)) this.broken.delete(path);
    }
    for (const [path, outcome] of outcomes) {
      if ("error" in outcome) {
        this.broken.add(path);
        this.report(outcome.error);
      } else {
        this.adopt(path, outcome);
      }
    }
    this.loaded = stamps;
    await this.publish(notes);
  }

  /** A malformed object is reported once, and keeps its last good version. */
  private adopt(path: string, manifest: Manifest): void {
    const earlier = this.lastGood.get(path);
    if (earlier) manifest.keepLastGood(earlier);
    this.lastGood.set(path, manifest);
    const reported = new Set(earlier?.refusals.map(({ problem }) => problem));
    for (const { kind, key, problem } of manifest.refusals) {
      if (reported.has(problem)) continue;
      const fields = { [kind === "Service" ? "service" : "object"]: key, error: `${manifest.source}: ${problem}` };
      this.options.log.warn(fields, "Skipping an object that cannot be read");
    }
  }

  private async publish(listingNotes: readonly string[]): Promise<void> {
    const { store, clock, log } = this.options;
    if (this.stopping.signal.aborted) return;
    const manifests = [...this.loaded.keys()].flatMap((path) => this.lastGood.get(path) ?? []);
    const objects = combine(manifests, store.nodeName);
    const { services, slices, node, notes } = objects;

    if (node) store.putNode(node);
    else store.deleteNode();
    let puts = 0;
    for (const object of [...slices.values(), ...services.values()]) {
      if ("serviceName" in object) store.putSlice(object);
      else store.putService(object);
      if (++puts % PUTS_PER_TURN === 0) await clock.yieldToEventLoop();
    }
    for (const key of store.serviceKeys()) if (!services.has(key)) store.deleteService(key);
    for (const old of store.allSlices()) if (!slices.has(serviceKey(old))) store.deleteSlice(old.namespace, old.name);

    const assumed = assumptions(manifests, { ...objects, node: store.node }, store.nodeName);
    const all = new Set([...listingNotes, ...notes, ...assumed]);
    if (!node && store.node)
      all.add(`the Node ${store.nodeName} has gone: keeping its addresses, and failing /healthz`);
    for (const note of all) if (!this.notes.has(note)) log.warn({ note }, "Note on the manifests");
    this.notes = all;
  }

  private report(error: unknown): void {
    this.options.log.error({ error: messageOf(error) }, "Cannot read a manifest; keeping its last good state");
  }
}

async function stampOf(path: string): Promise<Stamp> {
  // A file that cannot be examined fails again when it is read, and is reported then.
  const stats = path === STANDARD_INPUT ? undefined : await stat(path).catch(() => null);
  if (stats === null) return { version: "unreadable", size: -1 };
  if (!stats?.isFile()) return { version: "read once", size: 0 };
  return { version: `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}`, size: stats.size };
}

function sameStamps(a: ReadonlyMap<string, Stamp>, b: ReadonlyMap<string, Stamp>): boolean {
  return a.size === b.size && [...a].every(([path, { version }]) => b.get(path)?.version === version);
}
