import { getEventListeners, once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { closedPort, favoured, instanceAt, serve, stage } from "./stage.js";

const pair = () => stage(favoured(instanceAt(1)), instanceAt(2));
const failsAtFirst = (error: unknown) => (instance) =>
  instance.port === 1 ? Promise.reject(error) : "second";
const errno = (code: string, syscall?: string) => Object.assign(new Error(code), { code, syscall });

test("node:http gets another instance after a refusal", async () => {
  const api = await serve();
  const { call } = stage(favoured(await closedPort()), api.instance);
  const body = await call("api", async ({ address, port }, signal) => {
    const [response] = await once(get({ host: address, port, path: "/orders/7", signal }), "response");
    return text(response);
  });
  expect(body).toBe(String(api.port));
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
