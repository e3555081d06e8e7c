import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { EMULATED_PAUSE_MS } from "./cases/swaps.js";
import { swapWithKubeProxy } from "./cases/takeover.js";

const lab = await enterLab({ kernel: "qemu", tools: ["kube-proxy"] });

t.test("swapping with kube-proxy on nft", (t) =>
  swapWithKubeProxy(t, lab, { networks: [IPV4], pauseMs: EMULATED_PAUSE_MS }, ["strict"]),
);
