import { once } from "node:events";
import { createServer as createHttp2Server } from "node:http2";
import { createServer } from "node:net";
import { Duplex } from "node:stream";
import { expect, test } from "vitest";
import { Tokens } from "../../../src/acl/tokens.js";
import { Freshness } from "../../../src/discovery/freshness/freshness.js";
import { serviceQuery, Watches } from "../../../src/discovery/watches.js";
import { stringifyJson } from "../../../src/http/messages/json.js";
import { sharedInstancesJson } from "../../../src/http/messages/instance-list.js";
import { serviceHealthJson } from "../../../src/http/messages/shapes.js";
import { StreamClient } from "../../../src/rpc/stream/client.js";
import { TICK_MS } from "../../../src/rpc/stream/session.js";
import { createContext } from "../../../src/runtime/context.js";
import { Topic } from "../../../src/runtime/topic.js";
import { waitFor } from "../../../src/runtime/wait.js";
import { defer } from "../../support/cleanup.js";
import { manualContext } from "../../support/context.js";
import { passingChecks } from "../../support/discovery.js";
import { eventually } from "../../support/eventually.js";
import { CAPTURED, framesOf } from "./captured.js";

const REQUEST = { service: "db", datacenter: "dc1", token: "anonymous", index: 0 };
const HEADERS = { ":status": 200, "content-type": "application/grpc" };

/** An RPC port that takes the gRPC byte, and hands each subscription to the test. */
async function startRpcPort({ closesAtOnce = false } = {}) {
  const calls = [];
  const sockets = [];
  const grpc = createHttp2Server().on("stream", (stream) => {
    const body = [];
    stream.on("error", () => {}).on("data", (chunk) => body.push(chunk));
    stream.on("end", () => calls.push({ stream, request: Buffer.concat(body) }));
  });
  const port = createServer((socket) => {
    sockets.push(socket.on("error", () => {}));
    socket.once("readable", () => {
      if (closesAtOnce || socket.read(1)?.[0] !== 8) return socket.destroy();
      grpc.emit(
        "connection",
        Duplex.from({ readable: socket, writable: socket }).on("error", () => {}),
      );
    });
  });
  await once(port.listen(0, "127.0.0.1"), "listening");
  defer(() => [port.close(), ...sockets.map((socket) => socket.destroy())]);
  const server = { name: "s1", host: "127.0.0.1", port: port.address().port, useTls: false, streams: true };
  const answer = async (at: number, headers = {}) => {
    const call = await eventually(() => calls[at] ?? false);
    const isRefusal = "grpc-status" in headers;
    call.stream.respond(
      { ...HEADERS, ...headers },
      isRefusal ? { endStream: true } : { waitForTrailers: true },
    );
    return call;
  };
  return { server, sockets, answer };
}

function streamClient(context) {
  const client = new StreamClient(context, {});
  defer(() => client.close());
  return client;
}

/** A stream cannot tell a map that is empty from one that is absent, and Consul's client gives null for both. */
const asJson = (text: string) =>
  JSON.parse(text, (key, value) =>
    /Meta|TaggedAddresses/.test(key) && value && !Object.keys(value).length ? null : value,
  );

test("the frames of Consul 1.16.4 give what its blocking queries gave, in the same order, through a restore", async () => {
  const { server, answer } = await startRpcPort();
  const context = createContext();
  const client = streamClient(context);
  let step = CAPTURED.steps[0];
  const upstream = {
    datacenter: "dc1",
    list: () => [server],
    listChanged: new Topic(),
    subscribe: (...request) => client.subscribe(...request),
    call: passingChecks((_method, { TagFilter }, { signal }) =>
      TagFilter ? { Index: step.reply.Index } : waitFor(() => () => {}, signal),
    ),
  };
  const watches = new Watches({
    context,
    upstream,
    freshness: new Freshness(context, upstream, new Tokens()),
  });
  defer(() => watches.close());
  let state;
  watches.watch(serviceQuery("db"), (latest) => (state = latest));
  const replay = async ({ stream }, next) => {
    step = next;
    stream.write(Buffer.concat(framesOf(step)));
    await eventually(() => state?.reply.Index === step.reply.Index);
    const blocking = stringifyJson(step.reply.Nodes.map((instance) => serviceHealthJson(instance)));
    expect(asJson(String(sharedInstancesJson(state.reply.Nodes).bytes)), step.name).toEqual(asJson(blocking));
  };

  const first = await answer(0);
  expect(first.request.toString("base64")).toBe(CAPTURED.request);
  const changeCounts = [];
  for (const each of CAPTURED.steps) {
    await replay(first, each);
    changeCounts.push(state.changes?.length);
  }
  expect(changeCounts).toEqual([undefined, 1, 1, 2, 1, 2]);
  first.stream.on("wantTrailers", () => first.stream.sendTrailers(CAPTURED.trailers)).end();
  await replay(await answer(1), CAPTURED.afterRestore);
  expect(state.reply.Nodes).toHaveLength(4);
});

test.each([
  ["12", "unknown service subscribe.StateChangeSubscription", "UNSUPPORTED"],
  ["2", "ACL not found", "TOKEN_NOT_FOUND"],
  ["8", "rate limit exceeded", "RATE_LIMITED"],
  ["2", "100%25 broken", "SERVER_ERROR"],
])("the status %s, %s, is %s", async (status, text, code) => {
  const { server, answer } = await startRpcPort();
  const ending = streamClient(createContext()).subscribe(
    server,
    REQUEST,
    () => {},
    new AbortController().signal,
  );
  await answer(0, { "grpc-status": status, "grpc-message": text });
  await expect(ending).rejects.toMatchObject({ code, message: expect.stringContaining(decodeURI(text)) });
});

test("a server that closes the connection without a word does not stream", async () => {
  const { server } = await startRpcPort({ closesAtOnce: true });
  const ending = streamClient(createContext()).subscribe(
    server,
    REQUEST,
    () => {},
    new AbortController().signal,
  );
  await expect(ending).rejects.toMatchObject({ code: "UNSUPPORTED" });
});

test("subscriptions share a connection, which is given up when it falls silent", async () => {
  const { server, sockets, answer } = await startRpcPort();
  const context = manualContext();
  const client = streamClient(context);
  const endings = [0, 1].map(() =>
    client.subscribe(server, REQUEST, () => {}, new AbortController().signal).catch(({ code }) => code),
  );
  await answer(1);
  expect(sockets).toHaveLength(1);
  context.clock.advance(4 * TICK_MS);
  expect(await Promise.all(endings)).toEqual(["TIMEOUT", "TIMEOUT"]);
  expect(context.clock.pending).toBe(0);
});

test("a subscription that is already cancelled opens no connection, whose failure nobody would handle", async () => {
  const { server } = await startRpcPort();
  const context = manualContext();
  const subscribing = streamClient(context).subscribe(server, REQUEST, () => {}, AbortSignal.abort());
  await expect(subscribing).rejects.toMatchObject({ code: "ABORTED" });
  expect(context.clock.pending).toBe(0);
});
