import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { test } from "vitest";
import { ReplyReader } from "../../src/rpc/messages.js";
import { traitsOf } from "../../src/rpc/methods.js";
import { serverFailure } from "../../src/rpc/server-errors.js";
import { replyBytes } from "../rpc/fake-server.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";
import { inPieces, readSizes, unlessRefused } from "./parsing.js";

const samples = [
  replyBytes({ Entries: [{ Key: "k", Value: "bytes", Flags: 2n ** 63n }], Index: 7, KnownLeader: true }),
  replyBytes({}, "rpc error making call: No cluster leader"),
  replyBytes(["10.0.0.1:8300", null]),
];

/** What each piece gives, up to the first reply. */
function read(pieces: Buffer[]) {
  const reader = new ReplyReader(traitsOf("KVS.Get").byteFields);
  return unlessRefused("MALFORMED", () => {
    for (const piece of pieces) {
      const reply = reader.push(piece);
      if (reply) return { ...reply, size: reader.size };
    }
    return undefined;
  });
}

test("a damaged reply is refused or awaited, and a whole one is the same however it is split", () => {
  fuzz(
    fc.property(mutationsOf(samples), readSizes, (bytes, sizes) => {
      const whole = read([bytes]);
      const split = read(inPieces(bytes, sizes));
      if (whole?.error) return serverFailure(whole.error).error.message === split?.error;
      // Only a reply with bytes after it can end early, in a piece of its own.
      return whole ? isDeepStrictEqual(whole, split) : !split || split.size < bytes.length;
    }),
  );
});
