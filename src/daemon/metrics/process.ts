import { readdirSync } from "node:fs";
import { openFileLimit } from "../http/descriptors.js";
import { Proc } from "../proc.js";
import { metric } from "./exposition.js";

/** The standard `process_*` metrics. Those that come from /proc are left out where there is none. */
export function processMetrics(proc = new Proc()): string {
  const { user, system } = process.cpuUsage();
  const virtualKb = /^VmSize:\s+(\d+)/m.exec(proc.read("self/status") ?? "")?.[1];
  const fileLimit = openFileLimit(proc);
  const gauges: [string, string, number | undefined][] = [
    ["process_start_time_seconds", "When the process started, in Unix time.", performance.timeOrigin / 1000],
    ["process_resident_memory_bytes", "Memory held in RAM.", process.memoryUsage.rss()],
    ["nodejs_heap_size_used_bytes", "JavaScript heap in use, garbage included.", process.memoryUsage().heapUsed],
    ["process_virtual_memory_bytes", "Address space in use.", virtualKb ? Number(virtualKb) * 1024 : undefined],
    [
      "process_open_fds",
      "File descriptors now open.",
      fileLimit ? readdirSync(`${proc.root}/self/fd`).length : undefined,
    ],
    ["process_max_fds", "The limit on open file descriptors.", fileLimit],
  ];
  return (
    metric("process_cpu_seconds_total", "counter", "CPU time used, user and system.", (user + system) / 1e6) +
    gauges.map(([name, help, value]) => metric(name, "gauge", help, value ?? [])).join("")
  );
}
