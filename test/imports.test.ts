import { build } from "esbuild";
import t from "tap";
import { ROOT } from "../hack/root.js";

t.test("no module imports itself through others, statically or dynamically", async (t) => {
  const { metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: ["src/cli/main.ts", "src/index.ts", "src/testing.ts"],
    ...{ bundle: true, format: "esm", platform: "node", packages: "external" },
    ...{ metafile: true, write: false, outdir: "unused" },
  });
  const cycles: string[] = [];
  const seen = new Set<string>();
  const visit = (file: string, importers: readonly string[]): void => {
    if (importers.includes(file)) cycles.push([...importers.slice(importers.indexOf(file)), file].join(" -> "));
    if (seen.has(file)) return;
    seen.add(file);
    for (const { path } of metafile.inputs[file]?.imports ?? []) visit(path, [...importers, file]);
  };
  for (const file of Object.keys(metafile.inputs)) visit(file, []);
  t.ok(seen.has("src/cli/run.ts"), "dynamic imports are followed");
  t.strictSame(cycles, []);
});
