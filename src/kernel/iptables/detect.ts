// Rules in the wrong back end are never seen by the host's own, so the host decides, not the image's default.
import { realpathSync } from "node:fs";
import { basename } from "node:path";
import { FAMILIES, type Family } from "../../model/address.js";
import { isTransient, KernelError } from "../errors.js";
import { isIncompatible } from "./text.js";
import { findTool, legacyTables, type Backend, type Host } from "./tools.js";

export interface Choice {
  readonly backend: Backend;
  /** Why, in words for an operator. */
  readonly evidence: string;
}

export type Run = (path: string, args: readonly string[]) => Promise<string>;

/** The kubelet leaves these in the mangle table of the back end that the host uses. */
const KUBELET_HINT = /^:(KUBE-IPTABLES-HINT|KUBE-KUBELET-CANARY) /m;

export async function detectBackend(host: Host, run: Run): Promise<Choice> {
  const [plain, hasNft, hasLegacy] = [
    await plainBackend(host, run),
    findTool(host, "IPv4", "save", "nft") !== undefined,
    findTool(host, "IPv4", "save", "legacy") !== undefined,
  ];
  const fallback = plain ?? (hasLegacy && !hasNft ? "legacy" : "nft");
  if (!hasNft || !hasLegacy) return { backend: fallback, evidence: "no other back end is installed" };

  /** `undefined` if the back end cannot be used at all. */
  const save = async (backend: Backend, family: Family, table?: string): Promise<string | undefined> => {
    // Saving a legacy table would also create it.
    const loaded = backend === "legacy" ? legacyTables(host, family) : undefined;
    if (loaded?.every((name) => table !== undefined && name !== table)) return "";
    const tool = findTool(host, family, "save", backend);
    if (tool === undefined) return undefined;
    return run(tool, table === undefined ? [] : ["-t", table]).catch((error: unknown) => {
      if (!(error instanceof KernelError) || isTransient(error)) throw error;
      if (isIncompatible(error)) return "# Table is incompatible";
      return error.code === "unsupported" || error.code === "invalid" ? undefined : "";
    });
  };

  const [nft, legacy] = await Promise.all([save("nft", "IPv4", "mangle"), save("legacy", "IPv4", "mangle")]);
  if (nft === undefined) return { backend: "legacy", evidence: "the kernel has no nf_tables" };
  if (fallback === "nft" && FAMILIES.every((family) => legacyTables(host, family)?.length === 0)) {
    return { backend: "nft", evidence: "the kernel has no legacy table" };
  }
  const hinted = hintIn("nft", nft) ?? hintIn("legacy", legacy ?? "");
  if (hinted !== undefined) return hinted;

  const saveAll = async (backend: Backend): Promise<string> =>
    (await Promise.all(FAMILIES.map((family) => save(backend, family)))).join("\n");
  const saves = await Promise.all([saveAll("nft"), saveAll("legacy")]);
  // Such a table's rules cannot be counted, and it may hide the kubelet's hint.
  if (/^# Table .*is incompatible/m.test(saves[0])) {
    return { backend: "nft", evidence: "its tables hold native nftables rules" };
  }
  const [nftRules = 0, legacyRules = 0] = saves.map((text) => text.match(/^-A /gm)?.length);
  const counts = `nft holds ${nftRules} rules and legacy ${legacyRules}`;
  if (nftRules === legacyRules) return { backend: fallback, evidence: `${counts}, and it is the default here` };
  return { backend: nftRules > legacyRules ? "nft" : "legacy", evidence: counts };
}

/** The back end of the plain `iptables-save`, if there is one. */
export async function plainBackend(host: Host, run: Run): Promise<Backend | undefined> {
  const tool = findTool(host, "IPv4", "save");
  if (tool === undefined) return undefined;
  const linked = /-(nft|legacy)-/.exec(basename(realpathSync(tool)))?.[1] as Backend | undefined;
  if (linked !== undefined) return linked;
  // Releases before 1.8 are legacy, and their iptables-save refuses --version.
  const version = await run(tool, ["--version"]).catch((error: unknown) => {
    if (isTransient(error)) throw error;
    return "";
  });
  return version.includes("nf_tables") ? "nft" : "legacy";
}

function hintIn(backend: Backend, mangle: string): Choice | undefined {
  const chain = KUBELET_HINT.exec(mangle)?.[1];
  return chain === undefined ? undefined : { backend, evidence: `its mangle table has the kubelet's ${chain}` };
}
