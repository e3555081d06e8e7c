import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";
import { IPV4 } from "../../hack/lab/topology.js";
import { PATIENCE_MS } from "../../hack/lab/wait.js";
import { STRICT_CASES } from "./cases/all.js";
import { GREEDY_CASES, OVERSIZED_CASES } from "./cases/oversized.js";
import { hasNoChanges } from "./support/commands.js";
import { kernelChecks } from "./support/kernel.js";
import { eventuallySame } from "./support/packets.js";
import { play, stageFor } from "./support/stage.js";

const lab = await enterLab();
const proxy = await lab.startProxy();

await play(t, lab, proxy, "strict", { ...STRICT_CASES, ...GREEDY_CASES });
for (const [name, body] of Object.entries(OVERSIZED_CASES))
  await t.test(name, (t) => body(t, stageFor(lab, proxy, IPV4)));

t.test("only cluster IPs are bound", async (t) => {
  const { items } = await lab.api.request<{ items: { spec: { clusterIPs: string[] } }[] }>("GET", "/api/v1/services");
  const clusterIps = items.flatMap((service) => service.spec.clusterIPs);
  const bound = async (): Promise<string[]> => (await kernelChecks(lab).boundAddresses()).sort();
  // The last case has only just deleted a Service.
  await eventuallySame(t, bound, clusterIps.sort(), "they are those of the Services that exist");
});

t.test("all that was written reads back as written", (t) => hasNoChanges(t, lab, "", PATIENCE_MS));
