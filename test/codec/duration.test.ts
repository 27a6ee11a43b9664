import { expect, test } from "vitest";
import { formatDuration, parseDuration } from "../../src/codec/duration.js";

test.each([
  ["0s", 0],
  ["250µs", 0.25],
  ["250ms", 250],
  ["1.5s", 1_500],
  ["1m30s", 90_000],
  ["72h0m0s", 259_200_000],
  ["-2s", -2_000],
])("%s is %d ms, both ways", (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
  expect(formatDuration(ms)).toBe(text);
});

test.each(["", "5", "s", "10 s", "1d", "1s2", "9999999h"])("%j is refused", (text) => {
  expect(() => parseDuration(text)).toThrow(/invalid duration/);
});
