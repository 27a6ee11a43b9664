import { expect, test } from "vitest";
import { htmlChart, svgChart } from "../../src/load/chart.js";
import { ErrorTally } from "../../src/load/error-tally.js";
import { Latency, mergeLatencies } from "../../src/load/latency.js";
import { tablesOf, verdictOf } from "../../src/load/report.js";
import { judgeStep, limitOf, reportOf } from "../../src/load/verdict.js";
import { Counters } from "../../src/runtime/counters.js";

const none = mergeLatencies([]);
const held = {
  run: "tsagent-bench-0a0b0c0d",
  servers: [{ name: "s1", version: "1.7.3" }],
  plan: {
    nodes: 2,
    services: 1,
    flipsPerSecond: 5,
    churnPerMinute: 0,
    watchers: 1,
    durationMs: 2_000,
    maxLagMs: 250,
  },
  heldMs: 2_000,
  stoppedBecause: null,
  latencyMs: { joinToPassing: none, flipToWatcher: none, leaveToGone: none, eventLoopLag: none },
  flips: { asked: 100, made: 90 },
  replacements: { asked: 0, made: 0 },
  rates: { cpuPercent: 90 },
  serverFigures: { gossipQueue: null },
  steps: [],
  leaderChanges: 0,
  peakRssBytes: 1e8,
  ...{ falseFailures: 0, ghosts: 0, lostUpdates: 0, lateSeconds: 0 },
  ...{ errorKinds: [], incidents: [], leftBehind: [], problems: [], timeline: [] },
};

const problemsIn = (change, leftBehind = []) => {
  const whole = { ...held, latencies: {}, ...change };
  const part = { ...held, whole, steps: [], leftBehind };
  return reportOf(held.run, { ...held.plan, generators: 1 }, [], [part]).problems;
};

test("a load that was held has no problems", () => {
  expect(problemsIn({})).toEqual([]);
});

test.each([
  [{ falseFailures: 2 }, [], "2 false failures"],
  [{ flips: { asked: 100, made: 89 } }, [], "only 89 of 100 flips"],
  [{ lateSeconds: 1 }, [], "ran over 250ms late in 1 second,"],
  [{ rates: { cpuPercent: 97 } }, [], "used 97% of a core"],
  [{}, ["a", "b"], "force-leave`: a b"],
  [{}, null, "look for nodes named tsagent-bench-0a0b0c0d-*"],
])("%o with %o left behind is a problem", (change, leftBehind, text) => {
  expect(problemsIn(change, leftBehind)).toEqual([expect.stringContaining(text)]);
});

function encoded(count: number, ms: number) {
  const latency = new Latency();
  for (let sample = 0; sample < count; sample++) latency.record(ms);
  return latency.take("step");
}

test("histograms are added up, where averaging their percentiles would mislead", () => {
  expect(mergeLatencies([encoded(995, 2), encoded(5, 800), ""])).toEqual({
    samples: 1000,
    p50: 2,
    p99: 2,
    max: 800,
  });
});

test.each([
  [
    "the servers",
    { latencies: { flipToWatcher: encoded(10, 1_500), eventLoopLag: encoded(10, 5) } },
    "servers",
  ],
  ["a new leader", { leaderChanges: 1 }, "servers"],
  ["a fleet too small for its flips", { flips: { asked: 100, made: 50 } }, "generator"],
  ["flips that were few and lost", { flips: { asked: 100, made: 50 }, lostUpdates: 1 }, "servers"],
  ["a late generator", { lateSeconds: 1 }, "generator"],
  [
    "flips that waited in the generator",
    { latencies: { flipToWatcher: encoded(10, 1_100), eventLoopLag: encoded(10, 400) } },
    "generator",
  ],
])("a step that fails because of %s is laid at the right door", (_cause, change, gave) => {
  const plan = { ...held.plan, search: { maxFlipMs: 1_000, maxJoinMs: 10_000 } };
  const steps = [{}, change].map((each, nodes) =>
    judgeStep([{ ...held, latencies: {}, ...each }], { nodes }, plan),
  );
  expect(limitOf(steps, plan, false)).toMatchObject({ lastHeld: { nodes: 0 }, gave });
});

test("a search that a generator's death cut short claims neither that step nor a higher limit", () => {
  const plan = { ...held.plan, generators: 2, search: { raises: "flips", factor: 2, upTo: 10 } };
  const whole = { ...held, latencies: {} };
  const part = { ...held, whole, steps: [whole, { ...whole, heldMs: 500 }] };
  const report = reportOf(held.run, plan, [{ name: "b", host: "h", died: true }], [part]);
  expect(tablesOf(report)[0].map((row) => row.at(-1))).toEqual(["Outcome", "held", "cut short"]);
  expect(verdictOf(report).slice(1)).toEqual([
    "Interrupted before anything gave.",
    "Not held: the generator b on h died.",
  ]);
});

test("a peer's text stays text in a chart", () => {
  const text = '<script>"&\u0000';
  const errorKinds = [{ what: "failed", count: 1, example: text }];
  const page = htmlChart({ ...held, servers: [{ version: text }], problems: [text], errorKinds });
  expect(page).not.toContain("<script");
  expect(page.split("&#60;script&#62;&#34;&#38;\ufffd")).toHaveLength(5);
});

test("a run that ended before its first sample still has a chart", () => {
  expect(svgChart(held)).toContain("Held for 2s");
  expect(svgChart(held)).not.toMatch(/NaN|Infinity/);
});

test("errors are counted by kind, logged or not, and our own flips are none", () => {
  const counters = new Counters();
  const errors = new ErrorTally(counters);
  errors.warn({ check: "web" }, "check is now critical");
  errors.info({}, "joined the pool");
  for (const reason of ["first", "second"]) errors.warn({ check: "web", reason }, "not synced");
  counters.add("gossip_send_errors", 3);
  for (const error of ["EPERM", "ENOBUFS"]) errors.debug({ counter: "gossip_send_errors", error });
  expect(errors.kinds()).toEqual([
    { what: "gossip_send_errors", count: 3, example: "EPERM" },
    { what: "not synced", count: 2, example: "first" },
  ]);
  expect(errors.total).toBe(5);
});
