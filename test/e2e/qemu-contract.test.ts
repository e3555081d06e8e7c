import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { keepsTheContract } from "./support/contract.js";

const lab = await enterLab({ kernel: "qemu", controlPlane: false });

t.test("the real back ends, on the newer kernel, behave as the fakes do", (t) => keepsTheContract(t, lab));
