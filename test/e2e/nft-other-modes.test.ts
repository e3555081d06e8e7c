import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { giveBack, takeOver } from "./cases/other-modes.js";
import { EMULATED_PAUSE_MS } from "./cases/swaps.js";

const lab = await enterLab({ kernel: "qemu", tools: ["kube-proxy"] });

for (const mode of ["nftables", "iptables"] as const) {
  t.test(`from the ${mode} mode with no pod range, and back`, async (t) => {
    const extent = { networks: [IPV4], pauseMs: EMULATED_PAUSE_MS / 4 };
    const beforehand = async (): Promise<void> => {
      const removal = mode === "nftables" ? /^- nftables table IPv4 kube-proxy$/m : /^- chain IPv4 nat KUBE-SVC-/m;
      t.match(await lab.cli("diff"), { status: 1, stdout: removal }, "diff shows what is to go");
      const { stdout } = await lab.cli("doctor");
      t.match(stdout, new RegExp(`^warn +other-modes: .*${mode} mode`, "m"));
      t.match(stdout, /^ok +firewall/m, "the mode's own refusals are no firewall");
    };
    await giveBack(t, lab, await takeOver(t, lab, { mode, withoutPodRange: true, beforehand, ...extent }), mode);
  });
}
