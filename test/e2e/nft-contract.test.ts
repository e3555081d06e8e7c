import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { keepsTheContract } from "./support/contract.js";

const lab = await enterLab({ kernel: "qemu", controlPlane: false });

t.test("iptables on the nft back end behaves as the fake does", async (t) => {
  t.match(await lab.node.sh("iptables --version"), "nf_tables");
  await keepsTheContract(t, lab, "iptables");
});
