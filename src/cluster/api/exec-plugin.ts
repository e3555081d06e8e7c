import { spawn } from "node:child_process";
import type { Clock } from "../../support/clock.js";
import { isRecord, type Raw } from "../../support/data.js";
import { InputError } from "../../support/errors.js";
import { escapeControls } from "../../support/text.js";
import { time } from "../decode/fields.js";
import type { Credentials, Secrets } from "./credentials.js";

const DEADLINE_MS = 60_000;
const RENEW_EARLY_MS = 10_000;
const MAX_OUTPUT_LENGTH = 1024 * 1024;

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
    const { apiVersion, command, args, env, cluster, installHint } = this.plugin;
    const info = JSON.stringify({ apiVersion, kind: "ExecCredential", spec: { interactive: false, cluster } });
    return new Promise((resolve, reject) => {
      const child = spawn(command, args, {
        env: { ...process.env, ...env, KUBERNETES_EXEC_INFO: info },
        // A person may need to read its prompts; a log must not collect whatever it prints.
        stdio: ["ignore", "pipe", process.stderr.isTTY ? "inherit" : "ignore"],
      });
      const fail = (problem: string): void => {
        cancel();
        child.kill("SIGKILL");
        child.stdout.destroy();
        reject(this.failure(problem));
      };
      const cancel = this.clock.after(DEADLINE_MS, () => fail(`gave no answer in ${DEADLINE_MS / 1000} s`));
      let output = "";
      child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
        if ((output += chunk).length > MAX_OUTPUT_LENGTH) fail("printed more than 1 MiB");
      });
      child.on("error", ({ code }: NodeJS.ErrnoException) => {
        fail(`cannot be run (${code ?? "unknown error"})${installHint ? `: ${installHint}` : ""}`);
      });
      child.on("close", (status, signal) => {
        cancel();
        if (status === 0) resolve(output);
        else fail(`failed with ${signal ?? `status ${String(status)}`}; run it by hand to see why`);
      });
    });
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
