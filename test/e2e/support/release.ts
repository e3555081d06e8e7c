import { existsSync } from "node:fs";
import { join } from "node:path";
import { CACHE, runInstaller } from "../../../hack/lab/tools.js";
import { ROOT } from "../../../hack/root.js";

const BUILD = `[ -e "$2/built" ] || {
  git -C "$0" cat-file -e "$1^{commit}" || { echo "This clone lacks $1: run git fetch --unshallow." >&2; exit 1; }
  rm -rf "$2" && mkdir -p "$2" && git -C "$0" archive "$1" | tar -x -C "$2" && cd "$2" &&
  npm ci --ignore-scripts --no-audit --no-fund && npm run --silent bundle && touch built
}`;

/** Builds a commit of this repository into the lab's cache, and returns its command line. Call it before `enterLab`. */
export function releasedProxy(commit: string): string {
  const folder = join(CACHE, "releases", commit);
  if (!existsSync(join(folder, "built"))) runInstaller("sh", "-c", BUILD, ROOT, commit, folder);
  return `node ${join(folder, "dist/src/cli/main.js")}`;
}
