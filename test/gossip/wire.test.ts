import { createHash, randomBytes } from "node:crypto";
import * as zlib from "node:zlib";
import { describe, expect, test } from "vitest";
import { encode } from "../../src/codec/msgpack.js";
import {
  MAX_FRAME_BYTES,
  MAX_INFLATED_FRAME_BYTES,
  MAX_KEYS,
  MAX_MEMBERS,
  MAX_STATUSES,
} from "../../src/gossip/limits.js";
import { readCoordinate } from "../../src/gossip/serf/coordinate.js";
import { crc32 } from "../../src/codec/crc32.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { FrameReader } from "../../src/gossip/wire/frame-reader.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { withType } from "../../src/gossip/wire/message-set.js";
import { messages, PUSH_PULL } from "../../src/gossip/wire/messages.js";
import { createNode, nodeFromWire, nodeToWire, tagsOf } from "../../src/gossip/wire/node.js";
import { addChecksum, compound, unpackPacket } from "../../src/gossip/wire/packet.js";
import { serfMessages } from "../../src/gossip/wire/serf-messages.js";
import { decodeStream, encodePoolState, encodeUserStream } from "../../src/gossip/wire/stream.js";
import { captures, capturesOver, compress, deflate, inflate, noPause, rethrow } from "./vectors.js";

const KEY = captures.keyBase64;
const OTHER_KEY = Buffer.alloc(16, 9).toString("base64");
const envelopeFor = ({ encrypted }) => new Envelope({ keyring: encrypted ? new Keyring([KEY]) : undefined });
const nack = (SeqNo: number) => messages.encode("nack", { SeqNo });
const failsWith = (code: string) => expect.objectContaining({ code });

/** A value as the fixture writes it, without the fields that Go would read as zero. */
function plain(value) {
  if (Buffer.isBuffer(value)) return plain(`hex:${value.toString("hex")}`);
  if (typeof value === "bigint") return plain(Number(value));
  if (Array.isArray(value)) return value.length > 0 ? value.map(plain) : undefined;
  if (!value || value === "hex:") return undefined;
  if (typeof value !== "object") return value;
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  return Object.fromEntries(entries.map(([key, field]) => [key, plain(field)]));
}

describe("captures from real peers", () => {
  test.each(capturesOver("udp"))("$name", (vector) => {
    const decoded = unpackPacket(envelopeFor(vector).openPacket(vector.bytes), rethrow);

    expect(decoded).toHaveLength(vector.decoded.length);
    decoded.forEach((outer, at) => {
      const expected = vector.decoded[at];
      const { kind, body, raw } = outer.kind === "user" ? serfMessages.decode(outer.payload) : outer;
      expect(outer.kind === "user" ? `serf.${kind}` : kind).toBe(expected.type);
      expect(plain(body)).toEqual(plain(expected.body));
      if (expected.tags) expect(tagsOf(nodeFromWire(body.Node, body))).toEqual(expected.tags);
      if (expected.coordinate) expect(readCoordinate(body.Payload)).toEqual(expected.coordinate);
      const nested = expected.payload ?? expected.relayed;
      if (!nested) return;
      const inner = serfMessages.decode(expected.payload ? body.Payload : outer.payload.subarray(raw.length));
      expect(plain(inner.body)).toEqual(plain(nested.body));
    });
  });

  test.each(capturesOver("tcp"))("$name, a byte at a time", async (vector) => {
    const reader = new FrameReader();
    const frames = [...vector.bytes].map((byte) => reader.push(Buffer.of(byte)));
    expect(frames.findIndex(Boolean)).toBe(vector.bytes.length - 1);

    const message = await decodeStream(envelopeFor(vector).openFrame(frames.at(-1)!), noPause, rethrow);

    const { type, body, nodes, serfState } = vector.decoded;
    expect(message.kind).toBe(type === "err" ? "error" : type);
    if (message.kind !== "pushPull") return expect(plain(message.body)).toEqual(plain(body));
    const { join, records, serf } = message.state;
    expect(join).toBe(body.Join);
    expect(
      records.map(({ node, incarnation }) =>
        plain({ Name: node.name, Incarnation: incarnation, ...nodeToWire(node) }),
      ),
    ).toEqual(nodes.map((node) => plain(node.body)));
    const { Events, ...rest } = serfState;
    expect(plain({ ...serf, Events: undefined })).toEqual(plain(rest));
    expect(plain(serf!.Events.filter(Boolean))).toEqual(plain(Object.values(Events.nonNil)));
  });

  test("LZW, through 12-bit codes and a reset", () => {
    const text = inflate(Buffer.from(captures.lzw.hex, "hex"), 1e6);
    expect(createHash("sha256").update(text).digest("hex")).toBe(captures.lzw.plainSha256);
    expect(inflate(deflate(text), 1e6)).toEqual(text);
  });
});

describe("packets", () => {
  const seqsIn = (packet: Buffer, onBad = rethrow) =>
    unpackPacket(packet, onBad).map(({ body }) => body.SeqNo);

  test("wrappers nest", () => {
    expect(seqsIn(addChecksum(compress(compound([nack(1), compound([nack(2), nack(3)])]))))).toEqual([
      1, 2, 3,
    ]);
  });

  test("the whole parts of a compound that was cut short still count", () => {
    expect(seqsIn(compound([nack(1), nack(2)]).subarray(0, -1))).toEqual([1]);
  });

  test("a bad message spares its neighbours", () => {
    const errors: unknown[] = [];
    const packet = compound([nack(1), Buffer.of(99, 1), addChecksum(nack(2)), nack(3)]);
    expect(seqsIn(packet, (error) => errors.push(error) as never)).toEqual([1, 3]);
    expect(errors).toEqual([failsWith("MALFORMED"), failsWith("MALFORMED")]);
  });

  test.each([0, 1, 2, 3, 4, 5, 6, 7, 8, 1399])("the checksum of %i bytes is zlib's", (length) => {
    const bytes = Buffer.from(Array.from({ length }, (_, at) => 255 - at * 37));
    expect(crc32(bytes)).toBe(zlib.crc32(bytes));
  });

  test("a wrong checksum drops the packet", () => {
    const packet = addChecksum(nack(1));
    packet[packet.length - 1] ^= 1;
    expect(() => seqsIn(packet)).toThrow("checksum");
  });

  const zeros = compress(Buffer.alloc(40_000));
  const many = compound(Array(255).fill(nack(1)));
  test.each([
    ["deep nesting", [1, 2, 3, 4, 5].reduce((inner) => compress(inner), nack(1))],
    ["one great expansion", compress(Buffer.alloc(1e6))],
    ["expansions that add up", compound([zeros, zeros])],
    ["too many parts", compound([many, many, many])],
  ])("%s is refused", (_name, packet) => {
    expect(() => seqsIn(packet)).toThrow(failsWith("LIMIT_EXCEEDED"));
  });
});

function serfStateOf(names: string[]) {
  const StatusLTimes = new Map(names.map((name, at) => [name, 2n ** BigInt(20 * at)]));
  const Events = [undefined, { LTime: 1n, Events: [{ Name: "deploy", Payload: Buffer.of(0xff) }] }];
  return { LTime: 9n, StatusLTimes, LeftMembers: names, EventLTime: 2n, Events, QueryLTime: 3n };
}

describe("streams", () => {
  const header = (fields) => withType(PUSH_PULL, encode(fields));
  const node = createNode("wëb", { host: "fd00::c8", port: 1 }, JSON.parse('{"__proto__":"a","Addr":"b"}'));

  test.each([
    ["an encrypted frame", Buffer.of(10, 0x7f, 0xff, 0xff, 0xff)],
    ["a member count", header({ Nodes: MAX_MEMBERS + 1 })],
    ["a Serf state", header({ Nodes: 1, UserStateLen: MAX_FRAME_BYTES })],
    [
      "an endless value",
      Buffer.concat([Buffer.of(0, 0xdb, 0xff, 0xff, 0xff, 0xff), Buffer.alloc(MAX_FRAME_BYTES)]),
    ],
  ])("%s that is too large is refused before the rest arrives", (_name, start) => {
    expect(() => new FrameReader().push(start)).toThrow(failsWith("LIMIT_EXCEEDED"));
  });

  test("another protocol is recognised from its first bytes", () => {
    expect(() => new FrameReader().push(Buffer.from("HTTP/1.1 400"))).toThrow(
      "does not speak the gossip protocol",
    );
  });

  test("a compressed frame may not expand beyond the cap", async () => {
    const bomb = compress(Buffer.alloc(MAX_INFLATED_FRAME_BYTES + 1));
    await expect(decodeStream(bomb, noPause, rethrow)).rejects.toEqual(failsWith("LIMIT_EXCEEDED"));
  });

  test.each([
    ["a ping", Buffer.of(0)],
    ["a member's record", header({ Nodes: 1 })],
  ])("%s stuffed with millions of empty maps is refused before they are built", async (_name, start) => {
    const stuffing = Buffer.concat([
      Buffer.of(0x81, 0xa1, 0x78, 0xdd, 0, 0x30, 0, 0),
      Buffer.alloc(0x300000, 0x80),
    ]);
    await expect(decodeStream(Buffer.concat([start, stuffing]), noPause, rethrow)).rejects.toEqual(
      failsWith("LIMIT_EXCEEDED"),
    );
  });

  test("a user message ends after its payload", async () => {
    const frame = new FrameReader().push(
      Buffer.concat([encodeUserStream(Buffer.from("abc")), Buffer.of(1)]),
    )!;
    expect(await decodeStream(frame, noPause, rethrow)).toEqual({
      kind: "user",
      payload: Buffer.from("abc"),
    });
  });

  test("a large state is worked through in slices, and survives the trip", async () => {
    const state = { join: true, records: Array(5_000).fill({ node, incarnation: 7, state: "suspect" }) };
    let pauses = 0;
    const pause = async () => {
      pauses++;
      // Other messages use LZW's shared tables meanwhile.
      inflate(deflate(randomBytes(500)), 500);
    };

    const decoded = await decodeStream(await encodePoolState(state, pause), pause, rethrow);

    expect(decoded).toEqual({ kind: "pushPull", state });
    expect(pauses).toBeGreaterThan(40);
    expect(Object.keys(tagsOf(node))).toEqual(["__proto__", "Addr"]);
  });

  test("of Serf's state we keep the members that have a record, and those that we know", async () => {
    const names = [node.name, "known", "stranger", "__proto__"];
    const serf = serfStateOf(names);
    const records = [{ node, incarnation: 1, state: "alive" as const }];
    const frame = await encodePoolState({ join: false, records, serf }, noPause);

    const { state } = await decodeStream(
      frame,
      noPause,
      rethrow,
      undefined,
      (name) => name !== "stranger" && name !== node.name,
    );

    serf.StatusLTimes.delete("stranger");
    expect(state.serf).toEqual({ ...serf, LeftMembers: [...serf.StatusLTimes.keys()] });
  });

  test("a Serf state that lists more members than the cap is refused", async () => {
    const serf = { ...serfStateOf([]), LeftMembers: Array(MAX_STATUSES + 1).fill("") };
    const frame = await encodePoolState({ join: false, records: [], serf }, noPause);
    await expect(decodeStream(frame, noPause, rethrow)).rejects.toEqual(failsWith("LIMIT_EXCEEDED"));
  });

  test.each([
    ["no name", { name: "" }],
    ["a name that was not UTF-8", { name: "a\ufffd" }],
    ["no port", { port: 0 }],
    ["half an address", { addr: "ab" }],
    ["huge tags", { meta: "x".repeat(2_000) }],
    ["no versions", { versions: "" }],
  ])("a record with %s is skipped", async (_name, flaw) => {
    const records = [{ ...node, ...flaw }, node].map((node) => ({
      node,
      incarnation: 1,
      state: "alive" as const,
    }));
    const errors: unknown[] = [];
    const frame = await encodePoolState({ join: false, records }, noPause);
    const { state } = await decodeStream(frame, noPause, (error) => errors.push(error));
    expect(state.records).toEqual(records.slice(1));
    expect(errors).toEqual([failsWith("MALFORMED")]);
  });
});

describe("the envelope", () => {
  const withKeys = (keys: string[], options = {}) => new Envelope({ keyring: new Keyring(keys), ...options });
  const message = nack(1);

  test.each([10, 2_040, 100_000])(
    "any installed key opens %i bytes, and no altered byte passes",
    (length) => {
      const body = randomBytes(length);
      const frame = withKeys([KEY]).sealFrame(body);
      expect(withKeys([OTHER_KEY, KEY]).openFrame(frame).equals(body)).toBe(true);
      frame[4] ^= 1;
      expect(() => withKeys([KEY]).openFrame(frame)).toThrow(failsWith("KEY_MISMATCH"));
    },
  );

  test("no two packets share a nonce", () => {
    const envelope = withKeys([KEY]);
    expect(envelope.sealPacket(message)).not.toEqual(envelope.sealPacket(message));
  });

  test("plaintext passes only where verification is off", () => {
    expect(() => withKeys([KEY]).openPacket(message)).toThrow(failsWith("KEY_MISMATCH"));
    expect(() => withKeys([KEY]).openFrame(message)).toThrow(failsWith("KEY_MISMATCH"));
    expect(withKeys([KEY], { verifyIncoming: false }).openPacket(message)).toEqual(message);
    expect(withKeys([KEY], { verifyOutgoing: false }).sealPacket(message)).toEqual(message);
  });

  test("a pool with a memberlist label is not ours", () => {
    const labelled = Buffer.concat([Buffer.from([244, 4]), Buffer.from("blue"), message]);
    expect(() => withKeys([KEY]).openPacket(labelled)).toThrow(failsWith("KEY_MISMATCH"));
    expect(() => unpackPacket(labelled, rethrow)).toThrow(failsWith("MALFORMED"));
    expect(() => new FrameReader().push(labelled)).toThrow(failsWith("MALFORMED"));
  });
});

describe("the keyring", () => {
  const bytesOf = (key: string) => Buffer.from(key, "base64");

  test.each([
    ["not base64!", "not base64"],
    ["c2hvcnQ=", "not 5"],
  ])("refuses %s without repeating it", (key, why) => {
    expect(() => new Keyring([key])).toThrow(why);
    expect(() => new Keyring([key])).not.toThrow(key);
  });

  test("keeps its primary, and uses only what is installed", () => {
    const keyring = new Keyring([KEY, KEY]);
    expect(() => keyring.use(bytesOf(OTHER_KEY))).toThrow("not installed");
    expect(() => keyring.remove(bytesOf(KEY))).toThrow("primary");
    keyring.remove(bytesOf(OTHER_KEY));
    expect(keyring.toBase64()).toEqual([KEY]);
  });

  test("has a cap", () => {
    const keyring = new Keyring(
      Array.from({ length: MAX_KEYS }, (_, n) => Buffer.alloc(16, n).toString("base64")),
    );
    expect(() => keyring.install(bytesOf(KEY))).toThrow("full");
  });
});
