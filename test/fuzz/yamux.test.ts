import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { test } from "vitest";
import { Flag, FrameType, HEADER_BYTES } from "../../src/rpc/yamux/frames.js";
import { Session } from "../../src/rpc/yamux/session.js";
import { frame } from "../rpc/fake-server.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";
import { inPieces, readSizes, unlessRefused } from "./parsing.js";

const { data, windowUpdate, ping, goAway } = FrameType;

const anyFrame = fc
  .tuple(
    fc.constantFrom(data, data, windowUpdate, ping),
    fc.nat(7),
    fc.constantFrom(0, 1, 3, 5, 7),
    fc.nat(20),
  )
  .map(([type, flags, id, size]) =>
    frame(type, flags << 1, id, type === data ? Buffer.alloc(size, id) : size),
  );
const conversation = Buffer.concat([
  frame(windowUpdate, Flag.ack, 1),
  frame(data, 0, 1, Buffer.from("a reply")),
  frame(ping, Flag.syn, 0, 7),
  frame(data, Flag.ack | Flag.fin, 3, Buffer.from("another")),
  frame(windowUpdate, Flag.rst, 5),
  frame(goAway, 0, 0),
]);
const traffic = fc.oneof(
  fc.array(anyFrame, { maxLength: 8 }).map((frames) => Buffer.concat(frames)),
  mutationsOf([conversation]),
);

/** Everything that a session with two open streams and an abandoned one does on `pieces`. */
function observe(pieces: Buffer[]) {
  const written: Buffer[] = [];
  const heard = ["", "", ""];
  const session = new Session({ write: (bytes) => written.push(bytes), exhausted() {} });
  session.receive(frame(ping, Flag.ack, 0));
  const streams = heard.map((_, index) =>
    session.open(Buffer.of(1), {
      data: (bytes) => (heard[index] += bytes.toString("hex")),
      ended: () => (heard[index] += "!"),
    }),
  );
  session.close(streams[2]);
  const survived = unlessRefused(
    "MALFORMED",
    () => (pieces.forEach((piece) => session.receive(piece)), true),
  );
  return { survived, heard, written };
}

test("any traffic is handled or refused, alike however it is split, and never makes us break the protocol", () => {
  fuzz(
    fc.property(traffic, readSizes, (bytes, sizes) => {
      const whole = observe([bytes]);
      const fins = whole.written.filter((sent) => sent[3] & Flag.fin).map((sent) => sent.readUInt32BE(4));
      const nothingAfterTheEnd =
        whole.heard.every((text) => /^[\da-f]*!?$/.test(text)) && whole.heard[2] === "";
      return (
        isDeepStrictEqual(whole, observe(inPieces(bytes, sizes))) &&
        nothingAfterTheEnd &&
        new Set(fins).size === fins.length &&
        whole.written.length <= 3 + bytes.length / HEADER_BYTES
      );
    }),
  );
});
