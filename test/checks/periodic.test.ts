import { createServer } from "node:http";
import { expect, test } from "vitest";
import { startPeriodicCheck } from "../../src/checks/periodic.js";
import { Thresholds } from "../../src/checks/thresholds.js";
import { manualContext } from "../support/context.js";
import { INTERVAL_MS, manualCheck } from "./run-check.js";
import { serve } from "./targets.js";

const STATUSES = { p: "passing", w: "warning", c: "critical" } as const;

test.each([
  { limits: {}, results: "pcwp", reports: "pcwp" },
  { limits: { successBeforePassing: 3 }, results: "pcppcppp", reports: "pc--c--p" },
  { limits: { successBeforePassing: 2 }, results: "cwp", reports: "c-p" },
  { limits: { failuresBeforeCritical: 3 }, results: "cpccpccc", reports: "cp--p--c" },
  { limits: { failuresBeforeWarning: 2, failuresBeforeCritical: 4 }, results: "pccccp", reports: "p-wwcp" },
])("with $limits, the results $results are reported as $reports", ({ limits, results, reports }) => {
  const thresholds = new Thresholds(limits);
  expect([...results].map((result) => thresholds.record(STATUSES[result])?.[0] ?? "-").join("")).toBe(
    reports,
  );
});

test("first runs are spread over one interval", () => {
  const context = manualContext();
  const delays: number[] = [];
  const clock = { ...context.clock, after: (ms: number) => (delays.push(ms), () => {}) };
  const probe = { kind: "tcp", address: "127.0.0.1:1", intervalMs: 10_000 } as const;
  for (let count = 0; count < 100; count++)
    startPeriodicCheck({ ...context, clock }, { probe }, { outputMaxSize: 1 }, () => {});
  expect(new Set(delays.map((ms) => Math.floor(ms / 1000)))).toEqual(new Set([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]));
});

test("runs come an interval apart, obey the thresholds, and leave no timer when stopped", async () => {
  const codes = [200, 500, 500];
  const address = await serve(createServer((_request, response) => response.writeHead(codes.shift()!).end()));
  const check = manualCheck({ kind: "http", url: `http://${address}` }, { failuresBeforeCritical: 2 });

  expect((await check.run()).status).toBe("passing");
  expect(await check.run()).toBeUndefined();
  expect((await check.run()).status).toBe("critical");
  expect(check.clock.now()).toBe(2 * INTERVAL_MS);
  check.stop();
  expect(check.clock.pending).toBe(0);
});

test("an interval below a second is raised to one, with a warning", async () => {
  const check = manualCheck({ kind: "script", args: ["true"], intervalMs: 1 });
  await check.run();
  await check.run();
  expect(check.clock.now()).toBe(1_000);
  expect(check.log.lines).toMatchObject([{ level: "warn", fields: { check: "under-test" } }]);
});

test("stopping a check in mid-run closes its connection and reports nothing", async () => {
  const server = createServer();
  const check = manualCheck({ kind: "http", url: `http://${await serve(server)}` });
  check.clock.advance(0);
  await new Promise((resolve) =>
    server.on("request", ({ socket }) => {
      socket.on("close", resolve);
      check.stop();
    }),
  );
  expect([check.results, check.clock.pending]).toEqual([[], 0]);
});
