import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../src/http/messages/json.js";

const SEMAPHORE_FLAGS = 16210313421097356768n;

test("a wide integer is read exactly, and other values are left as they are", () => {
  const text = `{"Flags":${SEMAPHORE_FLAGS},"safe":9007199254740991,"real":1234567890123456.5,"n1" : "n12"}`;
  expect(parseJson(text)).toEqual({
    Flags: SEMAPHORE_FLAGS,
    safe: 2 ** 53 - 1,
    real: 1234567890123456.5,
    n1: "n12",
  });
});

test.each([false, true])("with a BigInt the layout is the native one (pretty: %s)", (pretty) => {
  const around = (Flags: unknown) => [
    { Flags, gone: undefined, none: null, empty: [{}, []], text: 'a"b' },
    undefined,
  ];
  expect(stringifyJson(around(7n), pretty)).toBe(stringifyJson(around(7), pretty));
});

test.each([
  '{"Token": s3cret}',
  "s3cret",
  `{"Token": "${"x".repeat(50)}", "Other": s3cret${"x".repeat(50)}}`,
])("the error for %s does not quote the body", (text) => {
  expect(() => parseJson(text)).toThrow(/^the body is not valid JSON: (?!.*3cret)/s);
});

test("deep nesting is an error and no crash", () => {
  const text = `${"[".repeat(200_000)}${SEMAPHORE_FLAGS}${"]".repeat(200_000)}`;
  expect(() => parseJson(text)).toThrow(expect.objectContaining({ code: "INVALID_ARGUMENT" }));
});
