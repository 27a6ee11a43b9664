import { runInNewContext } from "node:vm";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { startFunctionCheck } from "../../src/library/function-check.js";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function start(run: (signal: AbortSignal) => unknown, definition = {}) {
  const results = [];
  const check = { run, intervalMs: 1_000, timeoutMs: 300 };
  return { results, stop: startFunctionCheck(definition, check, (result) => results.push(result)) };
}

const throwing = (thrown: unknown) => () => {
  throw thrown;
};

test.each([
  ["nothing", () => {}, "passing", ""],
  ["a string", async () => "fine", "passing", "fine"],
  ["a query's rows", () => ({ rows: [] }), "passing", ""],
  ["a 200", () => new Response("hi", { statusText: "OK" }), "passing", "HTTP 200 OK"],
  ["a 429", () => new Response(null, { status: 429 }), "warning", "HTTP 429"],
  ["a 503", () => new Response(null, { status: 503 }), "critical", "HTTP 503"],
  ["a redirect", () => ({ status: 302, data: "" }), "critical", "HTTP 302"],
  ["node:http's 500", () => ({ statusCode: 500, statusMessage: "Oops" }), "critical", "HTTP 500 Oops"],
  ["a returned error", () => new TypeError("down"), "critical", "down"],
  ["another realm's error", () => runInNewContext("new Error('down')"), "critical", "Error: down"],
  ["a misspelt status", () => ({ status: "critcal" }), "critical", expect.stringContaining('"critcal": use')],
  ["ok: false", () => ({ ok: false }), "critical", "the check returned ok: false"],
  ["a status", () => ({ status: "warning", output: "slow" }), "warning", "slow"],
  ["false", () => false, "critical", "the check returned false"],
  ["a throw", throwing(new Error("broken")), "critical", "broken"],
  ["a throw of no text", throwing(Object.create(null)), "critical", "the check threw"],
  ["a blocked thread", () => vi.advanceTimersByTime(301), "critical", "the check took longer than 300ms"],
])("%s", async (_, run, status, output) => {
  const { results } = start(run);
  await vi.advanceTimersByTimeAsync(0);
  expect(results).toEqual([{ status, output }]);
});

test("a run that hangs is aborted, and does not hold up the next", async () => {
  const signals: AbortSignal[] = [];
  const { results } = start((signal) => (signals.push(signal) === 1 ? new Promise(() => {}) : "back"));
  await vi.advanceTimersByTimeAsync(300);
  expect(signals[0].reason).toMatchObject({ code: "TIMEOUT" });
  await vi.advanceTimersByTimeAsync(1_000);
  expect(results.map(({ status }) => status)).toEqual(["critical", "passing"]);
});

test("a status that a threshold holds back still renews the TTL", async () => {
  const verdicts = [true, false, false, true];
  const { results } = start(() => verdicts.shift(), { failuresBeforeCritical: 2 });
  await vi.advanceTimersByTimeAsync(3_000);
  expect(results.map(({ status }) => status)).toEqual(["passing", "passing", "critical", "passing"]);
});

test("stopping aborts the run in progress, reports nothing and leaves no timer", async () => {
  let signal: AbortSignal;
  const { results, stop } = start((given) => new Promise(() => (signal = given)));
  stop();
  await vi.advanceTimersByTimeAsync(0);
  expect([signal.aborted, results, vi.getTimerCount()]).toEqual([true, [], 0]);
});

test("a response's unread body is released", async () => {
  const cancel = vi.fn();
  start(() => new Response(new ReadableStream({ cancel })));
  await vi.advanceTimersByTimeAsync(0);
  expect(cancel).toHaveBeenCalledOnce();
});
