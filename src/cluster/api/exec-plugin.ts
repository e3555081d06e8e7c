import { execFile, type ExecFileException } from "node:child_process";
import type { Clock } from "../../support/clock.js";
import { isRecord, type Raw } from "../../support/data.js";
import { InputError } from "../../support/errors.js";
import { escapeControls } from "../../support/text.js";
import { time } from "../decode/fields.js";
import type { Credentials, Secrets } from "./credentials.js";

const DEADLINE_MS = 60_000;
const RENEW_EARLY_MS = 10_000;
const MAX_OUTPUT_BYTES = 1024 * 1024;

export interface ExecPlugin {
  readonly apiVersion: string;
  readonly command: string;
  readonly args: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly installHint: string | undefined;
  /** Passed on when the plugin asks with `provideClusterInfo`. */
  readonly cluster: Raw | undefined;
}

interface Grant extends Secrets {
  readonly expiresAt: number;
}

/** Credentials from a program, kept until they expire or are refused. Requests made together share one run. */
export class ExecCredentials implements Credentials {
  private grant: Grant | undefined;
  private running: Promise<Grant> | undefined;

  constructor(
    private readonly plugin: ExecPlugin,
    private readonly clock: Clock,
    private readonly deadlineMs = DEADLINE_MS,
  ) {}

  async current(): Promise<Secrets> {
    if (this.grant && this.clock.now() < this.grant.expiresAt - RENEW_EARLY_MS) return this.grant;
    this.running ??= this.run()
      .then((output) => (this.grant = this.parse(output)))
      .finally(() => (this.running = undefined));
    return this.running;
  }

  refused(secrets: Secrets): void {
    if (secrets === this.grant) this.grant = undefined;
  }

  private run(): Promise<string> {
    const { apiVersion, command, args, env, cluster } = this.plugin;
    const info = JSON.stringify({ apiVersion, kind: "ExecCredential", spec: { interactive: false, cluster } });
    const limits = { timeout: this.deadlineMs, maxBuffer: MAX_OUTPUT_BYTES, killSignal: "SIGKILL" } as const;
    const options = { ...limits, env: { ...process.env, ...env, KUBERNETES_EXEC_INFO: info } };
    return new Promise((resolve, reject) => {
      const child = execFile(command, args, options, (error, output) => {
        if (error) reject(this.failure(this.explain(error)));
        else resolve(output);
      });
      child.stdin?.end();
      // A person may need to read its prompts; a log must not collect whatever it prints.
      if (process.stderr.isTTY) child.stderr?.pipe(process.stderr);
      // A browser or an agent that the plugin started may keep this pipe open, and `execFile` would wait for it.
      child.on("exit", () => child.stderr?.destroy());
    });
  }

  /** Never uses the error's message, which quotes the plugin's arguments and its standard error. */
  private explain({ code, killed, signal }: ExecFileException): string {
    const { installHint } = this.plugin;
    if (code === "ERR_CHILD_PROCESS_STDIO_MAXBUFFER") return "printed more than 1 MiB";
    if (typeof code === "string") return `cannot be run (${code})${installHint ? `: ${installHint}` : ""}`;
    if (killed) return `gave no answer in ${this.deadlineMs / 1000} s`;
    return `failed with ${signal ?? `status ${String(code)}`}; run it by hand to see why`;
  }

  private parse(output: string): Grant {
    let reply: unknown;
    try {
      reply = JSON.parse(output);
    } catch {
      throw this.failure("did not print JSON");
    }
    const status = isRecord(reply) && isRecord(reply.status) ? reply.status : {};
    const [token, cert, key] = [status.token, status.clientCertificateData, status.clientKeyData].map((value) =>
      typeof value === "string" && value !== "" ? value : undefined,
    );
    if (!token && !(cert && key)) throw this.failure("printed neither status.token nor a certificate with its key");
    return { token, cert, key, expiresAt: time(status.expirationTimestamp) ?? Infinity };
  }

  private failure(problem: string): InputError {
    return new InputError(escapeControls(`the credential plugin ${this.plugin.command} ${problem}`));
  }
}
