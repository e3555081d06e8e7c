/** What a process on the lab's node has used, from its /proc. */
import { setTimeout as sleep } from "node:timers/promises";
import type { LabNode } from "../lab/node.js";
import { megabytesIn, metricIn } from "./figures.js";

const TICKS_PER_SECOND = 100;

/** In seconds, and including the programs that it ran. */
export async function cpuOf(node: LabNode, pid: number): Promise<{ user: number; kernel: number; total: number }> {
  const fields = (await node.readFile(`/proc/${pid}/stat`)).replace(/^.*\) /, "").split(" ");
  const seconds = (at: number): number => (Number(fields[at]) + Number(fields[at + 2])) / TICKS_PER_SECOND;
  return { user: seconds(11), kernel: seconds(12), total: seconds(11) + seconds(12) };
}

/** Returns its CPU time once that has all but stopped growing. */
export async function cpuOnceIdle(node: LabNode, pid: number): Promise<number> {
  let total = (await cpuOf(node, pid)).total;
  for (let before = -1; total - before > 0.1;) {
    await sleep(2000);
    [before, total] = [total, (await cpuOf(node, pid)).total];
  }
  return total;
}

export async function memoryMbOf(node: LabNode, pid: number, field: "VmHWM" | "VmRSS"): Promise<number> {
  return megabytesIn(await node.readFile(`/proc/${pid}/status`), field);
}

export async function metricOf(node: LabNode, name: string): Promise<number> {
  const { body } = await node.httpGet({ from: "node", address: "127.0.0.1", port: 10249 }, "/metrics");
  return metricIn(body, name);
}
