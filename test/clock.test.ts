import t from "tap";
import { systemClock, untilNext } from "../src/support/clock.js";

const wakesAt = (now: number, periodMs: number): number =>
  now + untilNext({ ...systemClock, now: () => now }, periodMs);

await t.test("polls that start at different times wake together", async (t) => {
  t.strictSame([wakesAt(5001, 1000), wakesAt(5900, 1000), wakesAt(4300, 2000)], [6000, 6000, 6000]);
});

await t.test("a poll whose timer fired early does not run twice", async (t) => {
  t.equal(wakesAt(5999, 1000), 7000);
});
