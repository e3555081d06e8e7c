/** What the node's kernel holds, as the standard tools tell it: a witness that shares no code with the proxy. */
import type { Test } from "tap";
import type { Target } from "../../../hack/lab/agent/clients.js";
import type { Lab } from "../../../hack/lab/lab.js";
import { hostPort } from "../../../hack/lab/topology.js";
import { describe, eventuallySame } from "./packets.js";

export interface VirtualServer {
  /** The scheduler, its flags and persistence. */
  readonly settings: string;
  /** By the real server's address. */
  readonly weights: Record<string, number>;
}

const PROTOCOL_FLAGS = { TCP: "-t", UDP: "-u", SCTP: "--sctp-service" };

export const ipvsadmName = ({ protocol = "TCP", address, port }: Target): string =>
  `${PROTOCOL_FLAGS[protocol]} '${hostPort(address, port)}'`;

export const lines = (text: string): string[] => text.split("\n").filter(Boolean);

export function kernelChecks({ node }: Lab) {
  async function virtualServer(target: Target): Promise<VirtualServer | undefined> {
    const { status, stdout } = await node.run(`ipvsadm -Ln ${ipvsadmName(target)}`);
    const settings = /^(?:TCP|UDP|SCTP) +\S+ (.*)/m.exec(stdout)?.[1];
    if (status !== 0 || settings === undefined) return undefined;
    const reals = [...stdout.matchAll(/-> \[?([\da-f.:]+?)\]?:\d+ +\w+ +(\d+)/g)];
    return { settings, weights: Object.fromEntries(reals.map(([, address, weight]) => [address, Number(weight)])) };
  }

  /** In time, the virtual server has just these real servers; or is gone, for `undefined`. */
  function hasWeights(t: Test, target: Target, weights: Record<string, number> | undefined): Promise<void> {
    const message = `${describe(target)} has ${weights ? JSON.stringify(weights) : "no virtual server"}`;
    return eventuallySame(t, async () => (await virtualServer(target))?.weights, weights, message);
  }

  /** How many connections the virtual server has taken. The kernel adds them up every two seconds. */
  async function connectionsCounted(target: Target): Promise<number> {
    const listing = await node.sh(`ipvsadm -Ln --stats --exact ${ipvsadmName(target)}`);
    return Number(/^(?:TCP|UDP|SCTP) +\S+ +(\d+)/m.exec(listing)?.[1]);
  }

  /** The seconds that each of IPVS's connections to the target has left; from its `senderPort`, if it has one. */
  async function connectionsTo({ address, port, senderPort }: Target): Promise<number[]> {
    const rows = lines(await node.sh("ipvsadm -Lnc")).map((line) => line.split(/ +/));
    return rows
      .filter(
        ([, , , source = "", virtual]) => virtual === hostPort(address, port) && source.endsWith(`${senderPort ?? ""}`),
      )
      .map(([, expiry = ""]) => expiry.split(":").reduce((total, part) => 60 * total + Number(part), 0));
  }

  async function boundAddresses(): Promise<string[]> {
    const listing = await node.sh("ip -o address show dev kube-ipvs0");
    return [...listing.matchAll(/inet6? ([^/]+)/g)].map(([, address]) => address ?? "");
  }

  /** Whether the node takes the address for its own, be it bound or not. */
  const isLocal = async (address: string): Promise<boolean> =>
    (await node.run(`ip route get ${address}`)).stdout.startsWith("local ");

  /** In time, the node leaves the address to whichever host has it. */
  const leavesAlone = (t: Test, address: string): Promise<void> =>
    eventuallySame(t, () => isLocal(address), false, `${address} is not local`);

  /** The ports of the virtual servers at an address. */
  async function virtualPorts(address: string): Promise<number[]> {
    const prefix = hostPort(address, 0).slice(0, -1);
    const names = lines(await node.sh("ipvsadm -Sn")).flatMap((line) => /^-A \S+ (\S+)/.exec(line)?.[1] ?? []);
    return names.filter((name) => name.startsWith(prefix)).map((name) => Number(name.slice(prefix.length)));
  }

  /** The rules and chains of both families, in order, without counters or the tables that hold nothing. */
  async function rules(): Promise<string[]> {
    const saved = await node.sh("iptables-save; ip6tables-save | sed 's/^/IPv6 /'");
    return lines(saved).filter((line) => /^(IPv6 )?(-A|:\S+ -)/.test(line));
  }

  /** All that a proxy may write, as sorted lines. */
  async function everything(): Promise<string[]> {
    const listings = await node.sh(`
      ipvsadm -Sn
      ipset save | sed -E 's/ (hashsize|bucketsize|initval) [^ ]+//g'
      ip -o link | cut -d' ' -f1,2
      ip -o address | awk '{print $2, $4}'
      ip -4 rule; ip -6 rule
      ip route show table all | awk '/metric 18790/ || !/table local|^fe80/' | cut -d' ' -f1-6`);
    return [...lines(listings), ...(await rules())].sort();
  }

  const sysctl = async (name: string): Promise<string> => (await node.readFile(`/proc/sys/${name}`)).trim();

  return {
    virtualServer,
    hasWeights,
    connectionsCounted,
    connectionsTo,
    boundAddresses,
    isLocal,
    leavesAlone,
    virtualPorts,
    rules,
    everything,
    sysctl,
  };
}
