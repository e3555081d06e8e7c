import type { FakeKernel } from "../../src/kernel/fake.js";
import { preview, type Preview } from "../../src/preview/preview.js";
import { LOCAL_1, service, slice } from "./objects.js";
import { TestNode } from "./test-node.js";

/** A node that serves TCP 10.96.0.20:80, and the node port 192.0.2.11:30080 on eth0, from a pod of its own. */
export async function firewallNode(): Promise<{ seen: Preview; kernel: FakeKernel }> {
  const web = [service("web", "10.96.0.20", { nodePort: 30080 }), slice("web", [LOCAL_1])];
  const { kernel, store, settings } = await TestNode.with(web);
  return { kernel, seen: await preview(kernel, store, settings) };
}
