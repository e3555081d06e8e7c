import type { Flow } from "../../src/kernel/conntrack/interface.js";
import { familyOf } from "../../src/model/address.js";
import { PROTOCOL_NUMBERS, type RealId } from "../../src/model/ipvs.js";
import { FAMILY_NUMBERS } from "../../src/netlink/wire.js";
import type { MessageWriter } from "../../src/netlink/writer.js";

/** A flow as the kernel lists it: the tuple that a delete names, and the one for replies. */
export function putFlow(writer: MessageWriter, flow: Flow): void {
  const family = familyOf(flow.source.address);
  const putTuple = (type: number, source: RealId, destination: RealId): void => {
    const [tuple, addresses] = [writer.openNest(type), writer.openNest(1)];
    writer.address(family === "IPv4" ? 1 : 3, source.address);
    writer.address(family === "IPv4" ? 2 : 4, destination.address);
    writer.closeNest(addresses);
    const transport = writer.openNest(2);
    writer.u8(1, PROTOCOL_NUMBERS[flow.protocol]);
    writer.bigEndian16(2, source.port);
    writer.bigEndian16(3, destination.port);
    writer.closeNest(transport);
    writer.closeNest(tuple);
  };
  writer.headerBytes(FAMILY_NUMBERS[family]);
  putTuple(1, flow.source, flow.destination);
  putTuple(2, flow.replySource, flow.source);
  writer.bigEndian32(3, flow.answered ? 0x2 : 0);
  writer.bigEndian32(12, flow.id);
}

export const dns = { address: "10.96.0.10", port: 53 };
export const pod = { address: "10.244.1.5", port: 5353 };
export const flow: Flow = {
  protocol: "UDP",
  source: { ...pod, port: 9 },
  destination: dns,
  replySource: pod,
  answered: true,
  zone: 0,
  id: 1,
};
