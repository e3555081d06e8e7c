import { dirname, resolve } from "node:path";
import type { Clock } from "../../support/clock.js";
import { isRecord, type Raw } from "../../support/data.js";
import { InputError, messageOf } from "../../support/errors.js";
import { fileError, readText } from "../../support/files.js";
import { escapeControls, some } from "../../support/text.js";
import { YamlError } from "../../support/yaml.js";
import * as read from "../decode/fields.js";
import { parseDocuments } from "../manifests/documents.js";
import type { Connection, Credentials, TextSource } from "./credentials.js";
import { noText, rotatingFile, storedCredentials } from "./credentials.js";
import type { ExecPlugin } from "./exec-plugin.js";

/** A file's content, or one named cluster, user or context in it. */
interface Section {
  readonly fields: Raw;
  /** Relative paths start from this file. */
  readonly path: string;
}

const NOTHING: Section = { fields: {}, path: "" };

export interface KubeconfigOptions {
  readonly master: string | undefined;
  /** In place of the current one. */
  readonly context?: string | undefined;
  readonly clock: Clock;
  /** For a cluster that names no authority. */
  readonly systemAuthorities: TextSource;
}

/** Reads the current context, if there is one. Among several files, the first to define a name wins, as for kubectl. */
export async function readKubeconfig(
  paths: readonly string[],
  { master, context: chosen, clock, systemAuthorities }: KubeconfigOptions,
): Promise<Connection | undefined> {
  const files = await Promise.all(paths.map(load));
  try {
    const current = files.map(({ fields }) => read.text(fields["current-context"], "current-context")).find(Boolean);
    const name = chosen ?? current ?? soleContext(files);
    if (name === undefined) return undefined;
    const context = find(files, "context", name).fields;
    const cluster = find(files, "cluster", read.text(context.cluster, "context.cluster"), master !== undefined);
    const server = parseServer(master ?? read.text(cluster.fields.server, "cluster.server"));
    const secure = server.protocol === "https:";
    const userName = read.text(context.user, "context.user");
    const user = find(files, "user", userName, userName === "" || !secure);
    const authority = pem(cluster, "certificate-authority");
    const uncompressed = read.flag(cluster.fields["disable-compression"], "disable-compression", false);
    return {
      server,
      authority: authority === noText ? systemAuthorities : authority,
      verify: !read.flag(cluster.fields["insecure-skip-tls-verify"], "insecure-skip-tls-verify", false),
      serverName: read.optionalText(cluster.fields["tls-server-name"], "tls-server-name"),
      credentials: await credentialsOf(secure ? user : NOTHING, cluster, clock),
      namespace: read.optionalText(context.namespace, "context.namespace"),
      proxy: proxyOf(cluster),
      headers: { ...impersonation(user), ...(uncompressed && { "accept-encoding": "identity" }) },
    };
  } catch (error) {
    // The message leaves out the field's value, which may be a token or a key.
    const problem = error instanceof read.FieldError ? `${error.field}: expected ${error.expected}` : messageOf(error);
    throw new InputError(escapeControls(`${paths.join(", ")}: ${problem}`));
  }
}

export function parseServer(text: string, defaultScheme = "https"): URL {
  const withScheme = text.includes("://") ? text : `${defaultScheme}://${text}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  if (url?.protocol !== "https:" && url?.protocol !== "http:") {
    throw new InputError("the API server's address: expected a URL such as https://192.0.2.1:6443");
  }
  url.username = url.password = "";
  return url;
}

async function load(path: string): Promise<Section> {
  try {
    const [first] = await parseDocuments(await readText(path)).catch((error: unknown) => {
      // The parser's reason can quote a value.
      const hint = error instanceof YamlError ? error.hint : "";
      throw new InputError(`${/^line \d+: /.exec(messageOf(error))?.[0] ?? ""}expected valid YAML${hint}`);
    });
    const fields = first ?? {};
    if (!isRecord(fields)) throw new InputError("expected a kubeconfig, with clusters, users and contexts");
    return { fields, path };
  } catch (error) {
    throw fileError(path, error);
  }
}

function entries({ fields }: Section, kind: string): readonly Raw[] {
  return read.list(fields[`${kind}s`], `${kind}s`, (entry) => read.record(entry, ""));
}

function soleContext(files: readonly Section[]): string | undefined {
  const [only, another] = files.flatMap((file) => entries(file, "context"));
  return only && !another ? read.text(only.name, "contexts[0].name") : undefined;
}

function find(files: readonly Section[], kind: string, name: string, optional = false): Section {
  for (const file of files) {
    const entry = entries(file, kind).find((candidate) => candidate.name === name);
    if (entry) return { fields: read.record(entry[kind], kind), path: file.path };
  }
  if (optional) return NOTHING;
  const names = files
    .flatMap((file) => entries(file, kind))
    .map((entry) => (typeof entry.name === "string" ? `"${entry.name}"` : "one with no name"));
  throw new InputError(`there is no ${kind} named "${name}"${names.length > 0 ? `, only ${some(names)}` : ""}`);
}

function proxyOf({ fields }: Section): URL | undefined {
  const text = read.text(fields["proxy-url"], "proxy-url");
  if (text === "") return undefined;
  if (URL.canParse(text) && /^(https?|socks5):\/\//i.test(text)) return new URL(text);
  throw new read.FieldError("proxy-url", "an http, https or socks5 URL", undefined);
}

function impersonation({ fields }: Section): Record<string, string[]> {
  const one = (field: string): string[] => [read.text(fields[field], `user.${field}`)].filter(Boolean);
  const many = (value: unknown, field: string): string[] => [...read.list(value, field, (item) => read.text(item, ""))];
  const headers: Record<string, string[]> = {
    "impersonate-user": one("as"),
    "impersonate-uid": one("as-uid"),
    "impersonate-group": many(fields["as-groups"], "user.as-groups"),
  };
  for (const [key, values] of Object.entries(read.record(fields["as-user-extra"], "user.as-user-extra"))) {
    headers[`impersonate-extra-${encodeURIComponent(key)}`] = many(values, "user.as-user-extra");
  }
  return Object.fromEntries(Object.entries(headers).filter(([, values]) => values.length > 0));
}

function pem({ fields, path }: Section, field: string): TextSource {
  const data = read.text(fields[`${field}-data`], `${field}-data`);
  const file = read.text(fields[field], field);
  if (data === "") return file === "" ? noText : rotatingFile(resolve(dirname(path), file));
  const text = Buffer.from(data, "base64").toString();
  if (!text.includes("-----BEGIN")) throw new read.FieldError(`${field}-data`, "PEM text in base64", undefined);
  return () => Promise.resolve(text);
}

/** As in client-go, a plugin runs only if the user has no other credentials. */
async function credentialsOf(user: Section, cluster: Section, clock: Clock): Promise<Credentials> {
  if (!read.isAbsent(user.fields["auth-provider"])) throw new InputError("auth-provider is not supported; use exec");
  const token = read.optionalText(user.fields.token, "user.token")?.trim();
  const tokenFile = read.optionalText(user.fields.tokenFile, "user.tokenFile");
  const username = read.optionalText(user.fields.username, "user.username");
  const basic =
    username && Buffer.from(`${username}:${read.text(user.fields.password, "user.password")}`).toString("base64");
  const cert = pem(user, "client-certificate");
  const key = cert === noText ? noText : pem(user, "client-key");
  if (cert !== noText && key === noText) throw new InputError("client-certificate needs client-key");
  if (tokenFile) return storedCredentials(rotatingFile(resolve(dirname(user.path), tokenFile), token), cert, key);
  if (token || basic || cert !== noText || read.isAbsent(user.fields.exec)) {
    return storedCredentials(() => Promise.resolve(token), cert, key, basic);
  }

  const { ExecCredentials } = await import("./exec-plugin.js");
  return new ExecCredentials(await execPlugin(user, cluster), clock);
}

async function execPlugin(user: Section, cluster: Section): Promise<ExecPlugin> {
  const exec = read.record(user.fields.exec, "user.exec");
  const command = read.text(exec.command, "user.exec.command");
  if (command === "") throw new read.FieldError("user.exec.command", "a program", undefined);
  const variables = read.list(exec.env, "user.exec.env", (entry): [string, string] => {
    const { name, value } = read.record(entry, "");
    return [read.text(name, "name"), read.text(value, "value")];
  });
  return {
    apiVersion: read.text(exec.apiVersion, "user.exec.apiVersion"),
    command: /[/\\]/.test(command) ? resolve(dirname(user.path), command) : command,
    args: read.list(exec.args, "user.exec.args", (arg) => read.text(arg, "")),
    env: Object.fromEntries(variables),
    installHint: read.optionalText(exec.installHint, "user.exec.installHint"),
    cluster: exec.provideClusterInfo === true ? await clusterInfo(cluster) : undefined,
  };
}

async function clusterInfo(cluster: Section): Promise<Raw> {
  const authority = await pem(cluster, "certificate-authority")();
  const extension = entries(cluster, "extension").find(({ name }) => name === "client.authentication.k8s.io/exec");
  return {
    server: cluster.fields.server,
    "tls-server-name": cluster.fields["tls-server-name"],
    "insecure-skip-tls-verify": cluster.fields["insecure-skip-tls-verify"],
    "certificate-authority-data": authority && Buffer.from(authority).toString("base64"),
    "proxy-url": cluster.fields["proxy-url"],
    "disable-compression": cluster.fields["disable-compression"],
    config: extension?.extension,
  };
}
