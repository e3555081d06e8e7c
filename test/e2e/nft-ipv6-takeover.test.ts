/** What `nft-takeover` leaves out to save minutes: compatible semantics, and IPv6. */
import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV6 } from "../../hack/lab/topology.js";
import { EMULATED_PAUSE_MS } from "./cases/swaps.js";
import { swapWithKubeProxy } from "./cases/takeover.js";

const lab = await enterLab({ kernel: "qemu", tools: ["kube-proxy"] });

t.test("swapping with kube-proxy on nft, in either semantics", (t) =>
  swapWithKubeProxy(t, lab, { networks: [IPV6], pauseMs: EMULATED_PAUSE_MS }, ["compatible", "strict"]),
);
