import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttp2Server } from "node:http2";
import { createServer } from "node:net";
import { describe, expect, test } from "vitest";
import { newIp } from "../support/addresses.js";
import { defer } from "../support/cleanup.js";
import { manualCheck, runCheck } from "./run-check.js";
import { grpcRoutes, httpRoutes, serve } from "./targets.js";

const nobody = `${newIp()}:9`;
const critical = (output: string | RegExp) => ({ status: "critical", output: expect.stringMatching(output) });

describe("TCP", () => {
  test("passes on a connection, which it closes; `:port` is this machine", async () => {
    const server = createServer();
    const address = (await serve(server)).replace("127.0.0.1", "");
    const closed = once(server, "connection").then(([socket]) => once(socket, "close"));
    expect(await runCheck({ kind: "tcp", address })).toEqual({
      status: "passing",
      output: `TCP connect ${address}: Success`,
    });
    await closed;
  });

  test.each([
    [nobody, `^dial tcp ${nobody}: connect: connection refused$`],
    ["127.0.0.1", "missing port in address"],
    ["127.0.0.1:99999", "the port must be from 1 to 65535"],
  ])("%s is critical", async (address, output) => {
    expect(await runCheck({ kind: "tcp", address })).toEqual(critical(output));
  });

  test("a TLS handshake that stalls times out", async () => {
    const server = createServer();
    const check = manualCheck({ kind: "tcp", address: await serve(server), useTls: true });
    expect(await check.run(() => once(server, "connection"))).toEqual(critical(/i\/o timeout$/));
  });
});

describe("UDP", () => {
  test.each(["an answer", "silence"])("%s passes", async (behaviour) => {
    const socket = createSocket("udp4").bind(0, "127.0.0.1");
    defer(() => socket.close());
    await once(socket, "listening");
    const address = `127.0.0.1:${socket.address().port}`;
    if (behaviour === "an answer")
      socket.on("message", (_bytes, from) => socket.send("hi", from.port, from.address));
    const result = await manualCheck({ kind: "udp", address }).run(
      behaviour === "silence" ? () => once(socket, "message") : undefined,
    );
    expect(result).toEqual({ status: "passing", output: `UDP connect ${address}: Success` });
  });

  test("a closed port is critical", async () => {
    expect(await runCheck({ kind: "udp", address: nobody })).toEqual(critical(/read: connection refused$/));
  });
});

describe("gRPC", () => {
  test.each([
    ["", "passing", "^gRPC check .*: success$"],
    ["/up/v1", "passing", "/up/v1: success$"],
    ["/down", "critical", "/down serving status: NOT_SERVING$"],
    ["/unset", "critical", "serving status: UNKNOWN$"],
    ["/other", "critical", "^rpc error: code = NotFound desc = unknown service é$"],
    ["/garbage", "critical", "code = Internal desc = the reply is not a HealthCheckResponse"],
  ])("the service %j is %s", async (service, status, output) => {
    const target = (await serve(createHttp2Server(grpcRoutes))) + service;
    expect(await runCheck({ kind: "grpc", target })).toEqual({
      status,
      output: expect.stringMatching(output),
    });
  });

  test("a call that is not answered times out", async () => {
    const server = createHttp2Server(grpcRoutes);
    const check = manualCheck({ kind: "grpc", target: `${await serve(server)}/silent` });
    expect(await check.run(() => once(server, "stream"))).toEqual(critical("code = DeadlineExceeded"));
  });

  test.each([
    ["HTTP/1", () => createHttpServer(httpRoutes), "code = Unavailable"],
    ["plain HTTP/2", () => createHttp2Server((_in, out) => out.end("hi")), "HTTP status 200"],
    ["a flood", () => createHttp2Server((_in, out) => out.end(Buffer.alloc(1e6))), "over 65536 bytes"],
  ])("%s is critical", async (_name, create, output) => {
    expect(await runCheck({ kind: "grpc", target: await serve(create()) })).toEqual(critical(output));
  });
});

describe("H2 ping", () => {
  const ping = (address: string) => ({ kind: "h2ping", address, useTls: false });

  test("passes on HTTP/2, and asks for TLS by default", async () => {
    const address = await serve(createHttp2Server());
    expect(await runCheck(ping(address))).toEqual({ status: "passing", output: "HTTP2 ping was successful" });
    expect(await runCheck({ kind: "h2ping", address })).toEqual(
      critical(`^Failed to dial to ${address}: tls: `),
    );
  });

  test("fails on a closed port, on HTTP/1 and on silence", async () => {
    expect(await runCheck(ping(nobody))).toEqual(critical(`^Failed to dial to ${nobody}: .* refused$`));
    expect(await runCheck(ping(await serve(createHttpServer())))).toEqual(critical("^HTTP2 ping failed: "));
    const silent = createServer();
    const check = manualCheck(ping(await serve(silent)));
    const spoken = () => once(silent, "connection").then(([socket]) => once(socket, "data"));
    expect(await check.run(spoken)).toEqual(critical("^HTTP2 ping failed: context deadline exceeded$"));
  });
});
