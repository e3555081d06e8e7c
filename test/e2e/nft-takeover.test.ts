import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { swapWithKubeProxy } from "./cases/takeover.js";

const EMULATED_PAUSE_MS = 1500;

const lab = await enterLab({ kernel: "qemu", tools: ["kube-proxy"] });

t.test("swapping with kube-proxy on nft", (t) =>
  swapWithKubeProxy(t, lab, { networks: [IPV4], pauseMs: EMULATED_PAUSE_MS, viaStrict: false }),
);
