import fc from "fast-check";
import assert from "node:assert/strict";
import t from "tap";
import { WatchStream } from "../../src/cluster/api/watch-stream.js";
import { ListSplitter, MalformedJson, MAX_OBJECT_LENGTH } from "../../src/cluster/list-splitter.js";

const RUNS = { seed: 7, numRuns: 500 };

// Strings and nested lists that look like the place between two items.
const decoy = fc.constantFrom('},{"metadata"', '"items":[', "\\", '\\"', "]}", "\n", [
  { metadata: 1 },
  { metadata: 2 },
]);
const item = fc.oneof(
  { weight: 8, arbitrary: fc.record({ metadata: fc.oneof(decoy, fc.jsonValue({ maxDepth: 2 })), items: decoy }) },
  { weight: 1, arbitrary: fc.jsonValue({ maxDepth: 2 }) },
);
const listText = fc
  .tuple(decoy, fc.array(item, { maxLength: 12 }), decoy, fc.constantFrom("", " ", "\t\t"))
  .map(([before, items, after, indent]) => JSON.stringify({ before: { items: before }, items, after }, null, indent));
const size = fc.integer({ min: 1, max: 300 });

/** Text with a few characters cut out or put in. */
const damaged = (text: fc.Arbitrary<string>): fc.Arbitrary<string> =>
  fc
    .tuple(text, fc.nat(), fc.constantFrom(0, 1, 3, 1e9), fc.constantFrom("", ...'",]}[{\\:x\n'))
    .map(([whole, at, cut, put]) => whole.slice(0, at % whole.length) + put + whole.slice((at % whole.length) + cut));

function chunks(text: string, length: number): string[] {
  return Array.from({ length: Math.ceil(text.length / length) }, (_, i) => text.slice(i * length, (i + 1) * length));
}

function split(text: string, chunkLength: number, batchLength: number): unknown {
  const splitter = new ListSplitter(batchLength);
  const early = chunks(text, chunkLength).flatMap((chunk) => splitter.push(chunk));
  const { items, envelope } = splitter.end();
  return Array.isArray(envelope.items) ? { ...envelope, items: [...early, ...items] } : envelope;
}

t.test("the list splitter agrees with JSON.parse on what is valid and on what it means", async (t) => {
  const agrees = (text: string, chunkLength: number, batchLength: number): void => {
    let expected: unknown;
    try {
      expected = JSON.parse(text);
      assert.match(text, /^\s*\{/);
    } catch {
      assert.throws(() => split(text, chunkLength, batchLength), MalformedJson);
      return;
    }
    assert.deepEqual(split(text, chunkLength, batchLength), expected);
  };
  t.doesNotThrow(() => fc.assert(fc.property(listText, size, size, agrees), RUNS));
  t.doesNotThrow(() => fc.assert(fc.property(damaged(listText), size, size, agrees), RUNS));
  for (const items of ['{"a":1},', ',{"a":1}', '{"a":1},{"a":1},,{"a":1}', '{"a":1} {"a":1}', "1,", ""]) {
    t.doesNotThrow(() => agrees(`{"items":[${items}]}`, 1, 1), `items: [${items}]`);
  }
});

t.test("items come out while the list is still arriving", async (t) => {
  const text = JSON.stringify({ items: Array.from({ length: 50_000 }, (_, name) => ({ metadata: { name } })) });
  const splitter = new ListSplitter();
  const batches = chunks(text, 16_384).map((chunk) => splitter.push(chunk).length);
  const rest = splitter.end().items.length;
  t.ok(Math.max(...batches, rest) < 4000);
  t.equal(
    batches.reduce((sum, count) => sum + count, rest),
    50_000,
  );
});

t.test("a watch gives the same events however it is cut, and damage is a typed error", async (t) => {
  const stream = fc
    .array(fc.record({ type: fc.string(), object: item }), { minLength: 1 })
    .map((events) => events.map((event) => `${JSON.stringify(event)}\n`).join(""));
  const readsAlike = (text: string, chunkLength: number): void => {
    const watch = new WatchStream();
    const events: unknown[] = [];
    let lines = text.split("\n").slice(0, -1);
    lines = lines.filter((line) => line.trim() !== "");
    try {
      for (const chunk of chunks(text, chunkLength)) for (const event of watch.push(chunk)) events.push(event);
    } catch (error) {
      assert.ok(error instanceof MalformedJson);
      lines = lines.slice(0, events.length);
    }
    assert.deepEqual(
      events,
      lines.map((line) => JSON.parse(line)),
    );
  };
  t.doesNotThrow(() => fc.assert(fc.property(fc.oneof(stream, damaged(stream)), size, readsAlike), RUNS));
});

t.test("an endless object is refused at the limit", async (t) => {
  const chunk = "x".repeat(1 << 20);
  const flood = (push: (text: string) => unknown) => () => {
    push('{"items":[{"a":"');
    for (let sent = 0; sent < MAX_OBJECT_LENGTH; sent += chunk.length) push(chunk);
  };
  const [splitter, watch] = [new ListSplitter(), new WatchStream()];
  for (const push of [(text: string) => splitter.push(text), (text: string) => [...watch.push(text)]]) {
    t.throws(flood(push), /longer than the limit of 16 MiB/);
  }
});
