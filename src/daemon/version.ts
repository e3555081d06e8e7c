import { readFileSync } from "node:fs";

/** The package's version. The path suits both this file's place in dist/ and the bundle's. */
export function version(): string {
  const manifest = readFileSync(new URL("../../../package.json", import.meta.url), "utf8");
  return (JSON.parse(manifest) as { version: string }).version;
}
