// The certificate authorities of the host, from where Go reads them. Node trusts a list of its own, which lacks a
// company's authority that an administrator has installed.
import { readdir, readFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import type { TextSource } from "./credentials.js";

const BUNDLES = ["/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"];
const DIRECTORIES = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

/** Gives nothing on a host that has none, which leaves Node's list in force. */
export function systemAuthorities(env = process.env): TextSource {
  let text: Promise<string | undefined> | undefined;
  return () => (text ??= read(env));
}

async function read({
  SSL_CERT_FILE,
  SSL_CERT_DIR,
  NODE_EXTRA_CA_CERTS,
}: NodeJS.ProcessEnv): Promise<string | undefined> {
  const paths = SSL_CERT_FILE ? [SSL_CERT_FILE] : [...BUNDLES];
  for (const directory of SSL_CERT_DIR ? SSL_CERT_DIR.split(delimiter) : DIRECTORIES) {
    for (const name of await readdir(directory).catch(() => [])) paths.push(join(directory, name));
  }
  const certificates = new Set<string>();
  const add = async (path: string): Promise<void> => {
    for (const each of (await readFile(path, "latin1").catch(() => "")).match(CERTIFICATE) ?? [])
      certificates.add(each);
  };
  for (const path of paths) await add(path);
  if (certificates.size === 0) return undefined;
  if (NODE_EXTRA_CA_CERTS) await add(NODE_EXTRA_CA_CERTS);
  return [...certificates].join("\n");
}
