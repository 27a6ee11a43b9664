import { expect, test } from "vitest";
import { next, progressOf } from "../../src/catalog/sync-machine.js";
import { CatalogMoved } from "../../src/catalog/verdicts.js";
import { TsagentError } from "../../src/runtime/errors.js";

const now = 100_000;
const reason = new TsagentError("JOIN_FAILED", "not in the pool");
const timeout = new TsagentError("TIMEOUT", "no answer");
const schedule = { compareAt: now + 60_000, recheckAt: 0, wasListed: true, catchingUp: false, failures: 0 };
const failing = { ...schedule, compareAt: now - 1, failures: 1, obstacle: timeout };

const STATES = {
  paused: { reason },
  pausing: { reason },
  resuming: { schedule },
  idle: { schedule },
  comparing: { schedule },
  writing: { schedule },
  backingOff: { schedule: failing, retryAt: now + 100 },
  stopped: { reason },
};
const EVENTS = {
  resume: {},
  pause: { reason },
  stop: { reason },
  refuted: {},
  compareBy: { at: now + 10 },
  wake: { writeAt: 0 },
  compared: { sighting: "member", periodicAt: now + 90_000 },
  wrote: {},
  failed: { cause: timeout, jitter: 1 },
};

const step = (name, type, state = {}, event = {}) =>
  next({ name, ...STATES[name], ...state }, { type, now, ...EVENTS[type], ...event });

/** The next state and its effects. A pair that is not named here changes neither. */
const TABLE = {
  paused: { resume: "idle wakeAt", stop: "stopped" },
  pausing: { resume: "resuming", stop: "stopped", compared: "paused", wrote: "paused", failed: "paused" },
  resuming: {
    pause: "pausing",
    stop: "stopped",
    compared: "idle wakeAt",
    wrote: "idle wakeAt",
    failed: "backingOff reportFailure wakeAt",
  },
  idle: {
    pause: "paused",
    stop: "stopped",
    refuted: "idle wakeAt",
    compareBy: "idle wakeAt",
    wake: "writing write",
  },
  comparing: {
    pause: "pausing",
    stop: "stopped",
    compared: "idle wakeAt",
    failed: "backingOff reportFailure wakeAt",
  },
  writing: {
    pause: "pausing",
    stop: "stopped",
    wrote: "idle wakeAt",
    failed: "backingOff reportFailure wakeAt",
  },
  backingOff: {
    pause: "paused",
    stop: "stopped",
    refuted: "backingOff wakeAt",
    compareBy: "backingOff wakeAt",
    wake: "backingOff wakeAt",
  },
  stopped: {},
};

test.each(Object.keys(STATES).flatMap((name) => Object.keys(EVENTS).map((type) => [name, type])))(
  "%s, on %s",
  (name, type) => {
    const { state, effects } = step(name, type);
    expect([state.name, ...effects.map((effect) => effect.type)].join(" ")).toBe(TABLE[name][type] ?? name);
  },
);

test("a comparison that is asked for during another is not lost", () => {
  const asked = step("comparing", "compareBy").state;
  expect(step("comparing", "compared", asked).state.schedule.compareAt).toBe(now + 10);
});

test("a follower may answer only when nothing is known to be amiss", () => {
  const allowsStale = (changes, writeAt) =>
    step("idle", "wake", { schedule: { ...schedule, compareAt: now, ...changes } }, { writeAt }).effects[0]
      .allowStale;
  expect(allowsStale({}, Infinity)).toBe(true);
  expect(allowsStale({}, 0)).toBe(false);
  expect(allowsStale({ wasListed: false }, Infinity)).toBe(false);
  expect(allowsStale({ failures: 1 }, Infinity)).toBe(false);
});

test("a timeout is retried with a comparison, and owes another 15 s later", () => {
  const failed = step("writing", "failed").state;
  expect(progressOf(failed).obstacle).toBe(timeout);
  const retried = step("backingOff", "wake", failed, { now: failed.retryAt }).state;
  expect(retried).toMatchObject({ name: "comparing", schedule: { compareAt: now + 15_000 } });
});

test("a node that the leader has dropped prompts it at once, and then not for 30 s", () => {
  const missing = { cause: new CatalogMoved(true) };
  const first = step("writing", "failed", {}, missing);
  expect(first.effects[0]).toEqual({ type: "promptLeader" });
  const again = step(
    "writing",
    "failed",
    { schedule: first.state.schedule },
    { ...missing, now: now + 29_999 },
  );
  expect(again.effects).not.toContainEqual({ type: "promptLeader" });
});

test("the step from before a pause does not count as the first sync after it", () => {
  const resuming = step("pausing", "resume").state;
  expect(step("resuming", "wrote", resuming).state.schedule).toMatchObject({
    catchingUp: true,
    compareAt: now,
  });
});
