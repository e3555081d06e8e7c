import fc from "fast-check";
import t from "tap";
import { ClusterStore } from "../../src/cluster/store.js";
import { nodeFacts } from "../../src/desired/node.js";
import { desiredService } from "../../src/desired/service.js";
import { sparePort } from "../../src/desired/spare-ports.js";
import { FAMILIES } from "../../src/model/address.js";
import type { ServicePort } from "../../src/model/objects.js";
import { service, SETTINGS } from "../support/objects.js";

const portsOf = (numbers: readonly number[]): ServicePort[] =>
  numbers.map((port) => ({ name: `p${port}`, protocol: "TCP", port, nodePort: 0 }));
const range = (first: number, length: number): number[] => Array.from({ length }, (_, n) => first + n);

function sparesOf(numbers: readonly number[]): Record<number, (number | undefined)[]> {
  const ports = portsOf(numbers);
  return Object.fromEntries(
    ports.map((each) => [each.port, [sparePort(ports, each, "Local"), sparePort(ports, each, "Cluster")]]),
  );
}

function areAllDistinct(numbers: readonly number[]): boolean {
  const all = [...numbers, ...Object.values(sparesOf(numbers)).flat()];
  return new Set(all).size === 3 * numbers.length && all.every((port = 0) => port >= 1 && port <= 65535);
}

/** Around the multiples of 16,384, where one port's spare is another's, or is 0. */
const colliding = fc
  .tuple(fc.nat(3), fc.integer({ min: -3, max: 3 }))
  .map(([quarter, step]) => (quarter * 16384 + step) & 0xffff || 1);

t.test("a spare port is valid, and is neither one of the Service's nor another spare", async (t) => {
  t.doesNotThrow(() => fc.assert(fc.property(fc.uniqueArray(colliding), areAllDistinct), { seed: 1, numRuns: 1000 }));
  t.ok(areAllDistinct(range(30_000, 21_000)), "with nearly a third of all ports");
});

t.test("it does not move when the ports are listed in another order, or a usual port comes or goes", async (t) => {
  t.strictSame(sparesOf([80, 32848, 16464]), sparesOf([16464, 32848, 80]));
  t.strictSame(sparesOf([443]), { 443: [33211, 49595] });
  t.strictSame(sparesOf([80, 443, 444, 8443])[443], [33211, 49595]);
});

t.test("a Service with too many ports to leave spare ones is told that its address is not served", async (t) => {
  const ports = portsOf(range(1, 22_000));
  const web = service("web", "10.96.0.20", { ports, externalIps: ["203.0.113.10"], externalPolicy: "Local" });
  const settings = { ...SETTINGS, serviceBudget: 3_000_000 };
  const node = nodeFacts(new ClusterStore("node-a"), { families: FAMILIES, addresses: [], gateways: [] }, settings);
  const { frontEnds, warnings } = desiredService(web, [], node);
  t.strictSame(
    warnings.map(({ reason }) => reason),
    ["NoSparePort"],
  );
  t.strictSame(
    frontEnds.flatMap(({ rules }) => rules),
    [],
  );
});
