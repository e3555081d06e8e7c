/** A client, a node and a pod, as network namespaces in the lab. Each proxy gets its own, so that runs can alternate. */
import { join } from "node:path";
import { IPVS_PROXY, type Lab } from "../../lab/lab.js";
import type { NodeProcess } from "../../lab/process.js";
import { median } from "../figures.js";
import { NODE_FLAGS } from "../subject.js";
import { cpuOnceIdle } from "../usage.js";

export const PROXIES = ["none", "ipvs-proxy", "ipvs", "iptables", "nftables"] as const;
export type Proxy = (typeof PROXIES)[number];

const [NODE, CLIENT, POD, CLUSTER_IP, BALANCER] = [
  "192.0.2.10",
  "192.0.2.50",
  "10.250.0.2",
  "10.110.0.1",
  "198.18.0.1",
];
const GATEWAY = "10.250.0.1";
const PATIENTLY = { limitMs: 3_000_000, pauseMs: 3000 };
/** The client sends to the cluster IP from these, as a pod. */
const CLIENT_PODS = { range: "10.252.0.0/14", first: "10.252.0.1" };
export const PATHS = { "cluster IP": CLUSTER_IP, "node port": `${NODE}:30080`, balancer: BALANCER };
export type Path = keyof typeof PATHS;

/** The lab's node relays it to the API server. */
export const API_SOCKET = "/run/api.sock";
export const NGINX_CONFIG = `daemon off; master_process off; user root; pid /run/nginx.pid; error_log stderr;
  events {} http { access_log off; sendfile on;
  ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path /run/nginx;`).join(" ")}
  server { listen 80; location = /small { return 204; } location = /large { root /run; }
    location = /client { return 200 $remote_addr; } } }`;

const ports = [
  { name: "http", protocol: "TCP", port: 80 },
  { name: "flows", protocol: "UDP", port: 9 },
];
const metadata = { name: "measured", namespace: "bench", labels: { "kubernetes.io/service-name": "measured" } };
export const MEASURED = {
  services: {
    metadata,
    spec: {
      type: "LoadBalancer",
      clusterIP: CLUSTER_IP,
      clusterIPs: [CLUSTER_IP],
      ipFamilies: ["IPv4"],
      ports: ports.map((port) => ({ ...port, nodePort: 30_000 + port.port })),
    },
    status: { loadBalancer: { ingress: [{ ip: BALANCER }] } },
  },
  endpointslices: { metadata, addressType: "IPv4", ports, endpoints: [{ addresses: [POD], nodeName: "node-b" }] },
};

export class Rig {
  private server: NodeProcess | undefined;

  constructor(
    private readonly lab: Lab,
    readonly proxy: Proxy,
  ) {}

  /** The proxy is stopped again once it has programmed the node, so that only the kernel is measured. */
  async start(): Promise<void> {
    const { lab, proxy } = this;
    await lab.node
      .sh(`for place in client node pod; do ip netns add ${proxy}-$place; ip -n ${proxy}-$place link set lo up; done
      for place in client pod; do
        ip -n ${proxy}-node link add $place up type veth peer name eth0 netns ${proxy}-$place
        ip -n ${proxy}-$place link set eth0 up
      done
      ${this.at("node")} sh -ec 'ip address add ${NODE}/24 dev client; ip address add ${GATEWAY}/24 dev pod
        ip route add ${CLIENT_PODS.range} via ${CLIENT}
        sysctl -q net.ipv4.ip_forward=1 net.netfilter.nf_conntrack_udp_timeout=300'
      ${this.at("pod")} sh -ec 'ip address add ${POD}/24 dev eth0; ip route add default via ${GATEWAY}
        ip rule add ipproto icmp blackhole'
      ${this.at("client")} sh -ec 'ip address add ${CLIENT}/24 dev eth0; ip address add ${CLIENT_PODS.first}/14 dev lo
        ip route add default via ${NODE}; ip route add ${CLUSTER_IP} via ${NODE} src ${CLIENT_PODS.first}'`);
    this.server = await lab.start(`${this.at("pod")} nginx -e stderr -c /run/nginx.conf`);
    if (proxy === "none") return this.answersUnder(this.server);

    const relay = await lab.start(`${this.at("node")} socat TCP-LISTEN:8080,fork,reuseaddr UNIX:${API_SOCKET}`);
    const program = proxy === "ipvs-proxy" ? IPVS_PROXY : `kube-proxy --proxy-mode ${proxy}`;
    const flags = `--master http://127.0.0.1:8080 --kube-api-content-type application/json --conntrack-max-per-core 0
      --ipvs-sync-period 1h --iptables-sync-period 1h ${NODE_FLAGS.join(" ")}`;
    const running = await lab.start(`${this.at("node")} ${program} ${flags.replace(/\s+/g, " ")}`);
    await this.answersUnder(running);
    // kube-proxy's IPVS mode answers minutes before it has written its sets and rules, and is quicker without them.
    const curl = `${this.at("client")} curl -sf -m 1 ${this.urlOf("node port", "client")}`;
    const masquerades = async (): Promise<boolean> => (await lab.node.run(curl)).stdout === GATEWAY;
    await running.runsUntil("it masquerades", masquerades, PATIENTLY);
    await cpuOnceIdle(lab.node, running.pid, 0.4);
    await running.stop();
    await relay.stop();
  }

  async stop(): Promise<void> {
    await this.server?.stop();
    await this.lab.node.sh(`for place in client node pod; do ip netns delete ${this.proxy}-$place; done`);
  }

  /** Sends a datagram on each of `count` flows, which opens those that are not open. */
  async datagramsPerSecond(count: number): Promise<number> {
    const flows = `${join(this.lab.dir, "flows")} ${CLIENT_PODS.first} ${count} ${this.hostOf("cluster IP")} 9`;
    return Number(await this.lab.node.sh(`${this.at("client")} ${flows}`));
  }

  async trackedFlows(): Promise<number> {
    return Number(await this.lab.node.sh(`${this.at("node")} sysctl -n net.netfilter.nf_conntrack_count`));
  }

  async connectionsPerSecond(path: Path): Promise<number> {
    return Number(/^Requests\/sec: +(\S+)/m.exec(await this.wrk("-c 8 -H 'Connection: close'", path, "small"))?.[1]);
  }

  async megabytesPerSecond(path: Path): Promise<number> {
    const [, amount, unit = ""] = /^Transfer\/sec: +([\d.]+)(\w)/m.exec(await this.wrk("-c 1", path, "large")) ?? [];
    return Number(amount) * 1024 ** ("KMG".indexOf(unit) - 1);
  }

  /** From the SYN to the SYN-ACK. */
  async firstPacketMicroseconds(path: Path): Promise<number> {
    const timing = `-H 'Connection: close' -w '%{time_namelookup} %{time_connect}\\n'`;
    const lines = await this.lab.node.sh(
      `${this.at("client")} curl -sSf ${timing} '${this.urlOf(path, "small")}?[1-100]'`,
    );
    return median(Array.from(lines.matchAll(/(\S+) (\S+)/g), ([, from, to]) => (Number(to) - Number(from)) * 1e6));
  }

  private async wrk(options: string, path: Path, file: string): Promise<string> {
    const output = await this.lab.node.sh(`${this.at("client")} wrk -t 1 -d 1s ${options} ${this.urlOf(path, file)}`);
    if (/Socket errors|Non-2xx/.test(output)) throw new Error(`requests failed under ${this.proxy}:\n${output}`);
    return output;
  }

  private async answersUnder(program: NodeProcess): Promise<void> {
    for (const path of Object.keys(PATHS) as Path[]) {
      const curl = `${this.at("client")} curl -sf -m 1 ${this.urlOf(path, "small")}`;
      const answers = async (): Promise<boolean> => (await this.lab.node.run(curl)).status === 0;
      await program.runsUntil(`the ${path} answers`, answers, PATIENTLY);
    }
  }

  private hostOf(path: Path): string {
    return this.proxy === "none" ? POD : PATHS[path];
  }

  private urlOf(path: Path, file: string): string {
    return `http://${this.hostOf(path)}/${file}`;
  }

  private at(place: "client" | "node" | "pod"): string {
    return `ip netns exec ${this.proxy}-${place}`;
  }
}
