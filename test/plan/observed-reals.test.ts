import { deepStrictEqual } from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import t from "tap";
import { ObservedReals, type ObservedReal } from "../../src/plan/observed-reals.js";
import { podIp } from "../support/objects.js";

const COUNTS = { activeConnections: 1, inactiveConnections: 2 };
const real = fc
  .record({ pod: fc.nat(12), weight: fc.nat(2), forwarding: fc.constantFrom("nat", "tunnel") })
  .map(({ pod, ...rest }) => ({ key: `${podIp(pod)}:80`, address: podIp(pod), port: 80, ...COUNTS, ...rest }));
const inOrder = <Real extends ObservedReal>(reals: Iterable<Real>): Real[] =>
  [...reals].sort((a, b) => (a.key < b.key ? -1 : 1));
const selection = fc.uniqueArray(real, { selector: ({ key }) => key }).map(inOrder);
const steps = fc.array(fc.record({ action: fc.constantFrom("set", "delete", "compare", "share"), real, selection }));

t.test(
  "after any listing and writes, it holds what a map would, and differs from a front end as that does",
  async (t) => {
    const property = fc.property(fc.array(real), steps, (listed, history) => {
      const [reals, model] = [ObservedReals.of(listed), new Map(listed.map((each) => [each.key, each]))];
      const write = (key: string, value?: (typeof listed)[number]): void => {
        reals.set(key, value);
        if (value) model.set(key, value);
        else model.delete(key);
      };
      for (const { action, real, selection } of history) {
        if (action === "compare") {
          deepStrictEqual(reals.compare(selection), {
            unmet: selection.filter((each) => !isDeepStrictEqual(each, model.get(each.key))),
            surplus: inOrder(model.values()).filter(({ key }) => !selection.some((each) => each.key === key)),
          });
        } else if (action === "share") {
          for (const each of selection) write(each.key, each);
          reals.share(Object.freeze(selection));
        } else write(real.key, action === "set" ? real : undefined);
        deepStrictEqual([reals.size, reals.get(real.key)], [model.size, model.get(real.key)]);
      }
      deepStrictEqual(reals.all, inOrder(model.values()));
    });
    t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 500 }));
  },
);
