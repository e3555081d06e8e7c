import { AsyncLocalStorage } from "node:async_hooks";
import type { Test } from "tap";
import { askOwnDaemon } from "../../src/cli/probe.js";
import { Daemon } from "../../src/daemon/daemon.js";
import type { ProbeKind } from "../../src/daemon/probes.js";
import type { FaultHook } from "../../src/kernel/fake-requests.js";
import { FakeKernel } from "../../src/kernel/fake.js";
import { VirtualClock } from "../../src/testing/clock.js";
import { FakeApiServer } from "../support/api-server.js";
import { rawNode, rawService, rawSlice } from "../support/api-server-objects.js";
import { privatePlace } from "./fake-proc.js";
import { ANY_PORTS, configOf, freePort, portIn, recordingLog, request, until } from "./support.js";

interface PodOptions {
  readonly args?: readonly string[];
  /** For this daemon's requests alone. */
  readonly fault?: FaultHook;
}

/** One fake kernel and one API server, for several daemons that each run as if in a pod of their own. */
export async function sharedNode(t: Test) {
  const place = await privatePlace(t);
  const [api, kernel, clock] = [await FakeApiServer.start(), new FakeKernel(), new VirtualClock()];
  const kubeconfig = api.writeKubeconfig(place.proc.root);
  const healthCheckNodePort = await freePort(t);
  const spec = { type: "LoadBalancer", clusterIP: "10.96.0.30", externalTrafficPolicy: "Local", healthCheckNodePort };
  const ingress = rawService("ingress", spec);
  api.put(rawNode(), rawService("web"), rawSlice("web", ["10.244.2.5"]), ingress, {
    ...rawSlice("ingress", []),
    endpoints: [{ addresses: ["10.244.1.7"], nodeName: "node-a" }],
  } as ReturnType<typeof rawSlice>);

  const caller = new AsyncLocalStorage<PodOptions & { name: string }>();
  /** Who has written, with repeats in a row left out. */
  const writers: string[] = [];
  kernel.requests.fault = (each) => caller.getStore()?.fault?.(each);
  kernel.requests.afterWrite = () => {
    const name = caller.getStore()?.name ?? "";
    if (writers.at(-1) !== name) writers.push(name);
  };
  const eventually = <T>(ask: () => T | Promise<T>, stepMs = 25) => until(ask, () => clock.advance(stepMs));
  const stops: (() => Promise<void>)[] = [];
  t.teardown(() => Promise.allSettled(stops.map((stop) => stop())).then(() => api.close()));

  async function start(name: string, options: PodOptions = {}) {
    const flags = ["--kubeconfig", kubeconfig, "--hostname-override=node-a", "--ipvs-min-sync-period=0"];
    const config = await configOf(...ANY_PORTS, ...flags, ...(options.args ?? []));
    const pod = { ...place, container: String(stops.length + 2) };
    const named = <Part extends object>(part: Part): Part =>
      new Proxy(part, {
        get(target, key) {
          const value: unknown = Reflect.get(target, key);
          if (typeof value === "function")
            return (...args: unknown[]): unknown => caller.run({ name, ...options }, () => value.apply(target, args));
          return target === kernel && key !== "families" && value instanceof Object ? named(value) : value;
        },
      });
    const { log, lines } = recordingLog();
    const stopping = new AbortController();
    const running = new Daemon({
      config,
      clock,
      log,
      signal: stopping.signal,
      kernel: named(kernel),
      place: pod,
    }).run();
    running.catch(() => undefined);
    const stop = (): Promise<void> => {
      stopping.abort();
      return running;
    };
    stops.push(stop);
    const logged = (): string => lines.join("");
    const passes = async (kind: ProbeKind): Promise<boolean> => (await askOwnDaemon(kind, pod)).passes;
    return {
      ...{ pod, running, stop, logged, passes },
      comesToPass: (kind: ProbeKind, stepMs?: number) => eventually(() => passes(kind), stepMs),
      logs: (text: string, stepMs?: number) => eventually(() => logged().includes(text), stepMs),
      port: (server: "health" | "metrics") => portIn(logged(), server),
    };
  }

  const backends = (): string => String(kernel.ipvs.reals("TCP 10.96.0.20:80").map(({ address }) => address));
  let moves = 10;
  return {
    ...{ place, api, kernel, clock, writers, start, eventually, backends, ingress, healthCheckNodePort },
    /** Gives `web` a new endpoint, and waits until the kernel has only that. */
    async follows(): Promise<void> {
      const address = `10.244.2.${++moves}`;
      api.put(rawSlice("web", [address]));
      await eventually(() => backends() === address);
    },
    /** Lets virtual time pass slowly enough for requests between the daemons to be answered. */
    async wait(ms: number): Promise<void> {
      const end = clock.now() + ms;
      const hasPassed = (): boolean => {
        api.sendBookmarks();
        return clock.now() >= end;
      };
      await eventually(hasPassed, Math.max(250, ms / 20));
    },
  };
}

/** Asks again and again. The function that it returns ends that, and gives every status that was seen. */
export function keepAsking(t: Test, ...targets: [port: number, path: string][]): () => Promise<number[]> {
  const statuses = new Set<number>();
  let goesOn = true;
  const loops = targets.map(async ([port, path]) => {
    while (goesOn) statuses.add((await request(port, path)).status);
  });
  t.teardown(() => void (goesOn = false));
  return async () => {
    goesOn = false;
    await Promise.all(loops);
    return [...statuses];
  };
}
