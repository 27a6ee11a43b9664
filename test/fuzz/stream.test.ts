import fc from "fast-check";
import { PbfWriter } from "pbf";
import { expect, test } from "vitest";
import { frameMessage, GrpcFrames } from "../../src/codec/grpc-frames.js";
import { flag, integer, map, message, one, repeated, text } from "../../src/codec/protobuf.js";
import { streamReader } from "../../src/discovery/services/stream-reader.js";
import { instanceOf } from "../../src/library/engine/views.js";
import { decodeEvent } from "../../src/rpc/stream/events.js";
import { hasCode } from "../../src/runtime/errors.js";
import { SortedList } from "../../src/runtime/sorted-list.js";
import { CAPTURED, framesOf } from "../rpc/stream/captured.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";
import { inPieces, readSizes, unlessRefused } from "./parsing.js";

const FRAMES = [...CAPTURED.steps, CAPTURED.afterRestore].flatMap(framesOf);
const MESSAGES = FRAMES.map((frame) => frame.subarray(5));

test("a damaged event is refused, or gives instances that the rest of the agent can read", () => {
  const read = (changes) => changes.forEach(([, instance]) => instance && instanceOf(instance));
  fuzz(
    fc.property(mutationsOf(MESSAGES), (bytes) => {
      try {
        streamReader(true, { reset() {}, snapshot() {}, changes: read })(decodeEvent(bytes));
        return true;
      } catch (error) {
        return hasCode(error, "MALFORMED", "UNSUPPORTED");
      }
    }),
  );
});

test("gRPC messages are the same however their bytes are split, and damaged frames are refused or awaited", () => {
  const messages = fc.array(fc.uint8Array({ maxLength: 60 }).map(Buffer.from), { maxLength: 5 });
  fuzz(
    fc.property(messages, readSizes, mutationsOf(FRAMES), (sent, sizes, damaged) => {
      const frames = new GrpcFrames(60);
      const pieces = inPieces(Buffer.concat(sent.map(frameMessage)), sizes);
      expect(pieces.flatMap((piece) => frames.push(piece))).toEqual(sent);
      const found = unlessRefused("MALFORMED", () => new GrpcFrames(1_000).push(damaged)) ?? [];
      expect(Buffer.concat(found).length).toBeLessThanOrEqual(damaged.length);
    }),
  );
});

test("what a protobuf writer wrote is read back, whatever the keys and the text", () => {
  const kind = message({
    1: one("n", integer),
    2: one("b", flag),
    3: repeated("texts", text),
    4: map("map", text),
  });
  const anyText = fc.oneof(
    fc.string({ unit: "grapheme" }),
    fc.constantFrom("__proto__", "\ufeffwith a byte order mark"),
  );
  const entries = fc.uniqueArray(fc.tuple(anyText, anyText), { selector: ([key]) => key, minLength: 1 });
  fuzz(
    fc.property(
      fc.maxSafeInteger(),
      fc.boolean(),
      fc.array(anyText, { minLength: 1 }),
      entries,
      (n, b, texts, pairs) => {
        const writer = new PbfWriter();
        writer.writeVarintField(1, n);
        writer.writeDoubleField(99, 1.5);
        writer.writeBooleanField(2, b);
        for (const each of texts) writer.writeStringField(3, each);
        for (const pair of pairs)
          writer.writeMessage(
            4,
            () => pair.forEach((part, at) => writer.writeStringField(at + 1, part)),
            null,
          );
        const read = kind.decode(Buffer.from(writer.finish()));
        expect({ ...read, map: new Map(Object.entries(read.map)) }).toEqual({
          n,
          b,
          texts,
          map: new Map(pairs),
        });
      },
    ),
  );
});

test("a sorted list holds what a map does, in the order of its keys", () => {
  const changes = fc.array(fc.tuple(fc.string({ maxLength: 2 }), fc.option(fc.nat(), { nil: undefined })));
  fuzz(
    fc.property(changes, (series) => {
      const list = new SortedList();
      list.apply(series);
      const expected = [...new Map(series)]
        .filter(([, value]) => value !== undefined)
        .sort(([a], [b]) => (a < b ? -1 : 1));
      expect(list.keys().map((key) => [key, list.get(key)])).toEqual(expected);
    }),
  );
});
