import t from "tap";
import { enterLab } from "../../hack/lab/lab.js";

const lab = await enterLab({ controlPlane: false });

for (const seed of [1, 2, 3, 4]) {
  t.test(`the real kernel answers simulated history ${seed} as the fakes did`, async (t) => {
    const replay = JSON.parse(await lab.node.sh(`unshare --net node dist/test/simulation/replay.js ${seed}`));
    t.ok(replay.writes > 100, "the history is a busy one");
    t.strictSame(replay.disagreements, []);
    t.strictSame(replay.real, replay.fake);
  });
}
