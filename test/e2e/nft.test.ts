/** The cases that between them use every kind of rule, on the nft back end and a newer kernel. */
import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import type { NodeProcess } from "../../hack/lab/process.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../hack/lab/wait.js";
import { STRICT_CASES } from "./cases/all.js";
import { takeOver } from "./cases/other-modes.js";
import { EMULATED_PAUSE_MS } from "./cases/swaps.js";
import { hasNoChanges } from "./support/commands.js";
import { play } from "./support/stage.js";

const CHOSEN = [
  /^an external Local policy keeps/,
  /^an external Local policy with no local endpoint/,
  /^affinity holds for pods/,
  /^source ranges hold for pods/,
  /^a cluster IP does not expose/,
  /^a pod's UDP flow/,
  /^source ranges hold on an address that is served by DNAT/,
  /^the spare port of a Local external IP/,
  /^a balancer may probe/,
];
const cases = Object.entries(STRICT_CASES).filter(([name]) => CHOSEN.some((pattern) => pattern.test(name)));

const lab = await enterLab({ kernel: "qemu", tools: ["kube-proxy"] });

// Starting a program takes long under emulation, so the one daemon follows kube-proxy and plays the cases.
let running: NodeProcess | undefined;
await t.test("it takes over from kube-proxy's nftables mode under traffic", async (t) => {
  running = await takeOver(t, lab, { mode: "nftables", networks: [IPV4], pauseMs: EMULATED_PAUSE_MS / 2 });
});
const strict = running ?? (await lab.startProxy("--proxy-mode nftables"));
await play(t, lab, strict, "strict", Object.fromEntries(cases));

t.test("strict rules read back as written", async (t) => {
  t.match(await lab.node.sh("nft list tables"), /table ip6 nat/, "they went to nft");
  await hasNoChanges(t, lab, "--proxy-mode nftables", PATIENCE_MS);
});

t.test("a switch to compatible semantics converges, and those rules read back as written", async (t) => {
  await strict.stop();
  await lab.ready(await lab.launchProxy("--semantics compatible"));
  await hasNoChanges(t, lab, "--semantics compatible", PATIENCE_MS);
});
