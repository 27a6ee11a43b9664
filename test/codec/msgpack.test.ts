import { expect, test } from "vitest";
import { bytes, decodeAs, dict, list, struct, text, u16, u64 } from "../../src/codec/msgpack-reader.js";
import { MAX_DEPTH, ValueScanner } from "../../src/codec/msgpack-scan.js";
import { decode, encode } from "../../src/codec/msgpack.js";

const hex = (digits) => Buffer.from(digits.replaceAll(" ", ""), "hex");

test("a str at a byte field keeps bytes that are not UTF-8, and the same key elsewhere stays text", () => {
  const reader = struct({ A: list(struct({ V: bytes })), M: dict(text) });
  const { value } = decodeAs(reader, hex("82 a141 92 81a156a2c0ff 81a156a0 a14d 81a156a178"));
  expect(value).toEqual({ A: [{ V: hex("c0ff") }, { V: hex("") }], M: new Map([["V", "x"]]) });
});

test("nesting is allowed up to the limit", () => {
  expect(decode(hex("91".repeat(MAX_DEPTH) + "00")).end).toBe(MAX_DEPTH + 1);
});

test.each([5e9, -5e9, 2 ** 53 - 1, 2n ** 53n + 1n, 2n ** 64n - 1n, -1, 0.5])(
  "%s survives exactly",
  (value) => {
    const encoded = encode(value);
    expect(decode(encoded).value).toBe(value);
    expect(encoded[0] === 0xcb).toBe(value === 0.5);
  },
);

test.each(["__proto__", "constructor", "toJSON"])("%s is an ordinary key", (key) => {
  const { value } = decode(encode({ Meta: Object.fromEntries([[key, "x"]]) }));
  expect(Object.entries(value.Meta)).toEqual([[key, "x"]]);
});

test("empty maps and undefined fields encode as Go expects", () => {
  expect(encode({ A: {}, B: undefined, C: null })).toEqual(hex("82 a14180 a143c0"));
});

test("a value that arrives a byte at a time ends at its last byte", () => {
  const whole = encode({ a: [1, "x".repeat(300), { b: 2.5 }], c: Buffer.alloc(3) });
  const scanner = new ValueScanner();
  for (let length = 0; length < whole.length; length++) {
    expect(scanner.scan(whole.subarray(0, length))).toBeUndefined();
  }
  expect(scanner.scan(Buffer.concat([whole, hex("c1")]))).toBe(whole.length);
});

test.each([
  ["d4 00 00", /extension/],
  ["81 01 01", /key is not text/],
  ["dd ffffffff 00", /cut short/],
  ["91".repeat(MAX_DEPTH + 1) + "00", /nested/],
])("%s is refused", (digits, reason) => {
  expect(() => decode(hex(digits))).toThrow(reason);
});

test("nil and missing fields are zero values, and a wrong type names its field", () => {
  const reader = struct({ Port: u16, LTime: u64, Node: text });
  expect(decodeAs(reader, encode({ Node: null })).value).toEqual({ Port: 0, LTime: 0n, Node: "" });
  expect(() => decodeAs(reader, encode({ Port: 65536 }))).toThrow(/Port/);
});
