// A proxy on loopback that checks a login, and joins every tunnel to one local port.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { createServer as createTlsServer } from "node:tls";
import type { Test } from "tap";
import { certificatePath } from "../support/api-server.js";

const next = async (socket: Socket): Promise<Buffer> => ((await once(socket, "data")) as [Buffer])[0];

/** Each gives the target that the client asked for, or nothing after refusing it. */
async function answerConnect(socket: Socket, login: string): Promise<string | undefined> {
  const head = String(await next(socket));
  const isAdmitted = head.includes(`proxy-authorization: Basic ${btoa(login)}\r\n`);
  socket.write(`HTTP/1.1 ${isAdmitted ? "200 OK" : "407 Proxy Authentication Required"}\r\n\r\n`);
  return isAdmitted ? /^CONNECT (\S+)/.exec(head)?.[1] : undefined;
}

async function answerSocks(socket: Socket, login: string): Promise<string | undefined> {
  await next(socket);
  socket.write(Buffer.of(5, 2));
  const given = await next(socket);
  const passwordAt = 3 + given.readUInt8(1);
  const isAdmitted = `${given.toString("utf8", 2, passwordAt - 1)}:${given.toString("utf8", passwordAt)}` === login;
  socket.write(Buffer.of(1, isAdmitted ? 0 : 1));
  if (!isAdmitted) return undefined;
  const request = await next(socket);
  socket.write(Buffer.of(5, 0, 0, 1, 127, 0, 0, 1, 0, 0));
  return `${request.toString("utf8", 5, request.length - 2)}:${request.readUInt16BE(request.length - 2)}`;
}

export async function startProxy(t: Test, scheme: "http" | "https" | "socks5", login: string, targetPort: number) {
  const proxy = { port: 0, targets: [] as string[], hangsUp: false };
  const serve = async (socket: Socket): Promise<void> => {
    socket.on("error", () => undefined);
    const target = proxy.hangsUp ? undefined : await (scheme === "socks5" ? answerSocks : answerConnect)(socket, login);
    if (target === undefined) return void socket.end().resume();
    proxy.targets.push(target);
    const onward = connect(targetPort, "127.0.0.1").on("error", () => socket.destroy());
    socket.pipe(onward).pipe(socket);
  };
  const accept = (socket: Socket): void => void serve(socket);
  const [cert, key] = [certificatePath("server.crt"), certificatePath("server.key")].map((path) => readFileSync(path));
  const server = scheme === "https" ? createTlsServer({ cert, key }, accept) : createServer(accept);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => void server.close());
  proxy.port = (server.address() as AddressInfo).port;
  return proxy;
}
