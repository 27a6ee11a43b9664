import { getEventListeners, once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { neverReached } from "../../../src/library/calling/never-reached.js";
import { eventually } from "../../support/eventually.js";
import { closedPort, favoured, instanceAt, serve, stage } from "./stage.js";

const pair = () => stage(favoured(instanceAt(1)), instanceAt(2));
const failsAtFirst = (error: unknown) => (instance) =>
  instance.port === 1 ? Promise.reject(error) : "second";
const errno = (code: string, syscall?: string) => Object.assign(new Error(code), { code, syscall });

// As docs/calling.md has it.
const getOrder = async ({ address, port }, signal) => {
  const [response] = await once(get({ host: address, port, path: "/orders/7", signal }), "response");
  if (response.statusCode !== 200) throw new Error(`status ${response.resume().statusCode}`);
  return text(response);
};

test("node:http gets another instance after a refusal", async () => {
  const api = await serve();
  const { call } = stage(favoured(await closedPort()), api.instance);
  expect(await call("api", getOrder)).toBe(String(api.port));
});

test("node:http gets another after a 503, or an answer that breaks off", async () => {
  const api = await serve();
  for (const answer of [
    (_, response) => response.writeHead(503).end(),
    (_, response) => response.write("a", () => response.destroy()),
  ]) {
    const { call } = stage(favoured((await serve(answer)).instance), api.instance);
    expect(await call("api", getOrder, { idempotent: true })).toBe(String(api.port));
  }
});

test.each([
  { error: errno("EHOSTUNREACH", "connect"), isRepeated: true },
  { error: new Error("wrapped", { cause: errno("ENOTFOUND") }), isRepeated: true },
  { error: new AggregateError([errno("ECONNREFUSED"), errno("ETIMEDOUT", "connect")]), isRepeated: true },
  { error: new AggregateError([errno("ECONNREFUSED"), errno("ECONNRESET", "read")]), isRepeated: false },
  { error: errno("EHOSTUNREACH", "read"), isRepeated: false },
  { error: "a string", isRepeated: false },
])("work that is not idempotent, after $error: repeated is $isRepeated", async ({ error, isRepeated }) => {
  const outcome = await pair()
    .call("api", failsAtFirst(error))
    .catch((thrown) => thrown);
  expect(outcome).toBe(isRepeated ? "second" : error);
});

test("a POST is not repeated when the refusal came from where it was redirected", async () => {
  const location = `http://127.0.0.1:${(await closedPort()).port}/`;
  const redirect = (_, response) => response.writeHead(303, { location }).end();
  const all = [await serve(redirect), await serve(redirect)];
  const { call, outcomes } = stage(favoured(await closedPort()), ...all.map(({ instance }) => instance));
  const post = ({ address, port }) => fetch(`http://${address}:${port}/`, { method: "POST" });
  await expect(call("api", post)).rejects.toMatchObject({ cause: { code: "ECONNREFUSED" } });
  expect(all.flatMap(({ requests }) => requests)).toHaveLength(1);
  expect(outcomes()).toEqual(["unreached", "failed"]);
});

const refused = (more: object) => Object.assign(errno("ECONNREFUSED"), more);
const timedOut = (peer: string) => ({
  code: "UND_ERR_CONNECT_TIMEOUT",
  message: `Connect Timeout Error (attempted address: ${peer}, timeout: 10000ms)`,
});
test.each([
  [{}, refused({ address: "127.0.0.1", port: 1 }), true],
  [{}, refused({ address: "127.0.0.2", port: 1 }), false],
  [{}, refused({ address: "127.0.0.1", port: 9 }), false],
  [{ ports: { admin: 9 } }, refused({ address: "127.0.0.1", port: 9 }), true],
  [{ port: 0 }, refused({ address: "127.0.0.1", port: 9 }), true],
  [{ address: "localhost" }, refused({ address: "::1", port: 1 }), true],
  [{ address: "0:0::1" }, refused({ message: "connect ECONNREFUSED ::1:1" }), true],
  [{}, refused({ message: "connect ECONNREFUSED 127.0.0.1:11" }), false],
  [{}, refused({ cause: refused({ port: 9 }) }), false],
  [{}, timedOut("127.0.0.1:1"), true],
  [{}, timedOut("other.test:1"), false],
  [{ address: "DB.test" }, { code: "ENOTFOUND", hostname: "db.test" }, true],
  [{ address: "db.test" }, { code: "ENOTFOUND", message: "getaddrinfo ENOTFOUND other.test" }, false],
])("an instance with %j was never reached, by %j: %s", (more, error, expected) => {
  expect(neverReached(error, instanceAt(1, more))).toBe(expected);
});

test("after an outage, an instance that has answered again takes every request", async () => {
  const { call } = stage(instanceAt(1), instanceAt(2));
  const refuse = () => Promise.reject(errno("ECONNREFUSED"));
  for (let sent = 0; sent < 50; sent++) await expect(call("api", refuse)).rejects.toThrow();
  const ask = () => call("api", failsAtFirst(errno("ECONNREFUSED")));
  await eventually(ask);
  for (let sent = 0; sent < 200; sent++) expect(await ask()).toBe("second");
});

test("idempotent work is repeated after any error but an answer", async () => {
  const work = failsAtFirst(new Error("syntax"));
  expect(await pair().call("api", work, { idempotent: true })).toBe("second");
  const { call, outcomes } = pair();
  await expect(call("api", work, { idempotent: true, isFailure: () => false })).rejects.toThrow("syntax");
  expect(outcomes()).toEqual(["answered"]);
});

test("an attempt ends on its timeout or the caller's signal, though the work ignores its own", async () => {
  const signals = [];
  const work = (instance, signal) =>
    instance.port === 1 ? new Promise(() => signals.push(signal)) : "second";
  expect(await pair().call("api", work, { attemptTimeout: 5, idempotent: true })).toBe("second");
  await expect(pair().call("api", work, { attemptTimeout: "5ms" })).rejects.toMatchObject({
    code: "TIMEOUT",
  });
  const stopping = new AbortController();
  const { signal } = stopping;
  const stop = (...args) => (queueMicrotask(() => stopping.abort()), work(...args));
  await expect(pair().call("api", stop, { signal, idempotent: true })).rejects.toMatchObject({
    code: "ABORTED",
  });
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true, true]);
  expect(getEventListeners(signal, "abort")).toEqual([]);
});

test("in an outage, retries add about a fifth to the load", async () => {
  const { call, counters } = stage(...[1, 2, 3].map((port) => instanceAt(port)));
  let attempts = 0;
  const work = () => Promise.reject(new Error(`down at attempt ${++attempts}`));
  await Promise.allSettled(Array.from({ length: 1_000 }, () => call("api", work, { idempotent: true })));
  expect(attempts).toBeGreaterThan(1_100);
  expect(attempts).toBeLessThanOrEqual(1_250);
  expect(counters.get("calls_failed")).toBe(1_000);
});

test("a burst that meets a dead instance loses nothing to the budget", async () => {
  const { call } = stage(favoured(instanceAt(1)), instanceAt(2));
  const work = failsAtFirst(errno("ECONNREFUSED"));
  const results = await Promise.all(Array.from({ length: 1_000 }, () => call("api", work)));
  expect(new Set(results)).toEqual(new Set(["second"]));
});

test("mistakes have stable codes", async () => {
  const { call } = stage();
  const mistakes = [
    call("", () => {}),
    call("api"),
    call("api", () => {}, { retries: 1 }),
    call("api", () => {}),
  ];
  const codes = (await Promise.allSettled(mistakes)).map(({ reason }) => reason.code);
  expect(codes).toEqual(["INVALID_ARGUMENT", "INVALID_ARGUMENT", "INVALID_ARGUMENT", "NO_INSTANCES"]);
});
