import { expect, test } from "vitest";
import { compilePattern, withMatchTimeout } from "../../src/runtime/pattern.js";

test.each([
  ["(?i)^WEB", "web-1", true],
  ["\\Aweb\\z", "web-1", false],
  ["(?P<n>[[:digit:]]+)$", "web-1", true],
  ["^\\p{Lu}", "Über", true],
  ["\\\\z", "\\z", true],
])("Go's pattern %s on %s: %s", (pattern, text, matches) => {
  expect(compilePattern(pattern).test(text)).toBe(matches);
});

test("time in which the process did not run is not held against a match", () => {
  let attempts = 0;
  const pauseOnce = () =>
    ++attempts > 1 || Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5_000);
  expect(withMatchTimeout(pauseOnce)).toBe(true);
});
