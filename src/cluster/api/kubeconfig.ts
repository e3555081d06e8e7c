import { dirname, resolve } from "node:path";
import type { Clock } from "../../support/clock.js";
import { isRecord, type Raw } from "../../support/data.js";
import { InputError, messageOf } from "../../support/errors.js";
import { fileError, readText } from "../../support/files.js";
import { escapeControls } from "../../support/text.js";
import * as read from "../decode/fields.js";
import { parseDocuments } from "../manifests/documents.js";
import type { Connection, Credentials, TextSource } from "./credentials.js";
import { noText, rotatingFile, storedCredentials } from "./credentials.js";
import type { ExecPlugin } from "./exec-plugin.js";

/** Ignoring one of these would reach the server by another way, or as somebody else. */
const UNSUPPORTED = ["proxy-url", "auth-provider", "username", "as"];

/** A file's content, or one named cluster, user or context in it. */
interface Section {
  readonly fields: Raw;
  /** Relative paths start from this file. */
  readonly path: string;
}

/** Reads the current context. Among several files, the first to define a name wins, as for kubectl. */
export async function readKubeconfig(
  paths: readonly string[],
  master: string | undefined,
  clock: Clock,
): Promise<Connection> {
  const files = await Promise.all(paths.map(load));
  try {
    const current = files.map(({ fields }) => read.text(fields["current-context"], "current-context")).find(Boolean);
    const context = find(files, "context", current ?? soleContext(files)).fields;
    const cluster = find(files, "cluster", read.text(context.cluster, "context.cluster"));
    const userName = read.text(context.user, "context.user");
    const user = userName === "" ? { fields: {}, path: "" } : find(files, "user", userName);
    const unsupported = UNSUPPORTED.find((field) => cluster.fields[field] ?? user.fields[field]);
    if (unsupported) throw new InputError(`${unsupported} is not supported`);

    const authority = pem(cluster, "certificate-authority");
    return {
      server: parseServer(master ?? read.text(cluster.fields.server, "cluster.server")),
      authority,
      verify: !read.flag(cluster.fields["insecure-skip-tls-verify"], "insecure-skip-tls-verify", false),
      serverName: read.optionalText(cluster.fields["tls-server-name"], "tls-server-name"),
      credentials: await credentialsOf(user, cluster, clock),
    };
  } catch (error) {
    // The message leaves out the field's value, which may be a token or a key.
    const problem = error instanceof read.FieldError ? `${error.field}: expected ${error.expected}` : messageOf(error);
    throw new InputError(escapeControls(`${paths.join(", ")}: ${problem}`));
  }
}

export function parseServer(text: string): URL {
  const withScheme = text.includes("://") ? text : `https://${text}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  if (url?.protocol !== "https:" && url?.protocol !== "http:") {
    throw new InputError("the API server's address: expected a URL such as https://192.0.2.1:6443");
  }
  url.username = url.password = "";
  return url;
}

async function load(path: string): Promise<Section> {
  try {
    const [fields] = await parseDocuments(await readText(path)).catch((error: unknown) => {
      // The parser's reason can quote a value.
      throw new InputError(`${/^line \d+: /.exec(messageOf(error))?.[0] ?? ""}expected valid YAML`);
    });
    if (!isRecord(fields)) throw new InputError("expected a kubeconfig, with clusters, users and contexts");
    return { fields, path };
  } catch (error) {
    throw fileError(path, error);
  }
}

function entries({ fields }: Section, kind: string): readonly Raw[] {
  return read.list(fields[`${kind}s`], `${kind}s`, (entry) => read.record(entry, ""));
}

function soleContext(files: readonly Section[]): string {
  const [only, another] = files.flatMap((file) => entries(file, "context"));
  if (!only || another) throw new InputError("current-context is not set");
  return read.text(only.name, "contexts[0].name");
}

function find(files: readonly Section[], kind: string, name: string): Section {
  for (const file of files) {
    const entry = entries(file, kind).find((candidate) => candidate.name === name);
    if (entry) return { fields: read.record(entry[kind], kind), path: file.path };
  }
  throw new InputError(`there is no ${kind} named "${name}"`);
}

function pem({ fields, path }: Section, field: string): TextSource {
  const data = read.text(fields[`${field}-data`], `${field}-data`);
  const file = read.text(fields[field], field);
  if (data === "") return file === "" ? noText : rotatingFile(resolve(dirname(path), file));
  const text = Buffer.from(data, "base64").toString();
  if (!text.includes("-----BEGIN")) throw new read.FieldError(`${field}-data`, "PEM text in base64", undefined);
  return () => Promise.resolve(text);
}

async function credentialsOf(user: Section, cluster: Section, clock: Clock): Promise<Credentials> {
  const token = read.optionalText(user.fields.token, "user.token")?.trim();
  const tokenFile = read.optionalText(user.fields.tokenFile, "user.tokenFile");
  const cert = pem(user, "client-certificate");
  const key = pem(user, "client-key");
  if ((cert === noText) !== (key === noText)) throw new InputError("client-certificate and client-key go together");
  if (tokenFile) return storedCredentials(rotatingFile(resolve(dirname(user.path), tokenFile), token), cert, key);
  if (token || read.isAbsent(user.fields.exec)) return storedCredentials(() => Promise.resolve(token), cert, key);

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
    config: extension?.extension,
  };
}
