import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { MAX_FRAME_BYTES, MAX_INBOUND_STREAMS, STREAM_TIMEOUT_MS } from "../../src/gossip/limits.js";
import { Sockets } from "../../src/gossip/sockets.js";
import { messages } from "../../src/gossip/wire/messages.js";
import { newIp } from "../support/addresses.js";
import { defer } from "../support/cleanup.js";
import { manualContext } from "../support/context.js";
import { eventually } from "../support/eventually.js";

const FRAME = messages.encode("nack", { SeqNo: 1 });

async function listen(stream = async (frame: Buffer): Promise<Buffer | undefined> => frame) {
  const context = manualContext();
  const host = newIp();
  const sockets = await Sockets.bind(context, host, 0);
  defer(() => sockets.close());
  const packets: unknown[] = [];
  sockets.listen({ packet: (bytes, from) => packets.push({ bytes, from }), stream });
  const dial = async () => {
    const socket = connect(sockets.port, host).on("error", () => {});
    defer(() => socket.destroy());
    await once(socket, "connect");
    return socket.resume();
  };
  return { ...context, sockets, packets, dial, address: { host, port: sockets.port } };
}

test("port 0 gives one port for both UDP and TCP", async () => {
  const [a, b] = [await listen(), await listen()];
  a.sockets.send(b.address, FRAME);
  await eventually(() => expect(b.packets).toEqual([{ bytes: FRAME, from: a.address }]));
  expect(await a.sockets.request(b.address, FRAME, 1_000)).toEqual(FRAME);
});

test("a port that is taken, if only for UDP, is named with the flag that changes it", async () => {
  const host = newIp();
  const squatter = createSocket("udp4").bind(8301, host);
  await once(squatter, "listening");
  const refusal = await Sockets.bind(manualContext(), host, 8301).catch((error) => error);
  squatter.close();
  expect(refusal).toMatchObject({
    code: "ADDRESS_IN_USE",
    message: expect.stringMatching(/8301.*ports\.serf_lan/),
  });
  await (await Sockets.bind(manualContext(), host, 8301)).close();
});

test("a refusal, a silence and a hang-up are told apart", async () => {
  const { sockets, clock } = await listen();
  let accepted = false;
  const silent = await listen(() => new Promise(() => (accepted = true)));
  const rude = await listen(async () => undefined);

  await expect(sockets.request({ host: newIp(), port: 8301 }, FRAME, 100)).rejects.toMatchObject({
    code: "CONNECTION_FAILED",
  });
  expect(await sockets.request(rude.address, FRAME, 100)).toBeUndefined();
  const waiting = sockets.request(silent.address, FRAME, 100);
  await eventually(() => accepted);
  clock.advance(100);
  await expect(waiting).rejects.toMatchObject({ code: "TIMEOUT" });
});

test("a slow sender is cut off", async () => {
  const { dial, clock } = await listen();
  const socket = await dial();
  socket.write(FRAME.subarray(0, 2));
  await eventually(() => clock.pending === 1);
  clock.advance(STREAM_TIMEOUT_MS);
  await eventually(() => socket.closed);
});

test("idle connections are capped, and cannot shut out a ping", async () => {
  const { dial, sockets, address } = await listen();
  const idle = await Promise.all(Array.from({ length: MAX_INBOUND_STREAMS + 10 }, dial));
  await eventually(() => idle.filter(({ closed }) => closed).length === 10);
  expect(await sockets.request(address, FRAME, 1_000)).toEqual(FRAME);
});

test("the bytes held for all connections together are capped, and are given back", async () => {
  const { dial, sockets, address, counters, clock } = await listen();
  const almostWhole = Buffer.alloc(MAX_FRAME_BYTES - 100, 10);
  almostWhole.writeUInt32BE(MAX_FRAME_BYTES - 50, 1);
  for (let count = 0; count < 3; count++) (await dial()).write(almostWhole);
  await eventually(() => counters.get("gossip_streams_refused") > 0);
  clock.advance(STREAM_TIMEOUT_MS);
  await eventually(async () => expect(await sockets.request(address, FRAME, 1_000)).toEqual(FRAME));
});

test("closing ends what is under way, and leaves no timer", async () => {
  const { sockets, clock } = await listen();
  const silent = await listen(() => new Promise(() => {}));
  const outcome = sockets.request(silent.address, FRAME, 1_000).catch((error) => error);
  await sockets.close();
  expect(await outcome).toMatchObject({ code: "CLOSED" });
  expect(clock.pending).toBe(0);
});
