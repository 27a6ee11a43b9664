import fc from "fast-check";
import { test } from "vitest";
import { formatDuration, parseDuration, toNanoseconds } from "../../src/codec/duration.js";
import { fuzz } from "../support/fuzz.js";
import { unlessRefused } from "./parsing.js";

const part = fc.constantFrom(..."0 1 15 999999999999 . - + ns us µs ms s m h d e".split(" "), " ", "\n");

test("any text is refused, or is a duration that fits Go's 64 bits", () => {
  fuzz(
    fc.property(fc.string({ unit: part, maxLength: 8 }), (text) => {
      const ms = unlessRefused("INVALID_ARGUMENT", () => parseDuration(text));
      return ms === undefined || BigInt.asIntN(64, toNanoseconds(ms)) === toNanoseconds(ms);
    }),
  );
});

test("a printed duration reads back the same, to the microsecond", () => {
  const microseconds = fc.oneof(fc.integer(), fc.integer({ min: -1e14, max: 1e14 }));
  fuzz(fc.property(microseconds, (us) => Math.abs(parseDuration(formatDuration(us / 1e3)) * 1e3 - us) < 0.5));
});
