import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { NETWORKS } from "../../hack/lab/topology.js";
import { swapWithKubeProxy } from "./cases/takeover.js";

const lab = await enterLab({ tools: ["kube-proxy"] });

t.test("swapping with kube-proxy on legacy iptables", (t) =>
  swapWithKubeProxy(t, lab, { networks: NETWORKS }, ["compatible", "strict"]),
);
