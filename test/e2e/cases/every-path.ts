/** Services that between them take packets along every path to an external address. */
import type { Test } from "tap";
import type { Service } from "../../../hack/lab/service.js";
import { EXTERNAL_LOCAL, INTERNAL_LOCAL, type Stage } from "../support/stage.js";

type Check = (t: Test) => Promise<void>;

/** Makes the Services, and returns a check that all of them carry what they should, and nothing more. */
export async function everyPath(stage: Stage): Promise<Check> {
  const { lab, net, strict, newAddress, connectedAddress, reaches, getsNoAnswer } = stage;
  const both = [net.local1, net.remote1];
  const checks: Check[] = [];

  // One client at a time, or a round robin could give each of them the same endpoint every time.
  const serves = (service: Service, address: string, isLocal: boolean): unknown =>
    checks.push(async (t) => {
      await reaches(
        t,
        service.at(address, "outside"),
        isLocal ? [net.local1] : both,
        isLocal ? net.outside : undefined,
      );
      for (const from of ["client", "node"] as const) {
        await reaches(t, service.at(address, from), isLocal && !strict ? [net.local1] : both);
      }
    });

  for (const [protocol, spec] of [
    ["TCP", {}],
    ["UDP", {}],
    ["TCP", EXTERNAL_LOCAL],
    ["UDP", { ...EXTERNAL_LOCAL, ...INTERNAL_LOCAL }],
  ] as const) {
    const [ingress, externalIp] = [newAddress(), newAddress()];
    const isLocal = "externalTrafficPolicy" in spec;
    serves(await lab.service(both, { protocol, ingress, spec }), ingress, isLocal);
    serves(await lab.service(both, { protocol, spec: { ...spec, externalIPs: [externalIp] } }), externalIp, isLocal);
  }

  for (const policy of [{}, EXTERNAL_LOCAL]) {
    for (const ingress of [newAddress(), connectedAddress()]) {
      const loadBalancerSourceRanges = [net.outside2, net.local2].map((address) => `${address}/${net.hostBits}`);
      const service = await lab.service([net.local1], { ingress, spec: { ...policy, loadBalancerSourceRanges } });
      checks.push(async (t) => {
        await reaches(t, { ...service.loadBalancer("outside"), sender: net.outside2 }, [net.local1]);
        await reaches(t, service.loadBalancer("pod-2"), [net.local1]);
        const barred = (["outside", "client", "node"] as const).map((from) => service.loadBalancer(from));
        await Promise.all(barred.map((target) => getsNoAnswer(t, target)));
      });
    }
  }

  return async (t) => void (await Promise.all(checks.map((check) => check(t))));
}
