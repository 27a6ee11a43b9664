import fc from "fast-check";
import { expect, test } from "vitest";
import { decodeHealthResponse, encodeHealthRequest } from "../../src/checks/grpc-wire.js";
import { hasCode } from "../../src/runtime/errors.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";

const SERVING_AMID_UNKNOWN_FIELDS = Buffer.from("12026869" + "1d00000000" + "0801" + "20ff01", "hex");
const framed = (message: Buffer) => Buffer.concat([Buffer.of(0, 0, 0, 0, message.length), message]);

test("unknown fields are skipped, and a long service name gets a two-byte length", () => {
  expect(decodeHealthResponse(framed(SERVING_AMID_UNKNOWN_FIELDS))).toBe("SERVING");
  expect(encodeHealthRequest("a".repeat(200)).toString("hex", 0, 9)).toBe("00000000cb0ac80161");
});

test("any reply gives a status or is called malformed", () => {
  const replies = fc.oneof(
    mutationsOf([SERVING_AMID_UNKNOWN_FIELDS]).map(framed),
    mutationsOf([framed(Buffer.of(8, 1))]),
  );
  fuzz(
    fc.property(replies, (reply) => {
      try {
        return decodeHealthResponse(reply) !== "";
      } catch (error) {
        return hasCode(error, "MALFORMED");
      }
    }),
  );
});
