import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { NETWORKS } from "../../hack/lab/topology.js";
import { OLD_RELEASE, upgradeFrom } from "./cases/upgrade.js";
import { releasedProxy } from "./support/release.js";

const old = releasedProxy(OLD_RELEASE);
const lab = await enterLab();

t.test("upgrading on legacy iptables", (t) => upgradeFrom(t, lab, old, { networks: NETWORKS }));
