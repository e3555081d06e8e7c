// Where the read-only commands get their two inputs: the cluster's objects, and the node.
import type { ApiClient } from "../../cluster/api/client.js";
import { ClusterStore } from "../../cluster/store.js";
import type { Config } from "../../config/config.js";
import type { FlagSpec } from "../../config/flags.js";
import { givenValues } from "../../config/load.js";
import { paths, text } from "../../config/types.js";
import { settingChanges } from "../../daemon/tunables.js";
import { SETS } from "../../desired/sets.js";
import { KernelError } from "../../kernel/errors.js";
import type { KernelReader } from "../../kernel/kernel.js";
import type { SavedNode } from "../../kernel/saved/state.js";
import { FAMILIES, familyOf, hostPrefixLength } from "../../model/address.js";
import type { ServiceKey } from "../../model/objects.js";
import type { ProxySettings } from "../../model/settings.js";
import { count, type SettingChange } from "../../print/changes.js";
import { InputError } from "../../support/errors.js";
import { escapeControls, some } from "../../support/text.js";
import { preview, type Preview } from "../../preview/preview.js";
import { option, settingsFor, type Invocation } from "../command.js";
import { type Output } from "./output.js";

const STATE = text("DIR|empty");
export const STATE_FLAG: FlagSpec = {
  flag: "state",
  placeholder: STATE.placeholder,
  help: "A saved node, or an empty one, in place of this kernel",
};
export const WITH_FLAG: FlagSpec = {
  flag: "with",
  placeholder: paths.placeholder,
  help: "Lay manifests over the cluster's objects, as if applied; repeatable",
};

export interface Objects {
  readonly cluster: ClusterStore;
  /** With the API server's addresses, if it was asked. */
  readonly settings: ProxySettings;
  /** A manifest, or an object in one, was skipped. */
  readonly isPartial?: boolean;
}

export interface Inspection extends Objects, Preview {
  /** Something that cannot be read may change the plan. */
  readonly isIncomplete: boolean;
  readonly settingChanges: readonly SettingChange[];
}

/** A saved node says what it does not know. */
export type Node = KernelReader & Partial<Pick<SavedNode, "knows" | "semantics">>;

/** A snapshot is read with the semantics that it was taken under, unless others are asked for. */
export function settingsOn(node: Node, settings: ProxySettings, { flags }: Invocation): ProxySettings {
  const semantics = givenValues(flags, process.env).semantics ?? node.semantics ?? settings.semantics;
  return { ...settings, semantics };
}

/** Reads both inputs as the command line asks, and makes the daemon's plan. */
export async function inspect(
  invocation: Invocation,
  output: Output,
  focus?: ServiceKey,
  onUnreadableRules?: (error: unknown) => void,
): Promise<Inspection> {
  const config = await settingsFor(invocation);
  const overlays = option(invocation, "with", paths) ?? [];
  if (overlays.includes("-") && config.files.includes("-")) {
    throw new InputError("-f and --with cannot both read standard input");
  }
  const objects = await readObjects(config, output, { focus, partial: true });
  if (overlays.length > 0) {
    const { overlayManifests } = await import("../../cluster/manifests/overlay.js");
    for (const note of (await overlayManifests({ paths: overlays, store: objects.cluster })).notes) output.note(note);
  }
  if (focus !== undefined) checkReadable(focus, objects.cluster);
  return withNode(stateOf(invocation, config), config, objects, output, async (node) => {
    const settings = settingsOn(node, objects.settings, invocation);
    const result = await preview(node, objects.cluster, settings, onUnreadableRules);
    // The set is made before any route of ours.
    const mayHaveRoutes = FAMILIES.some((family) => result.observed.sets.has(SETS[family].senders.name));
    if (node.knows?.routing === false && mayHaveRoutes) {
      output.note("the saved node's routing is unknown: assuming it has no route of ours");
    }
    const { withheld } = result;
    const { unreadable } = objects.cluster;
    if (withheld.length > 0) {
      const names = escapeControls(some(unreadable.map(({ name }) => name)));
      output.note(`${count(withheld.length, "write")} withheld until these can be read: ${names}`);
    }
    const isIncomplete = withheld.length > 0 || objects.isPartial === true;
    const changes = await settingChanges(node, { ...config, semantics: settings.semantics });
    return { ...objects, settings, ...result, isIncomplete, settingChanges: changes };
  });
}

/** A Service that cannot be read must not be reported as absent. */
function checkReadable(key: ServiceKey, cluster: ClusterStore): void {
  const cause =
    cluster.unreadable.find(({ service, hides }) => service === key && hides !== "endpoints") ??
    cluster.unreadable.find(({ hides }) => hides === "anything");
  if (cause === undefined || cluster.service(key)) return;
  throw new InputError(`${key} is unknown, and the daemon leaves its entries as they are: ${cause.problem}`);
}

interface Wanted {
  /** Fetched even if the daemon's selectors hide it, so that we can say why it is skipped. */
  readonly focus?: ServiceKey | undefined;
  /** Go on past a manifest that cannot be read, as the daemon does. */
  readonly partial?: boolean;
}

export async function readObjects(
  config: Config,
  output: Output,
  { focus, partial = false }: Wanted = {},
): Promise<Objects> {
  const cluster = new ClusterStore(config.proxy.nodeName);
  if (config.files.length > 0) {
    const { readManifests } = await import("../../cluster/manifests/read.js");
    const { notes, isPartial = false } = await readManifests({ paths: config.files, store: cluster, partial });
    for (const note of notes) output.note(note);
    return { cluster, settings: config.proxy, isPartial };
  }
  const { fetchService, listApi } = await import("../../cluster/api/queries.js");
  const client = await connectTo(config);
  try {
    for (const note of (await listApi({ client, store: cluster })).notes) output.note(note);
    if (focus !== undefined && !cluster.service(focus)) await fetchService({ client, store: cluster }, focus);
    return {
      cluster,
      settings: { ...config.proxy, apiServerAddresses: await client.addresses(), apiServerPort: client.port },
    };
  } finally {
    client.close();
  }
}

export async function connectTo({ kubeconfig, master }: Config): Promise<ApiClient> {
  const { connect } = await import("../../cluster/api/connect.js");
  return connect({ kubeconfig, master, useHomeConfig: true });
}

/** A directory, `empty`, or `undefined` for this kernel. Another process's fakes cannot be read, so they are empty. */
export function stateOf(invocation: Invocation, config: Config): string | undefined {
  const state = option(invocation, "state", STATE);
  if (state === "") throw new InputError("--state: expected a directory or the word empty");
  return state ?? (config.backend === "fake" ? "empty" : undefined);
}

export async function withNode<T>(
  state: string | undefined,
  config: Config,
  objects: Objects | undefined,
  output: Output,
  use: (node: Node) => Promise<T>,
): Promise<T> {
  const node = state === undefined ? await openThisKernel(config) : await openSaved(state, objects, output);
  try {
    return await use(node);
  } finally {
    node.close();
  }
}

async function openThisKernel({ iptablesBackend }: Config): Promise<Node> {
  const { openKernel } = await import("../../kernel/open.js");
  return openKernel({ iptablesBackend }).catch((error: unknown) => {
    if (!(error instanceof KernelError)) throw error;
    throw new InputError(`${error.message} (--state DIR and --state empty need no kernel)`, { cause: error });
  });
}

async function openSaved(state: string, objects: Objects | undefined, output: Output): Promise<Node> {
  if (state !== "empty") return (await import("../../kernel/saved/files.js")).readSavedNode(state);
  const override = objects?.settings.nodeIpOverride;
  const known = new Set([...(override === undefined ? [] : [override]), ...(objects?.cluster.node?.addresses ?? [])]);
  output.note(
    known.size > 0
      ? `assuming an empty node with the addresses ${[...known].join(", ")}`
      : "assuming an empty node with no address, and so no node ports; --bind-address gives it one",
  );
  const { emptyNode } = await import("../../kernel/saved/state.js");
  return emptyNode(
    [...known].map((address) => ({ device: "eth0", address, prefixLength: hostPrefixLength(familyOf(address)) })),
  );
}
