import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { test } from "vitest";
import * as reader from "../../src/codec/msgpack-reader.js";
import { decodeRows } from "../../src/codec/msgpack-rows.js";
import { ValueScanner } from "../../src/codec/msgpack-scan.js";
import { decode, encode } from "../../src/codec/msgpack.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";
import { unlessRefused } from "./parsing.js";

const samples = [
  encode({
    Name: "web",
    Port: 8080,
    Addr: "\x7f\0\0\x01",
    Time: 2n ** 60n,
    Tags: { a: "b" },
    Vec: [0.5, -3],
  }),
  encode(new Map([["__proto__", { Addr: Buffer.alloc(3), Up: true }]])),
  encode([[[null]], "x".repeat(40), Array(20).fill(1)]),
];
const damaged = fc.oneof(
  mutationsOf(samples),
  fc.uint8Array({ maxLength: 24 }).map((bytes) => Buffer.from(bytes)),
);

const message = reader.struct({
  Name: reader.text,
  Port: reader.u16,
  Addr: reader.bytes,
  Time: reader.u64,
  Tags: reader.optional(reader.dict(reader.text)),
  Vec: reader.list(reader.float),
});

test("any bytes are decoded or refused, and a scan that resumes ends where a whole one does", () => {
  fuzz(
    fc.property(damaged, fc.nat(), (bytes, cut) => {
      unlessRefused("MALFORMED", () => reader.decodeAs(message, bytes));
      const scanner = new ValueScanner();
      const resumed = unlessRefused(
        "MALFORMED",
        () => scanner.scan(bytes.subarray(0, cut % (bytes.length + 1))) ?? scanner.scan(bytes),
      );
      return resumed === unlessRefused("MALFORMED", () => decode(bytes).end);
    }),
  );
});

const key = fc.oneof(fc.string({ maxLength: 4 }), fc.constantFrom("__proto__", "constructor", "toJSON", "0"));
const leaf = fc.oneof(
  fc.constantFrom(null, true, false, 0.5, "\uFEFFé😀"),
  fc.string({ unit: "binary", maxLength: 5 }),
  fc.maxSafeInteger(),
  fc.bigInt({ min: 2n ** 53n + 1n, max: 2n ** 64n - 1n }),
  fc.uint8Array({ maxLength: 4 }).map((bytes) => Buffer.from(bytes)),
);
const mapOf = (value: fc.Arbitrary<unknown>) =>
  fc.array(fc.tuple(key, value), { maxLength: 3 }).map((entries) => Object.fromEntries(entries));

test("what we encode comes back the same", () => {
  fuzz(
    fc.property(mapOf(fc.oneof(leaf, fc.array(leaf, { maxLength: 3 }), mapOf(leaf))), (value) =>
      isDeepStrictEqual(decode(encode(value)).value, value),
    ),
  );
});

test("decoding by rows gives what plain decoding gives, whatever repeats and whatever is damaged", () => {
  const row = mapOf(fc.oneof(leaf, fc.array(leaf, { maxLength: 3 }), mapOf(leaf)));
  const rows = fc
    .tuple(fc.array(row, { minLength: 1, maxLength: 3 }), fc.array(fc.nat(), { maxLength: 12 }))
    .map(([kinds, picks]) => encode(picks.map((pick) => kinds[pick % kinds.length])));
  fuzz(
    fc.property(fc.oneof(rows, damaged), (bytes) => {
      const plain = unlessRefused("MALFORMED", () => decode(bytes));
      return (
        !plain ||
        isDeepStrictEqual(
          decodeRows(bytes, (each) => decode(each).value),
          plain.value,
        )
      );
    }),
  );
});
