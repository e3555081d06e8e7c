import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { ECHO_PORT, NETWORKS } from "../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../hack/lab/wait.js";
import { COMMON_CASES } from "./cases/all.js";
import { NEEDED_ADDRESS_CASES } from "./cases/foreign-addresses.js";
import { hasNoChanges } from "./support/commands.js";
import { play } from "./support/stage.js";

const lab = await enterLab();
const flags = `--semantics compatible --never-bind ${NETWORKS.map((net) => `${net.outside2}/${net.hostBits}`).join()}`;
const proxy = await lab.startProxy(flags);

await play(t, lab, proxy, "compatible", {
  ...COMMON_CASES,
  ...NEEDED_ADDRESS_CASES,
  async "an address under --never-bind loses only the Service's port"(t, { node, net, made, reaches, warnsOf }) {
    await node.serveEcho({ place: "outside", protocol: "TCP", address: net.outside2, port: ECHO_PORT });
    const service = await made([net.local1], { spec: { externalIPs: [net.outside2] } });
    await reaches(t, service.at(net.outside2, "client"), [net.local1]);
    await reaches(t, { from: "node", address: net.outside2, port: ECHO_PORT }, [net.outside2]);
    await warnsOf(t, service.key, net.outside2);
  },
});

t.test("all that was written reads back as written", (t) => hasNoChanges(t, lab, flags, PATIENCE_MS));
