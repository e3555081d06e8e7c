import { get } from "node:http";
import { formatHostPort, isUnspecified } from "../../model/address.js";
import type { Proc } from "../proc.js";
import type { Processes } from "./processes.js";
import { boundSockets, type BoundSocket } from "./sockets.js";

const PATIENCE_MS = 3000;
const LONGEST_BODY = 4096;

/** Finds a kube-proxy by its health or metrics port, which shows it even when its process is out of sight. */
export class KubeProxyPorts {
  /** By socket, so each listener is asked only once. */
  private verdicts = new Map<string, boolean>();

  constructor(
    private readonly proc: Proc,
    private readonly processes: Processes,
  ) {}

  /** Where one listens, as `address:port`. */
  async find(ports: readonly number[]): Promise<string | undefined> {
    if (ports.length === 0) return undefined;
    const sockets = (await boundSockets(this.proc, "tcp")).filter(({ port }) => ports.includes(port));
    const verdicts = new Map<string, boolean>();
    await Promise.all(
      sockets.map(async (socket) => {
        // An ordinary user's listener must not be able to halt us.
        const verdict =
          this.verdicts.get(socket.inode) ??
          (this.processes.isPrivileged(socket.uid) === true && (await isKubeProxy(socket).catch(() => undefined)));
        if (verdict !== undefined) verdicts.set(socket.inode, verdict);
      }),
    );
    this.verdicts = verdicts;
    const found = sockets.find(({ inode }) => verdicts.get(inode));
    return found && formatHostPort(found.address, found.port);
  }
}

/** Rejects if the listener does not answer, which settles nothing. */
async function isKubeProxy({ address, port }: BoundSocket): Promise<boolean> {
  const host = isUnspecified(address) ? "127.0.0.1" : address;
  const ask = (path: string): Promise<Answer> => fetchText(host, port, path);
  const [ready, mode, health] = await Promise.all([ask("/readyz"), ask("/proxyMode"), ask("/healthz")]);
  // Our own daemon on the fakes answers like kube-proxy, but for /readyz.
  return (
    ready.status === 404 && (/^(iptables|ipvs|nftables)$/.test(mode.body) || health.body.includes('"lastUpdated"'))
  );
}

interface Answer {
  readonly status: number | undefined;
  readonly body: string;
}

function fetchText(host: string, port: number, path: string): Promise<Answer> {
  return new Promise((resolve, reject) => {
    get({ host, port, path, agent: false, signal: AbortSignal.timeout(PATIENCE_MS) }, (response) => {
      let body = "";
      response.setEncoding("latin1").on("error", reject);
      response.on("data", (chunk: string) => {
        body += chunk;
        if (body.length > LONGEST_BODY) response.destroy();
      });
      response.on("close", () => resolve({ status: response.statusCode, body }));
    }).on("error", reject);
  });
}
