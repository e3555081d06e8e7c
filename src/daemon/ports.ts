import { kubeProxyPorts, USUAL_PORTS, type Config, type ListenAddress } from "../config/config.js";
import { formatHostPort } from "../model/address.js";
import type { ClusterView } from "../model/objects.js";
import { InputError } from "../support/errors.js";
import type { Log } from "../support/log.js";
import { healthReply, readyReply } from "./health.js";
import { Connections } from "./http/connections.js";
import { descriptorShares } from "./http/descriptors.js";
import { Listener } from "./http/listener.js";
import { plainText, type Reply } from "./http/messages.js";
import type { Counter } from "./metrics/exposition.js";
import type { Metrics } from "./metrics/metrics.js";
import { RationedText } from "./metrics/rationed.js";
import type { DaemonState } from "./state.js";
import { flagz, statusz } from "./z-pages.js";

export interface PortsOptions {
  readonly config: Config;
  readonly state: DaemonState;
  readonly metrics: Metrics;
  readonly cluster: ClusterView;
  readonly log: Log;
  /** For a busy port under `bindAddressHardFail`. */
  readonly onFatal: (error: Error) => void;
}

type Routes = Readonly<Record<string, (accept: string) => Reply | Promise<Reply>>>;

/** kube-proxy tries a busy port every five seconds. */
const OFFER_MS = 7000;

/** The health server and the metrics server. */
export class Ports {
  private readonly health: Listener | undefined;
  private readonly metrics: Listener | undefined;
  private readonly scrapeParts: RationedText[];

  constructor(private readonly options: PortsOptions) {
    const { config, state, metrics, cluster } = options;
    const counted = (counter: Counter, reply: Reply): Reply => {
      counter.add(String(reply.status));
      return reply;
    };
    this.scrapeParts = [new RationedText(state.clock, () => metrics.render())];
    if (config.serviceMetrics) this.scrapeParts.push(new RationedText(state.clock, () => this.readTraffic()));
    const { healthConnections, metricsConnections } = descriptorShares();
    this.health = this.listener("health", config.healthzListen, healthConnections, {
      "/healthz": () => counted(metrics.healthz, healthReply(state, cluster.node?.leaving !== true)),
      "/livez": () => counted(metrics.livez, healthReply(state)),
      "/readyz": () => readyReply(state),
    });
    const { ComponentStatusz = true, ComponentFlagz = true } = config.proxy.featureGates;
    const routes: Routes = {
      "/healthz": () => plainText(200, "ok"),
      "/readyz": () => readyReply(state),
      "/proxyMode": () => plainText(200, "ipvs"),
      "/metrics": () => this.scrape(),
      "/configz": () => this.configz(),
      ...(ComponentStatusz && { "/statusz": (accept) => statusz(Object.keys(routes), accept) }),
      ...(ComponentFlagz && { "/flagz": (accept) => flagz(config, accept) }),
    };
    this.metrics = this.listener("metrics", config.metricsListen, metricsConnections, routes);
  }

  /** The ports that a kube-proxy may be holding. */
  notOurs(): number[] {
    return kubeProxyPorts(this.options.config).filter(
      (port) => port !== this.health?.port && port !== this.metrics?.port,
    );
  }

  open(): void {
    this.health?.open();
    this.metrics?.open();
  }

  /** Closes the listeners on kube-proxy's default ports, and goes on answering on any others. */
  releaseUsualPorts(): void {
    const { healthzListen, metricsListen } = this.options.config;
    for (const [listener, at] of [
      [this.health, healthzListen],
      [this.metrics, metricsListen],
    ] as const) {
      if (at && USUAL_PORTS.includes(at.port)) listener?.close();
      else listener?.open();
    }
  }

  /** A kube-proxy that started after us, in a PID namespace that we cannot see, shows itself by taking the port. */
  offerMetricsPort(): void {
    this.metrics?.reopenAfter(OFFER_MS);
  }

  close(): void {
    this.health?.close();
    this.metrics?.close();
  }

  private listener(
    server: string,
    at: ListenAddress | undefined,
    mostConnections: number,
    routes: Routes,
  ): Listener | undefined {
    if (at === undefined) return undefined;
    const { config, state, log, onFatal } = this.options;
    return new Listener({
      at,
      connections: new Connections(state.clock, mostConnections),
      answer: ({ path, accept }) => {
        const route = Object.hasOwn(routes, path) ? routes[path] : undefined;
        return route?.(accept) ?? plainText(404, "404 page not found\n");
      },
      onListening: (port) => log.info({ server, address: formatHostPort(at.address, port) }, "Listening"),
      onFailure: (error, repeated) => {
        if (state.waitingForOtherProxy) return;
        if (config.bindAddressHardFail) onFatal(new InputError(`cannot start the ${server} server: ${error.message}`));
        else if (!repeated) log.warn({ server, error }, "Cannot listen; retrying");
      },
    });
  }

  private async scrape(): Promise<Reply> {
    const body = await Promise.all(this.scrapeParts.map((part) => part.get()));
    return { status: 200, type: "text/plain; version=0.0.4; charset=utf-8", body };
  }

  private async readTraffic(): Promise<string> {
    const { trafficMetrics } = await import("./metrics/traffic.js");
    return trafficMetrics(this.options.state).catch((error: unknown) => {
      this.options.log.warn({ error }, "Cannot read the traffic counters; leaving them out of this scrape");
      return "";
    });
  }

  /** Settings hold paths to credentials, never the credentials. `--master`, which could, is in neither document. */
  private async configz(): Promise<Reply> {
    const { toDocument, toOwnDocument } = await import("../config/file.js");
    const { config } = this.options;
    const body = JSON.stringify({ "kubeproxy.config.k8s.io": toDocument(config), "ipvs-proxy": toOwnDocument(config) });
    return { status: 200, type: "application/json", body };
  }
}
