import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { NETWORKS } from "../../hack/lab/topology.js";
import { giveBack, takeOver } from "./cases/other-modes.js";
import { outcomes } from "./support/packets.js";

const lab = await enterLab({ tools: ["kube-proxy"] });

const REFUSING_RESTORE = `#!/bin/bash
input=$(cat)
[[ -e /run/refuse && $input == *"-X KUBE-"* ]] && exit 1
exec /usr/sbin/xtables-legacy-multi "\${0##*/}" "$@" <<<"$input"`;

t.test("with no pod range, the old rules serve for as long as their removal is refused", async (t) => {
  await lab.node.writeFile("/run/bin/iptables-legacy-restore", REFUSING_RESTORE);
  await lab.node.sh("chmod +x /run/bin/iptables-legacy-restore; touch /run/refuse");
  const proxy = await takeOver(t, lab, {
    mode: "iptables",
    networks: NETWORKS,
    withoutPodRange: true,
    pauseMs: 100,
    async onceReady(proxy, targets) {
      t.match(await proxy.logOnceMatching(/Cannot remove the old rules/), /Cannot remove the old rules/);
      for (const target of targets) t.notMatch(outcomes(await lab.node.probe(target)), [/timeout|refused/]);
      t.match(await lab.cli("diff"), { status: 1, stdout: /^- chain IPv4 nat KUBE-SVC-/m }, "diff shows what is to go");
      await lab.node.sh("rm /run/refuse");
    },
  });
  await t.test("and the node can go back", (t) => giveBack(t, lab, proxy, "iptables"));
});
