/** Swapping with the real kube-proxy, both ways and under traffic. The same on both iptables back ends. */
import type { Test } from "tap";
import { KUBE_PROXY, type Lab } from "../../../hack/lab/lab.js";
import type { NodeProcess } from "../../../hack/lab/process.js";
import { IPV4 } from "../../../hack/lab/topology.js";
import { hasNoChanges, succeeds } from "../support/commands.js";
import { kernelChecks, lines } from "../support/kernel.js";
import { distinct, outcomes, packetChecks } from "../support/packets.js";
import { EXTERNAL_LOCAL, newAddressIn, type Semantics } from "../support/stage.js";
import { bystanders, underTraffic } from "../support/traffic.js";
import { acrossSwap, type Extent } from "./swaps.js";

const COMPATIBLE = "--semantics compatible";

/** kube-proxy's error lines, without their times and values. */
const errorsOf = (kubeProxy: NodeProcess): string[] =>
  distinct(lines(kubeProxy.log()).map((line) => /^E\d+ .*?\] ("[^"]*"|.*)/.exec(line)?.[1]));

export async function swapWithKubeProxy(t: Test, lab: Lab, extent: Extent, roundTrips: Semantics[]): Promise<void> {
  const { networks, pauseMs } = extent;
  const { reaches, hold, staysOn } = packetChecks(lab);
  const { everything, rules, hasWeights } = kernelChecks(lab);
  const three = [IPV4.local1, IPV4.local2, IPV4.remote1];
  const sticky = (await lab.service(three, { spec: { sessionAffinity: "ClientIP" } })).clusterIp("client");
  const rolling = await lab.service([IPV4.local1]);
  const guarded = networks.map(async (net) => {
    // kube-proxy has rules only for the kinds of front end that exist, so these are of every kind that is to come.
    await lab.service([net.remote1], { spec: { externalIPs: [newAddressIn(net)] } });
    await lab.service([net.local1], { protocol: "UDP", ingress: newAddressIn(net), spec: EXTERNAL_LOCAL });
    const loadBalancerSourceRanges = [net.outsideRange];
    const spec = { ...EXTERNAL_LOCAL, loadBalancerSourceRanges, externalIPs: [newAddressIn(net)] };
    return (await lab.service([net.local1, net.remote1], { ingress: newAddressIn(net), spec })).loadBalancer("outside");
  });
  const targets = await Promise.all(guarded);

  let running = await lab.launchProxy("", KUBE_PROXY);
  const settleEachFamily = (): Promise<unknown> => Promise.all(networks.map((net) => lab.settle(running, net)));
  await settleEachFamily();
  targets.push(...(await bystanders(t, lab, networks)));
  await reaches(t, rolling.clusterIp("client"), [IPV4.local1]);
  const draining = await hold(t, rolling.clusterIp("client"), IPV4.local1);
  await rolling.setEndpoints(IPV4.local2);
  await hasWeights(t, rolling.clusterIp("client"), { [IPV4.local1]: 0, [IPV4.local2]: 1 });
  await settleEachFamily();
  const pinned = outcomes(await lab.node.probe(sticky));
  const usualErrors = errorsOf(running);
  const device = (): Promise<string> => lab.node.readFile("/sys/class/net/kube-ipvs0/ifindex");
  const [firstDevice, firstRules] = [await device(), await rules()];

  async function swap(t: Test, action: () => Promise<void>): Promise<void> {
    await underTraffic(t, lab, targets, action, pauseMs);
    t.strictSame(outcomes(await lab.node.probe(sticky, 6)), pinned, "affinity survives");
    await staysOn(t, draining, IPV4.local1);
    await hasWeights(t, rolling.clusterIp("client"), { [IPV4.local1]: 0, [IPV4.local2]: 1 });
    t.equal(await device(), firstDevice, "kube-ipvs0 keeps its index");
  }

  async function rollBack(t: Test): Promise<void> {
    running = await lab.launchProxy("", KUBE_PROXY);
    await settleEachFamily();
    t.strictSame(
      errorsOf(running).filter((error) => !usualErrors.includes(error)),
      [],
      "kube-proxy logs no new error",
    );
    t.strictSame(await rules(), firstRules, "the rules are as kube-proxy first wrote them, with no jump doubled");
  }

  if (roundTrips.includes("compatible")) {
    await t.test("a compatible diff finds nothing to change on a node that kube-proxy programmed", (t) =>
      hasNoChanges(t, lab, COMPATIBLE),
    );

    await t.test("taking over with compatible semantics changes nothing and breaks nothing", (t) =>
      swap(t, async () => {
        await running.stop();
        const before = await everything();
        running = await lab.launchProxy(COMPATIBLE);
        await lab.ready(running);
        t.strictSame(await everything(), before, "the kernel holds the same");
        await lab.settle(running);
      }),
    );

    await t.test("rolling back breaks nothing", (t) =>
      swap(t, async () => {
        t.equal(await running.stop(), 0, "the daemon stops cleanly");
        await rollBack(t);
      }),
    );
  }

  if (roundTrips.includes("strict")) {
    await t.test("connections from outside and from pods last through a takeover straight to the default", (t) =>
      acrossSwap(t, lab, "takeover", running, extent, () =>
        swap(t, async () => {
          await running.stop();
          running = await lab.startProxy();
          t.match((await rules()).join(), /-j DNAT/, "the default's rules are there");
        }),
      ),
    );

    await t.test("handback leaves no connection hanging, and nothing that kube-proxy does not know", (t) =>
      acrossSwap(t, lab, "handback", running, extent, () =>
        swap(t, async () => {
          await running.stop();
          await succeeds(t, lab, "handback");
          const ours = (await everything()).filter((line) => /IPVS-PROXY|18790/.test(line));
          t.strictSame(ours, [], "nothing of ours is left");
          await rollBack(t);
        }),
      ),
    );
  }
  await running.stop();
}
