/** Usage: dying-node KERNEL SCRIPT [KERNEL-ARGUMENT...]. Runs the script on a lab's node, then waits for ever. */
import { enterLab } from "../../../hack/lab/lab.js";

const [kernel, script = "", ...kernelArguments] = process.argv.slice(2);
const lab = await enterLab({
  kernel: kernel === "qemu" ? "qemu" : "uml",
  kernelArguments,
  controlPlane: false,
  limitSeconds: 300,
});
setInterval(() => undefined, 1000);
await lab.node.run(script);
