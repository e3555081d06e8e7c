import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { ECHO_PORT, NETWORKS } from "../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../hack/lab/wait.js";
import { COMMON_CASES } from "./cases/all.js";
import { hasNoChanges } from "./support/commands.js";
import { play } from "./support/stage.js";

const lab = await enterLab();
const flags = `--semantics compatible --never-bind ${NETWORKS.map((net) => `${net.nodeB}/${net.hostBits}`).join()}`;
const proxy = await lab.startProxy(flags);

await play(t, lab, proxy, "compatible", {
  ...COMMON_CASES,
  async "an address under --never-bind loses only the Service's port"(t, { net, made, reaches, warnsOf }) {
    const service = await made([net.local1], { spec: { externalIPs: [net.nodeB] } });
    await reaches(t, service.at(net.nodeB, "client"), [net.local1]);
    await reaches(t, { from: "node", address: net.nodeB, port: ECHO_PORT }, [net.nodeB]);
    await warnsOf(t, service.key, net.nodeB);
  },
});

t.test("all that was written reads back as written", (t) => hasNoChanges(t, lab, flags, PATIENCE_MS));
