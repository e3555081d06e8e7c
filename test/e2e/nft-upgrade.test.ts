import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { NETWORKS } from "../../hack/lab/topology.js";
import { EMULATED_PAUSE_MS } from "./cases/swaps.js";
import { OLD_RELEASE, upgradeFrom } from "./cases/upgrade.js";
import { releasedProxy } from "./support/release.js";

const old = releasedProxy(OLD_RELEASE);
const lab = await enterLab({ kernel: "qemu" });

t.test("upgrading on nft", (t) => upgradeFrom(t, lab, old, { networks: NETWORKS, pauseMs: EMULATED_PAUSE_MS }));
