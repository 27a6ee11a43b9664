import { expect, test } from "vitest";
import { Flag, FrameParser, FrameType, type Header } from "../../src/rpc/yamux/frames.js";
import { MAX_UNACCEPTED_STREAMS, Session, WINDOW_BYTES } from "../../src/rpc/yamux/session.js";
import { frame } from "./fake-server.js";

const { data, windowUpdate, ping, goAway } = FrameType;
const { syn, ack, fin, rst } = Flag;

function setUp({ established = true } = {}) {
  const sent: Header[] = [];
  const events: unknown[] = [];
  const parser = new FrameParser({ begin: (header) => sent.push(header), payload() {}, end() {} });
  const session = new Session({
    write: (bytes) => parser.push(bytes),
    exhausted: () => events.push("exhausted"),
  });
  if (established) session.receive(frame(ping, ack, 0));
  const open = (size = 1) =>
    session.open(Buffer.alloc(size), {
      data: (bytes) => events.push(bytes.length),
      ended: (accepted) => events.push({ accepted }),
    });
  const take = () =>
    sent.splice(0).map(({ type, flags, streamId, length }) => [type, flags, streamId, length]);
  return { session, open, take, events };
}

test("no stream opens until the server has answered a ping, and then with its bytes in one frame", () => {
  const { session, open, take } = setUp({ established: false });
  open(5);
  expect(take()).toEqual([]);
  session.receive(frame(ping, ack, 0));
  expect(take()).toEqual([[data, syn, 1, 5]]);
});

test("the server's pings are echoed", () => {
  const { session, take } = setUp();
  session.receive(frame(ping, syn, 0, 0xfedcba98));
  expect(take()).toEqual([[ping, ack, 0, 0xfedcba98]]);
});

test("a large request never exceeds its credit", () => {
  const { session, open, take } = setUp();
  open(WINDOW_BYTES + 100);
  session.receive(frame(windowUpdate, ack, 1));
  expect(take()).toEqual([[data, syn, 1, WINDOW_BYTES]]);
  session.receive(Buffer.concat([frame(windowUpdate, 0, 1, 60), frame(windowUpdate, 0, 1, 60)]));
  expect(take()).toEqual([
    [data, 0, 1, 60],
    [data, 0, 1, 40],
  ]);
});

test("credit is returned after half a window", () => {
  const { session, open, take } = setUp();
  open();
  take();
  session.receive(frame(data, ack, 1, Buffer.alloc(WINDOW_BYTES / 2 - 1)));
  expect(take()).toEqual([]);
  session.receive(frame(data, 0, 1, Buffer.alloc(1)));
  expect(take()).toEqual([[windowUpdate, 0, 1, WINDOW_BYTES / 2]]);
});

test("streams wait their turn while the server's accept queue may be full", () => {
  const { session, open, take, events } = setUp();
  for (let count = 0; count < MAX_UNACCEPTED_STREAMS + 3; count++) open();
  expect(take()).toHaveLength(MAX_UNACCEPTED_STREAMS);
  session.receive(Buffer.concat([frame(windowUpdate, ack, 1), frame(windowUpdate, rst, 3)]));
  expect(take()).toHaveLength(2);
  expect(events).toEqual([{ accepted: false }]);
});

test("FIN is sent once, not before the server's ACK, and the rest of the reply is dropped", () => {
  const { session, open, take, events } = setUp();
  const stream = open();
  take();
  session.close(stream);
  expect(take()).toEqual([]);
  session.receive(frame(data, ack, 1, Buffer.alloc(9)));
  session.close(stream);
  expect([session.streams, session.lingering]).toEqual([0, 1]);
  session.receive(frame(data, fin, 1, Buffer.alloc(2 * WINDOW_BYTES)));
  expect(take()).toEqual([[windowUpdate, fin, 1, expect.any(Number)]]);
  expect([events, session.lingering]).toEqual([[], 0]);
});

test("the server's FIN comes after the data that it rides on, and is answered", () => {
  const { session, open, take, events } = setUp();
  open();
  take();
  session.receive(frame(data, ack | fin, 1, Buffer.alloc(9)));
  expect(events).toEqual([9, { accepted: true }]);
  expect(take()).toEqual([[windowUpdate, fin, 1, 0]]);
});

test("a normal go-away lets open streams finish", () => {
  const { session, open, events } = setUp();
  open();
  session.receive(Buffer.concat([frame(goAway, 0, 0), frame(data, ack, 1, Buffer.alloc(9))]));
  expect(events).toEqual(["exhausted", 9]);
});

test.each([
  [Buffer.from("HTTP/1.1 400 Bad Request"), "yamux version 72"],
  [frame(4, 0, 0), "yamux frame type 4"],
  [frame(goAway, 0, 0, 1), "yamux error 1"],
  [frame(windowUpdate, syn, 2), "the server opened a stream"],
  [frame(data, 0, 1, WINDOW_BYTES + 1), "a frame of 262145 bytes"],
])("a breach of the protocol is refused at its header (%#)", (bytes, message) => {
  const { session, open } = setUp();
  open();
  expect(() => session.receive(bytes)).toThrow(message);
});
