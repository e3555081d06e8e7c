import { readFileSync } from "node:fs";

/** The package's version. The path is from this file's place in dist/. */
export function version(): string {
  const manifest = readFileSync(new URL("../../../package.json", import.meta.url), "utf8");
  return (JSON.parse(manifest) as { version: string }).version;
}
