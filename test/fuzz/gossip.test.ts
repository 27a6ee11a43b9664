import fc from "fast-check";
import { expect, test } from "vitest";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { FrameReader } from "../../src/gossip/wire/frame-reader.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { encodeLifelineStream } from "../../src/gossip/wire/lifeline-messages.js";
import { COMPRESSED, messages, userMessage } from "../../src/gossip/wire/messages.js";
import { addChecksum, compound, unpackPacket } from "../../src/gossip/wire/packet.js";
import { decodeStream } from "../../src/gossip/wire/stream.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { Stage } from "../gossip/stage.js";
import { captures, capturesOver, decompress, deflate, inflate, noPause, rethrow } from "../gossip/vectors.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";
import { inPieces, readSizes } from "./parsing.js";

const envelope = new Envelope({ keyring: new Keyring([captures.keyBase64]), verifyIncoming: false });
const sealedPackets = capturesOver("udp").map(({ bytes }) => bytes);
const sealedFrames = capturesOver("tcp").map(({ bytes }) => bytes);
// Without their checksum and encryption, which would stop nearly every mutation at the door.
const packets = sealedPackets
  .map((bytes) => envelope.openPacket(bytes))
  .map((bytes) => (bytes[0] === 12 ? bytes.subarray(5) : bytes));
const parts = packets
  .flatMap((packet) => unpackPacket(packet, rethrow))
  .map((message) => (message.kind === "user" ? userMessage(message.payload) : message.raw));
const frames = sealedFrames
  .map((bytes) => envelope.openFrame(bytes))
  .flatMap((frame) => (frame[0] === COMPRESSED ? [frame, decompress(frame, 1e6)] : [frame]));

const request = { Node: "server", Holder: "victim", Token: 1 };
frames.push(
  encodeLifelineStream("hold", { ...request, Port: 40_000 }),
  encodeLifelineStream("challenge", { ...request, Nonce: 2 }),
  encodeLifelineStream("confirm", { Nonce: 2 }),
);

/** A refusal is fine. Any other error is a bug. */
function refused(error: unknown) {
  if (!(error instanceof TsagentError)) throw error;
  return undefined;
}

function attempt<T>(parse: () => T) {
  try {
    return parse();
  } catch (error) {
    return refused(error);
  }
}

test("LZW gives back what went in", () => {
  const repetitive = fc
    .array(fc.tuple(fc.nat(3), fc.nat(300)))
    .map((runs) => Buffer.concat(runs.map(([byte, count]) => Buffer.alloc(count, byte))));
  const input = fc.oneof(fc.uint8Array({ maxLength: 600, size: "max" }), repetitive);
  fuzz(fc.property(input, (bytes) => inflate(deflate(bytes), bytes.length).equals(bytes)));
});

test("LZW stays within its cap on any input", () => {
  const samples = [Buffer.alloc(100_000), ...parts].map(deflate);
  fuzz(
    fc.property(
      mutationsOf(samples),
      (bytes) => (attempt(() => inflate(bytes, 4_096))?.length ?? 0) <= 4_096,
    ),
  );
});

test("a datagram decodes or is refused", () => {
  const samples = [...sealedPackets.slice(0, 4), ...packets, addChecksum(compound(parts.slice(0, 3)))];
  fuzz(
    fc.property(
      mutationsOf(samples),
      (bytes) => void attempt(() => unpackPacket(envelope.openPacket(bytes), refused)),
    ),
  );
});

test("a TCP message ends at the same place however it is split, and then decodes or is refused", () =>
  fuzz(
    fc.asyncProperty(mutationsOf([...frames, sealedFrames[0]]), readSizes, async (bytes, sizes) => {
      const whole = attempt(() => new FrameReader().push(bytes));
      const reader = new FrameReader();
      let frame: Buffer | undefined;
      attempt(() => inPieces(bytes, sizes).some((piece) => (frame = reader.push(piece))));
      if (frame?.length !== whole?.length) return false;
      const plain = whole && attempt(() => envelope.openFrame(whole));
      if (plain) await decodeStream(plain, noPause, refused).catch(refused);
      return true;
    }),
  ));

test("no message stops a member, or makes it throw", async () => {
  const ping = messages.encode("ping", { SeqNo: 1, Node: "victim" });
  const input = fc.oneof(
    { arbitrary: fc.record({ tcp: fc.constant(false), bytes: mutationsOf(parts) }), weight: 9 },
    { arbitrary: fc.record({ tcp: fc.constant(true), bytes: mutationsOf(frames) }), weight: 1 },
  );
  let stage: Stage;
  let handlers;
  let runs = 0;

  await fuzz(
    fc.asyncProperty(input, async ({ tcp, bytes }) => {
      // A fresh member now and then, or a mutated clock would soon make every event and query too old.
      if (runs++ % 500 === 0) {
        // The name that the captured accusations are about.
        stage = await Stage.open({ node: "victim" });
        await stage.joinQuietly();
        stage.network.tap = undefined;
        handlers = stage.host.handlers;
      }
      if (tcp) await handlers.stream(bytes);
      else handlers.packet(bytes, { host: stage.server.host.ip, port: 8301 });
      await stage.network.run(10);
      return stage.counters.get("gossip_handler_errors") === 0;
    }),
  );

  expect(messages.decode(await handlers.stream(ping)).kind).toBe("ack");
});
