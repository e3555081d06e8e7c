import { NativeSocket } from "../../native/socket.js";
import { refusal } from "./errors.js";

/** Carries datagrams to the kernel and back. A negative result is an errno. */
export interface Transport {
  /** The kernel does the work inside this call. */
  send(bytes: Uint8Array, length: number): number;
  /** Never waits. Returns the datagram's whole size, even if the buffer could not hold it. */
  receive(buffer: Uint8Array): number;
  sendInBackground(bytes: Uint8Array, length: number): Promise<number>;
  receiveInBackground(buffer: Uint8Array): Promise<number>;
  close(): void;
}

const SOL_NETLINK = 270;
const Option = { shortAcknowledgements: 10, explainErrors: 11, filterDumps: 12 } as const;

export function openSocket(bus: number): NativeSocket {
  const socket = NativeSocket.open(bus);
  if (typeof socket === "number") throw refusal(-socket, "cannot open a netlink socket");
  // An old kernel refuses some of these. Nothing depends on them but speed and the wording of errors.
  for (const option of Object.values(Option)) socket.setOption(SOL_NETLINK, option, 1);
  return socket;
}
