import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { inspect } from "node:util";
import type { Test } from "tap";
import t from "tap";
import { connect, type ConnectOptions } from "../../src/cluster/api/connect.js";
import { ExecCredentials } from "../../src/cluster/api/exec-plugin.js";
import { watchApi } from "../../src/cluster/api/watch.js";
import { systemClock } from "../../src/support/clock.js";
import { rawNode, rawService } from "../support/api-server-objects.js";
import { certificatePath, FakeApiServer, refuse, TOKEN } from "../support/api-server.js";
import { matchWholeLists } from "../support/lists.js";
import { startProxy } from "./proxy.js";
import { recorders, until } from "./support.js";

const NODES = "/api/v1/nodes";
const SECRET = "hunter2-secret";
const base64 = (path: string): string => readFileSync(path, "base64");

async function setUp(t: Test, host?: string) {
  const api = await FakeApiServer.start(host);
  const dir = t.testdir();
  const world = recorders();
  t.teardown(() => api.close());
  const open = async (options: ConnectOptions) => {
    const client = await connect({ clock: world.clock, env: {}, ...options });
    t.teardown(() => client.close());
    return client;
  };
  const as = (user?: object, cluster?: object) => open({ kubeconfig: api.writeKubeconfig(dir, user, cluster) });
  return { ...world, api, dir, open, as };
}

async function refusedWithoutSecret(t: Test, attempt: Promise<unknown>, message: RegExp): Promise<void> {
  const error = await attempt.then(
    () => new Error("it succeeded"),
    (thrown: Error) => thrown,
  );
  t.match(error, { name: /^(Input|Api)Error$/, message });
  t.notMatch(inspect(error, { depth: 10 }), SECRET);
}

t.test("a client certificate, from files or inline", async (t) => {
  const { as } = await setUp(t);
  const [cert, key, ca] = [certificatePath("client.crt"), certificatePath("client.key"), certificatePath("ca.crt")];
  await t.resolves((await as({ "client-certificate": cert, "client-key": key })).get(NODES));
  const inline = { "client-certificate-data": base64(cert), "client-key-data": base64(key) };
  const authority = { "certificate-authority": null, "certificate-authority-data": base64(ca) };
  await t.resolves((await as(inline, authority)).get(NODES));
  await t.rejects((await as({})).get(NODES), /answered 401/);
});

t.test("the server's certificate is verified before a token is sent", async (t) => {
  const { api, as } = await setUp(t);
  await t.rejects((await as(undefined, { "certificate-authority": null })).get(NODES), /self.signed|unable to verify/);
  await t.rejects((await as(undefined, { "tls-server-name": "other.test" })).get(NODES), /does not match/);
  t.strictSame(api.requests, []);
  await t.resolves((await as(undefined, { "tls-server-name": "api.test" })).get(NODES));
  const insecure = await as(undefined, { "certificate-authority": null, "insecure-skip-tls-verify": true });
  await t.resolves(insecure.get(NODES));
  t.notOk(insecure.verified);
});

t.test("an authority may be an intermediate, or the host's", async (t) => {
  const { api, dir, as, open } = await setUp(t);
  const kubeconfig = api.writeKubeconfig(dir, undefined, { "certificate-authority": null });
  copyFileSync(certificatePath("ca.crt"), join(dir, "company.crt"));
  for (const env of [{ SSL_CERT_FILE: certificatePath("ca.crt") }, { SSL_CERT_DIR: dir }]) {
    await t.resolves((await open({ kubeconfig, env })).get(NODES));
    await t.rejects((await open({ master: api.url, env })).get(NODES), /answered 401/);
  }
  api.useIntermediate();
  await t.resolves((await as(undefined, { "certificate-authority": certificatePath("intermediate.crt") })).get(NODES));
  await t.rejects((await as()).get(NODES), /unable to (verify|get local issuer)/);
});

t.test("the host's authorities are hundreds of files, and are read only for https", async (t) => {
  const { open } = await setUp(t);
  const asked: string[] = [];
  for (const master of ["http://127.0.0.1:1", "https://127.0.0.1:1"])
    await open({ master, env: Object.defineProperty({}, "SSL_CERT_DIR", { get: () => void asked.push(master) }) });
  t.strictSame(asked, ["https://127.0.0.1:1"]);
});

t.test("tls-server-name may be an IP address, which the certificate must list", async (t) => {
  const { api, as } = await setUp(t);
  await t.rejects((await as(undefined, { "tls-server-name": "192.0.2.1" })).get(NODES), /does not match 192.0.2.1/);
  t.strictSame(api.requests, []);
  for (const name of ["127.0.0.1", "::1"]) {
    const client = await as(undefined, { "tls-server-name": name });
    await client.get(NODES);
    await client.get(NODES);
  }
  t.equal(new Set(api.requests.map(({ clientPort }) => clientPort)).size, 2, "each keeps its connection");
});

t.test("a user is read as client-go reads it", async (t) => {
  const { api, as } = await setUp(t);
  const certified = {
    "client-certificate": certificatePath("client.crt"),
    "client-key": certificatePath("client.key"),
  };
  const exec = { command: "./absent" };
  await t.resolves((await as({ ...certified, exec })).get(NODES), "a certificate wins over a plugin");
  await t.resolves((await as({ token: TOKEN, "client-key": "absent" })).get(NODES), "a lone key is not read");
  const others = { as: "proxy", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": { "example.test/x": ["y"] } };
  await (
    await as({ ...certified, username: "me", password: "é", ...others }, { "disable-compression": true })
  ).get(NODES);
  matchWholeLists(t, api.requests.at(-1)?.headers, {
    authorization: ["Basic bWU6w6k="],
    "impersonate-user": ["proxy"],
    "impersonate-uid": ["7"],
    "impersonate-group": ["a", "b"],
    "impersonate-extra-example.test%2fx": ["y"],
    "accept-encoding": ["identity"],
  });
  await t.resolves(
    as({ exec, tokenFile: "absent" }, { server: "http://127.0.0.1:1" }),
    "plain HTTP reads no credentials",
  );
});

t.test("a kubeconfig that selects nothing leaves it to the pod or to --master", async (t) => {
  const { api, dir, open } = await setUp(t);
  const kubeconfig = join(dir, "kubeconfig");
  copyFileSync(certificatePath("ca.crt"), join(dir, "ca.crt"));
  writeFileSync(join(dir, "token"), TOKEN);
  const env = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: new URL(api.url).port };
  for (const text of ["", "kind: Config\ncontexts: [{name: a}, {name: b}]"]) {
    writeFileSync(kubeconfig, text);
    await t.resolves((await open({ kubeconfig, env, serviceAccountDirectory: dir })).get(NODES));
    t.equal((await open({ kubeconfig, master: "127.0.0.1:8080" })).server, "http://127.0.0.1:8080");
    await t.rejects(open({ kubeconfig }), /kubeconfig: current-context is not set/);
  }
});

for (const scheme of ["http", "https", "socks5"] as const) {
  t.test(`proxy-url, over ${scheme}`, async (t) => {
    const { api, as } = await setUp(t);
    const { port } = new URL(api.url);
    const proxy = await startProxy(t, scheme, `me:${SECRET}@`, Number(port));
    t.intercept(process, "env", { value: { ...process.env, SSL_CERT_FILE: certificatePath("ca.crt") } });
    const through = (password: string, server = `https://api.test:${port}`) =>
      as(undefined, { server, "proxy-url": `${scheme}://me:${password}@127.0.0.1:${proxy.port}` });
    const client = await through(`${SECRET}%40`);
    await client.get(NODES);
    await client.get(NODES);
    t.strictSame(proxy.targets, [`api.test:${port}`], "one tunnel, to a name that only the proxy resolves");
    t.strictSame([await client.addresses(), client.port], [["127.0.0.1"], proxy.port]);
    await t.rejects((await through(`${SECRET}%40`, `https://other.test:${port}`)).get(NODES), /does not match/);
    await refusedWithoutSecret(t, (await through(SECRET)).get(NODES), /the proxy at .*(407|refused the login)/);
    proxy.hangsUp = true;
    await t.rejects((await through(SECRET)).get(NODES), /the proxy at .*(hang up|closed|ECONNRESET|disconnected)/);
  });
}

const hasIpv6 = Object.values(networkInterfaces()).some((list) => list?.some(({ address }) => address === "::1"));
for (const host of ["127.0.0.1", "::1"]) {
  t.test(`in a pod, with the server on ${host}`, { skip: host === "::1" && !hasIpv6 }, async (t) => {
    const world = await setUp(t, host);
    const { api, dir, open, store } = world;
    copyFileSync(certificatePath("ca.crt"), join(dir, "ca.crt"));
    writeFileSync(join(dir, "token"), TOKEN);
    const env = { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: new URL(api.url).port };
    const client = await open({ env, serviceAccountDirectory: dir });
    t.strictSame([await client.addresses(), client.port], [[host], Number(env.KUBERNETES_SERVICE_PORT)]);
    const source = watchApi({ ...world, client });
    t.teardown(() => source.stop());
    source.start();
    await source.synced;
    api.put(rawService("web"));
    await until(() => store.service("default/web"));

    const elsewhere = { ...env, KUBERNETES_SERVICE_PORT: "1" };
    await t.resolves((await open({ env: elsewhere, serviceAccountDirectory: dir, master: api.url })).get(NODES));
  });
}

t.test("--master and $KUBECONFIG", async (t) => {
  const { api, dir, open } = await setUp(t);
  const kubeconfig = api.writeKubeconfig(dir, undefined, { server: `https://me:${SECRET}@127.0.0.1:1/prefix/` });
  await t.resolves((await open({ kubeconfig, master: api.url })).get(NODES));
  t.equal((await open({ env: { KUBECONFIG: kubeconfig } })).server, "https://127.0.0.1:1/prefix");
  await t.rejects(open({}), /give --kubeconfig/);
  await t.rejects(open({ master: "ftp://127.0.0.1" }), /expected a URL/);
});

t.test("a rotated token is read again, even if its first use is refused", async (t) => {
  const world = await setUp(t);
  const { api, dir, as, store, clock, changes } = world;
  api.put(rawNode(), rawService("web"));
  writeFileSync(join(dir, "token"), `${TOKEN}\n`);
  const client = await as({ tokenFile: "token" });
  const source = watchApi({ ...world, client });
  t.teardown(() => source.stop());
  source.start();
  await source.synced;
  await until(() =>
    (["services", "endpointslices", "nodes"] as const).every((each) => api.openWatches(each).length === 1),
  );
  changes.length = 0;

  writeFileSync(join(dir, "token"), SECRET);
  api.tokens.clear();
  api.tokens.add(SECRET);
  let uses = 0;
  api.intercept = (_, response) => ++uses <= 2 && refuse(response, 401, `bad token ${SECRET}`);
  api.openWatches("services")[0]?.write('{"type":"ERROR","object":{"code":500}}\n');
  for (const failures of [1, 2]) {
    await until(() => world.problems().length === failures);
    await clock.advance(1000);
  }
  api.put(rawService("shop"));
  await until(() => store.service("default/shop"));
  t.equal(changes.length, 1);
  t.notMatch(JSON.stringify(world.lines), SECRET);

  rmSync(join(dir, "token"));
  await t.resolves(client.get(NODES), "the last token covers a moment without the file");
});

t.test("an exec plugin runs again only when its token expires or is refused", async (t) => {
  const { api, dir, as, clock } = await setUp(t);
  const script = `
    const fs = require("node:fs");
    fs.appendFileSync(process.env.RUNS, "x");
    const { spec } = JSON.parse(process.env.KUBERNETES_EXEC_INFO);
    const runs = fs.readFileSync(process.env.RUNS, "utf8").length;
    const expirationTimestamp = new Date(${clock.now()} + runs * 3600e3);
    console.log(JSON.stringify({ status: { token: spec.cluster.server + runs, expirationTimestamp } }));`;
  const env = [{ name: "RUNS", value: join(dir, "runs") }];
  const client = await as({ exec: { command: process.execPath, args: ["-e", script], env, provideClusterInfo: true } });
  api.tokens.add(`${api.url}1`).add(`${api.url}3`);
  await client.get(NODES);
  await client.get(NODES);
  await clock.advance(3600e3);
  await client.get(NODES);
  t.strictSame(
    api.requests.map(({ token }) => token?.at(-1)),
    ["1", "1", "2", "3"],
  );
});

function credentialsFrom(script: string, deadlineMs: number): ExecCredentials {
  const plugin = { apiVersion: "v1", command: process.execPath, args: ["-e", script], env: {} };
  return new ExecCredentials({ ...plugin, installHint: undefined, cluster: undefined }, systemClock, deadlineMs);
}

t.test("an exec plugin that hangs is given up on", async (t) => {
  await t.rejects(credentialsFrom("setTimeout(() => {}, 60_000)", 200).current(), /gave no answer in 0.2 s/);
});

t.test("an exec plugin may read its input, and leave a program running", async (t) => {
  const script = `
    require("node:fs").readFileSync(0);
    const options = { stdio: ["ignore", "ignore", "inherit"], detached: true };
    const agent = require("node:child_process").spawn(process.execPath, ["-e", "setTimeout(() => {}, 20_000)"], options);
    agent.unref();
    console.log(JSON.stringify({ status: { token: String(agent.pid) } }));`;
  const startedAt = performance.now();
  const { token } = await credentialsFrom(script, 60_000).current();
  t.ok(performance.now() - startedAt < 20_000, "the program was not waited for");
  process.kill(Number(token));
});

t.test("a broken kubeconfig is explained, and no secret is repeated", async (t) => {
  const { dir, as, open } = await setUp(t);
  const plugin = (script: string) => ({ exec: { command: process.execPath, args: ["-e", script] } });
  const users: [object, RegExp][] = [
    [{ tokenFile: "absent" }, /absent: no such file/],
    [{ exec: SECRET }, /kubeconfig: user.exec: expected a mapping$/],
    [{ "client-certificate": "cert", "client-key-data": btoa(SECRET) }, /client-key-data: expected PEM/],
    [{ "client-certificate": "cert" }, /client-certificate needs client-key/],
    [{ "auth-provider": { name: "oidc", config: { "id-token": SECRET } } }, /auth-provider is not supported/],
    [{ exec: { command: "./absent", installHint: "see the wiki" } }, /cannot be run \(ENOENT\): see the wiki/],
    [plugin(`console.log("${SECRET}")`), /did not print JSON/],
    [plugin(`console.log("${SECRET}"); process.exitCode = 3`), /failed with status 3/],
    [plugin(`console.error("${SECRET}"); process.exitCode = 4`), /failed with status 4/],
    [plugin(`console.log("${SECRET}".repeat(1e5))`), /printed more than 1 MiB/],
  ];
  for (const [user, message] of users) await refusedWithoutSecret(t, as(user), message);
  await refusedWithoutSecret(t, (await as({ token: `${SECRET}\nx` })).get(NODES), /Invalid character/);
  const garbled = btoa(`-----BEGIN ${SECRET}`);
  const unusable = await as({ "client-certificate-data": garbled, "client-key-data": garbled });
  await refusedWithoutSecret(t, unusable.get(NODES), /credentials cannot be used/);
  await refusedWithoutSecret(t, open({ env: { KUBECONFIG: join(dir, "typo") } }), /KUBECONFIG.*typo/);

  const kubeconfig = join(dir, "kubeconfig");
  const texts: [string, RegExp][] = [
    [`users:\n- user:\n    token: *${SECRET}\n`, /kubeconfig: line 3: expected valid YAML/],
    [SECRET, /expected a kubeconfig/],
    ["current-context: gone", /no context named "gone"/],
    ["current-context: gone\ncontexts: [{name: here}, {}]", /named "gone", only "here", one with no name/],
    [`users:\n- user:\n\ttoken: ${SECRET}\n`, /on line 3, indent with spaces/],
  ];
  for (const [text, message] of texts) {
    writeFileSync(kubeconfig, text);
    await refusedWithoutSecret(t, open({ kubeconfig }), message);
  }
});
