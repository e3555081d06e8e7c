/** `make bench-lists`: the ways to fetch all Services and slices from a real API server, at native speed. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { get } from "node:https";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { createGunzip } from "node:zlib";
import { connect } from "../../src/cluster/api/connect.js";
import { listApi } from "../../src/cluster/api/queries.js";
import { services, slices, type Resource } from "../../src/cluster/api/resources.js";
import { ListSplitter } from "../../src/cluster/list-splitter.js";
import { ClusterStore } from "../../src/cluster/store.js";
import { enterLab } from "../lab/lab.js";
import { median, publish, range, timed, wholeNumber } from "./figures.js";
import { populate, SAMPLES } from "./populate.js";

const ROUNDS = 7;
const PROTOBUF = "application/vnd.kubernetes.protobuf";
const LIST = { resourceVersion: "0" };
/** The lab's etcd is too old for `sendInitialEvents`. This sends the same events, with no bookmark to end them. */
const STREAM = { ...LIST, watch: "1" };

const { values } = parseArgs({ options: { services: { type: "string", default: "2000" } } });
const count = wholeNumber("services", values.services, SAMPLES);
const lab = await enterLab({ limitSeconds: 3600 });
await populate(lab, count, 5);

const store = new ClusterStore("node-a");
const client = await connect({ kubeconfig: lab.api.proxyKubeconfig });
await listApi({ client, store });
const token: string = JSON.parse(readFileSync(lab.api.proxyKubeconfig, "utf8")).users[0].user.token;

type Read = (body: NodeJS.ReadableStream, resource: Resource) => Promise<void>;

const readList: Read = async (body, resource) => {
  const splitter = new ListSplitter();
  for await (const text of body.setEncoding("utf8")) splitter.push(text as string).forEach(resource.decode);
  splitter.end().items.forEach(resource.decode);
};

const readStream: Read = async (input, resource) => {
  let remaining = [...resource.stored()].length;
  // Hanging up on a watch is an error to its reader.
  for await (const line of createInterface({ input }).on("error", () => undefined)) {
    const { type, object } = JSON.parse(line);
    if (type === "ERROR") throw new Error(object.message);
    resource.decode(object);
    if (--remaining === 0) return;
  }
};

/** We have no protobuf decoder, so its times are a lower bound. */
const discard: Read = async (body) => void (await once(body.resume(), "end"));

async function fetchAll(parameters: Record<string, string>, headers: object, read: Read): Promise<number> {
  let bytes = 0;
  for (const resource of [services(store), slices(store)]) {
    const options = { ca: readFileSync(lab.api.caFile), headers: { ...headers, authorization: `Bearer ${token}` } };
    const query = new URLSearchParams({ ...resource.selectors, ...resource.newerSelectors, ...parameters });
    const request = get(`${client.server}${resource.path}?${query.toString()}`, { ...options, agent: false });
    const [response] = (await once(request, "response")) as [IncomingMessage];
    if (response.statusCode !== 200) throw new Error((await response.toArray()).join(""));
    const { socket } = response.on("error", () => undefined);
    await read(response.headers["content-encoding"] === "gzip" ? response.pipe(createGunzip()) : response, resource);
    bytes += socket.bytesRead;
    socket.destroy();
  }
  return bytes;
}

const WAYS = {
  json: () => fetchAll(LIST, {}, readList),
  "json, gzip": () => fetchAll(LIST, { "accept-encoding": "gzip" }, readList),
  "protobuf, not decoded": () => fetchAll(LIST, { accept: PROTOBUF }, discard),
  "protobuf, gzip, not decoded": () => fetchAll(LIST, { accept: PROTOBUF, "accept-encoding": "gzip" }, discard),
  "streaming list": () => fetchAll(STREAM, { "accept-encoding": "gzip" }, readStream),
};

const figures: Record<string, object> = {};
for (const [way, fetchThatWay] of Object.entries(WAYS)) {
  const rounds: { ms: number; cpuMs: number }[] = [];
  let bytes = 0;
  for (const round of range(ROUNDS)) {
    const before = process.cpuUsage();
    const ms = await timed(async () => (bytes = await fetchThatWay()));
    const { user, system } = process.cpuUsage(before);
    rounds[round] = { ms, cpuMs: (user + system) / 1000 };
  }
  figures[way] = { bytes, ms: median(rounds.map(({ ms }) => ms)), cpuMs: median(rounds.map(({ cpuMs }) => cpuMs)) };
}
publish({ services: count, startUpBytes: client.bytesReceived, ...figures });
client.close();
