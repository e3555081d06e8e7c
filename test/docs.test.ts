import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { ROOT } from "../hack/root.js";
import { STEPS } from "../src/plan/operation.js";
import { REASONS } from "../src/plan/prerequisites.js";

const architecture = readFileSync(join(ROOT, "docs/architecture.md"), "utf8");

/** The first column of the table in one section. */
function listedUnder(heading: string): string[] {
  const section = architecture.split(/^#+ /m).find((each) => each.startsWith(heading)) ?? "";
  return Array.from(section.matchAll(/^\| `([^`]+)`/gm), ([, name = ""]) => name);
}

t.strictSame(listedUnder("The order of writes"), STEPS, "the manual has the steps of the code, in order");
t.strictSame(listedUnder("What a write waits for"), Object.keys(REASONS), "and its reasons to wait");
