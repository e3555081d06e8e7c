import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { formatHostPort } from "../../model/address.js";
import type { Clock } from "../../support/clock.js";
import { systemClock } from "../../support/clock.js";
import { InputError } from "../../support/errors.js";
import { escapeControls } from "../../support/text.js";
import { systemAuthorities } from "./authorities.js";
import { ApiClient } from "./client.js";
import type { Connection } from "./credentials.js";
import { noText, rotatingFile, storedCredentials } from "./credentials.js";
import { parseServer, readKubeconfig } from "./kubeconfig.js";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

export interface ConnectOptions {
  readonly kubeconfig?: string | undefined;
  /** Replaces the server's address, wherever the credentials come from. */
  readonly master?: string | undefined;
  readonly context?: string | undefined;
  /**
   * As kubectl does, prefer `$KUBECONFIG` and `~/.kube/config` to the pod's service account. For read-only commands: a
   * daemon must not follow whatever context was used last.
   */
  readonly useHomeConfig?: boolean;
  readonly env?: NodeJS.ProcessEnv;
  readonly serviceAccountDirectory?: string;
  readonly clock?: Clock;
}

/** Takes `kubeconfig`, else the pod's service account, else `$KUBECONFIG`. It sends nothing yet. */
export async function connect(options: ConnectOptions = {}): Promise<ApiClient> {
  const clock = options.clock ?? systemClock;
  const located = await locate(options, clock);
  const connection = located.server.protocol === "https:" ? located : { ...located, authority: noText };
  // A missing file is a mistake to report now; later, it is a rotation to wait out.
  await connection.authority();
  await connection.credentials.current();
  return new ApiClient(connection, clock);
}

/** The namespace of the kubeconfig's context, if it has one. */
export async function contextNamespace(options: ConnectOptions): Promise<string | undefined> {
  return (await locate(options, systemClock)).namespace;
}

async function locate(options: ConnectOptions, clock: Clock): Promise<Connection> {
  const { env = process.env, serviceAccountDirectory = SERVICE_ACCOUNT } = options;
  const master = options.master === "" ? undefined : options.master;
  const host = env.KUBERNETES_SERVICE_HOST;
  const { context } = options;
  const read = { master, context, clock, systemAuthorities: systemAuthorities(env) };
  if (options.kubeconfig) {
    const connection = await readKubeconfig([options.kubeconfig], read);
    if (connection) return connection;
    // client-go passes over a kubeconfig that selects nothing.
    if (!host && !master) throw noContext([options.kubeconfig]);
  }

  const home = options.useHomeConfig ? [join(homedir(), ".kube", "config")] : [];
  const paths = (env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : home).filter((path) => existsSync(path));
  const dangling = env.KUBECONFIG ? ` (KUBECONFIG names no file that exists: ${env.KUBECONFIG})` : "";
  if (options.useHomeConfig && paths.length > 0 && (!master || context !== undefined)) {
    const connection = await readKubeconfig(paths, read);
    if (connection) return connection;
  }
  if (context !== undefined) throw new InputError(`--context needs a kubeconfig${dangling}`);

  const direct = { verify: true, serverName: undefined };
  if (host) {
    return {
      ...direct,
      server: parseServer(master ?? formatHostPort(host, Number(env.KUBERNETES_SERVICE_PORT ?? 443))),
      authority: rotatingFile(join(serviceAccountDirectory, "ca.crt")),
      credentials: storedCredentials(rotatingFile(join(serviceAccountDirectory, "token"))),
    };
  }
  // With only --master, no credentials are sent: those in $KUBECONFIG or ~/.kube/config are for another server.
  if (master) {
    const server = parseServer(master, "http");
    return { ...direct, server, authority: read.systemAuthorities, credentials: storedCredentials(noText) };
  }

  if (paths.length > 0) return (await readKubeconfig(paths, read)) ?? Promise.reject(noContext(paths));
  throw new InputError(
    `no API server to talk to${dangling}: give --kubeconfig, run in a pod, or read manifests with -f`,
  );
}

function noContext(paths: readonly string[]): InputError {
  return new InputError(escapeControls(`${paths.join(", ")}: current-context is not set`));
}
