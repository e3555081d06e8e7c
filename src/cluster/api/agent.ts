// The connections to the API server: whom they trust, and whether they go through a proxy.
import { X509Certificate } from "node:crypto";
import * as http from "node:http";
import * as https from "node:https";
import { isIP } from "node:net";
import * as tls from "node:tls";
import type { Connection } from "./credentials.js";
import { hostOf, openTunnel } from "./tunnel.js";

export function createAgent({ server, serverName, verify, proxy }: Connection): http.Agent {
  const secure = server.protocol === "https:";
  const keptAlive = { keepAlive: true, keepAliveMsecs: 15_000 };
  const trust = {
    rejectUnauthorized: verify,
    // Go trusts every certificate in the authority's file. OpenSSL would trust only those that sign themselves.
    allowPartialTrustChain: true,
    ...identity(serverName ?? hostOf(server)),
  };
  const agent = secure ? new https.Agent({ ...keptAlive, ...trust }) : new http.Agent(keptAlive);
  if (proxy === undefined) return agent;
  return Object.assign(agent, {
    createConnection(options: tls.ConnectionOptions, done: (error: unknown, socket?: unknown) => void): void {
      openTunnel(proxy, server)
        .then((socket) => {
          socket.setKeepAlive(true, keptAlive.keepAliveMsecs);
          return secure ? tls.connect({ ...options, socket }) : socket;
        })
        .then((socket) => done(null, socket), done);
    },
  });
}

/** TLS cannot send an IP address as the server's name, but the certificate must still list it. */
function identity(name: string): tls.ConnectionOptions {
  const address = name.replace(/^\[|\]$/g, "");
  if (!isIP(address)) return { servername: name };
  return {
    servername: "",
    checkServerIdentity: (_host, { raw }) =>
      new X509Certificate(raw).checkIP(address) ? undefined : new Error(`its certificate does not match ${address}`),
  };
}
