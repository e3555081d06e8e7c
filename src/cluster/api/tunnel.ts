// A TCP connection through a kubeconfig's `proxy-url`: HTTP CONNECT, or SOCKS 5 (RFC 1928 and 1929).
import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import { connect, isIP, type Socket } from "node:net";
import { messageOf } from "../../support/errors.js";
import { systemAuthorities } from "./authorities.js";

const DEFAULT_PORTS: Readonly<Record<string, number>> = { "http:": 80, "https:": 443, "socks5:": 1080 };
const HANDSHAKE_MS = 10_000;

const Socks = { version: 5, noLogin: 0, login: 2, loginVersion: 1, connect: 1, ipv4: 1, name: 3, ok: 0 } as const;

export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");
export const portOf = (url: URL): number => Number(url.port || DEFAULT_PORTS[url.protocol]);
const loginOf = (url: URL): string[] => (url.username ? [url.username, url.password].map(decodeURIComponent) : []);

export async function openTunnel(proxy: URL, target: URL): Promise<Socket> {
  const givingUp = new AbortController();
  const timer = setTimeout(() => givingUp.abort(), HANDSHAKE_MS).unref();
  try {
    return await (proxy.protocol === "socks5:" ? viaSocks : viaConnect)(proxy, target, givingUp.signal);
  } catch (error) {
    const problem = givingUp.signal.aborted ? `no answer in ${HANDSHAKE_MS / 1000} s` : messageOf(error);
    givingUp.abort();
    throw new Error(`the proxy at ${proxy.host}: ${problem}`, { cause: error });
  } finally {
    clearTimeout(timer);
  }
}

async function viaConnect(proxy: URL, target: URL, signal: AbortSignal): Promise<Socket> {
  const path = `${target.hostname}:${portOf(target)}`;
  const login = Buffer.from(loginOf(proxy).join(":")).toString("base64");
  const headers = { host: path, ...(login && { "proxy-authorization": `Basic ${login}` }) };
  const host = hostOf(proxy);
  const options = { method: "CONNECT", host, port: portOf(proxy), path, headers, signal, agent: false };
  const request =
    proxy.protocol === "http:"
      ? http.request(options)
      : https.request({ ...options, servername: isIP(host) ? "" : host, ca: await systemAuthorities()() });
  const [{ statusCode }, socket] = (await once(request.end(), "connect")) as [http.IncomingMessage, Socket];
  if (statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`it answered ${statusCode}`);
}

async function viaSocks(proxy: URL, target: URL, signal: AbortSignal): Promise<Socket> {
  const socket = connect({ host: hostOf(proxy), port: portOf(proxy), signal });
  const receive = async (length: number): Promise<Buffer> => {
    for (;;) {
      const bytes = socket.read(length) as Buffer | null;
      if (bytes?.length === length) return bytes;
      if (bytes || socket.readableEnded) throw new Error("it closed the connection");
      await once(socket, "readable", { signal });
    }
  };
  /** Every reply starts with a version and an outcome. */
  const ask = async (...bytes: number[]): Promise<number | undefined> => {
    socket.write(Buffer.from(bytes));
    return (await receive(2))[1];
  };
  const counted = (text: string): number[] => [Buffer.byteLength(text), ...Buffer.from(text)];

  const login = loginOf(proxy);
  const methods = login.length > 0 ? [Socks.noLogin, Socks.login] : [Socks.noLogin];
  const method = await ask(Socks.version, methods.length, ...methods);
  const isAdmitted =
    method === Socks.noLogin ||
    (method === Socks.login && (await ask(Socks.loginVersion, ...login.flatMap(counted))) === Socks.ok);
  if (!isAdmitted) throw new Error("it refused the login");

  const port = portOf(target);
  const outcome = await ask(Socks.version, Socks.connect, 0, Socks.name, ...counted(hostOf(target)), port >> 8, port);
  if (outcome !== Socks.ok) throw new Error(`it answered with SOCKS error ${outcome}`);
  const [, addressType, first = 0] = await receive(3);
  await receive((addressType === Socks.name ? first : addressType === Socks.ipv4 ? 3 : 15) + 2);
  return socket;
}
