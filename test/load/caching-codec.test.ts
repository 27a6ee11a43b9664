import { beforeEach, expect, test } from "vitest";
import { MAX_PACKET_BYTES } from "../../src/gossip/limits.js";
import type { Codec } from "../../src/gossip/wire/codec.js";
import { messages } from "../../src/gossip/wire/messages.js";
import { createNode, nodeToWire, tagsOf } from "../../src/gossip/wire/node.js";
import { encodePoolState } from "../../src/gossip/wire/stream.js";
import { cachingCodec, MAX_CACHED } from "../../src/load/caching-codec.js";
import { noPause } from "../gossip/vectors.js";

const node = createNode("wéb", { host: "127.200.0.255", port: 8301 }, { role: "node" });
const alive = (Incarnation = 1, Node = node.name) =>
  messages.encode("alive", { Node, Incarnation, ...nodeToWire(node) });
const bodyOf = (message) => messages.decode(message, codec.decode).body;

let codec: Codec;
beforeEach(() => void (codec = cachingCodec()));

test("only those that share the codec share its results", () => {
  expect(bodyOf(alive())).not.toBe(messages.decode(alive()).body);
  expect(codec.tagsOf(node)).toBe(codec.tagsOf({ ...node }));
  expect(tagsOf(node)).not.toBe(tagsOf(node));
});

test("members in one process decode a rumour once, to what each would have had", () => {
  const alone = messages.decode(alive());
  const packet = Buffer.concat([alive(), Buffer.from("next")]);
  const first = messages.decode(packet, codec.decode);
  expect(first).toEqual(alone);
  packet.fill(0);
  expect(bodyOf(alive())).toBe(first.body);
  expect(first.body).toEqual(alone.body);
  expect(bodyOf(alive(2)).Incarnation).toBe(2);
});

test("those who hear the same rumour share one record", () => {
  const [first, second] = [1, 2].map(() => codec.nodeFromWire(node.name, bodyOf(alive())));
  expect([first, second]).toEqual([node, node]);
  expect(first).toBe(second);
});

test.each([
  { incarnation: 2 },
  { state: "left" },
  { node: { ...node, port: 8302 } },
  { node: { ...node, addr: "\x7f\0\0\x02" } },
  { node: { ...node, meta: "other" } },
  { node: { ...node, versions: "\x01\x05\x02\x02\x05\x05" } },
])("a member's record is encoded anew after a change (%#)", async (change) => {
  const before = { node, incarnation: 1, state: "alive" };
  const state = { join: false, records: [before, before, { ...before, ...change }] };
  const alone = await encodePoolState(state, noPause);
  expect(await encodePoolState(state, noPause, codec)).toEqual(alone);
});

test("neither large messages nor too many are kept", () => {
  const large = alive(1, "x".repeat(MAX_PACKET_BYTES));
  expect(bodyOf(large)).not.toBe(bodyOf(large));
  const first = bodyOf(alive());
  for (let more = 1; more <= MAX_CACHED; more++) bodyOf(alive(10 + more));
  expect(bodyOf(alive())).not.toBe(first);
});

test("a kept rumour holds on to no more memory than its own bytes", () => {
  const { Addr, Meta, Vsn } = bodyOf(alive(7));
  for (const field of [Addr, Meta, Vsn]) expect(field.buffer.byteLength).toBe(field.length);
});
