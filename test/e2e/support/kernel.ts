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

  async function boundAddresses(): Promise<string[]> {
    const listing = await node.sh("ip -o address show dev kube-ipvs0");
    return [...listing.matchAll(/inet6? ([^/]+)/g)].map(([, address]) => address ?? "");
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
      ip route show table all | grep -vE 'table local|^fe80' | cut -d' ' -f1-6`);
    return [...lines(listings), ...(await rules())].sort();
  }

  const sysctl = async (name: string): Promise<string> => (await node.readFile(`/proc/sys/${name}`)).trim();

  return { virtualServer, hasWeights, boundAddresses, rules, everything, sysctl };
}
