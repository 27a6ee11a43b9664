import { describe, expect, test } from "vitest";
import {
  type Event,
  hasJoined,
  isAnnounced,
  next,
  phaseOf,
  type Running,
  type State,
} from "../../../src/agent/membership/machine.js";
import { TsagentError } from "../../../src/runtime/errors.js";

const problem = new TsagentError("JOIN_FAILED", "no answer");
const earlier = new TsagentError("NO_SERVERS", "tried 10.0.0.1");
const failed = { problem, cutOff: false, retryMax: 0 };

/** One sample of each event. A row's name may add `+flag` or `-flag`, to turn one of its fields on or off. */
const EVENTS: { [Type in Event["type"]]: Omit<Event & { type: Type }, "type"> } = {
  start: { hasPeers: true },
  leave: {},
  close: {},
  standAside: { problem },
  announced: {},
  withdrawn: {},
  admitted: { wasListed: false, hasServer: true },
  admissionFailed: { problem },
  attemptDue: { hasPeers: true },
  attemptSucceeded: { serverAnswers: true, stale: false },
  attemptFoundNobody: {},
  attemptFailed: failed,
  invited: {},
  nameContested: {},
  mislisted: {},
  lastServerLost: {},
  serverAppeared: {},
  keysChanged: {},
  dropped: {},
  pruned: {},
  paused: {},
  wentStale: {},
};

function eventOf(row: string): Event {
  const [type, sign, flag] = row.split(/([+-])/);
  return { type, ...EVENTS[type], ...(flag && { [flag]: sign === "+" }) };
}

const running = (name: string, more: Partial<Running> = {}) =>
  ({ name, attempt: "idle", failures: 0, ...more }) as Running;

/** A cell is what the column becomes, or `.` if it stays, followed by the effects. */
function testTable(table: string, stateOf: (column: string) => State, valueOf: (state) => string) {
  const cellsOf = (line: string) => line.split("|").map((cell) => cell.trim());
  const [[, ...columns], ...rows] = table.trim().split("\n").map(cellsOf);

  test("has every event", () => {
    expect(new Set(rows.map(([row]) => eventOf(row).type))).toEqual(new Set(Object.keys(EVENTS)));
  });
  test.each(rows)("%s", (row, ...expected) => {
    const actual = columns.map((column) => {
      const { state, effects } = next(Object.freeze(stateOf(column)), eventOf(row));
      const value = valueOf(state) === column ? "." : valueOf(state);
      return [value, ...effects.map(({ type }) => type.replace(/^attempt(After)?/, ""))].join(" ");
    });
    expect(actual).toEqual(expected);
  });
}

describe("each state, between attempts", () => {
  testTable(
    `
    event                  | joining           | announcing           | member            | verifying            | rejoining         | reclaiming
    start                  | . Now             | . Now                | . Now             | . Now                | . Now             | . Now
    leave                  | leaving leavePool | leaving leavePool    | leaving leavePool | leaving leavePool    | leaving leavePool | leaving leavePool
    close                  | left              | left                 | left              | left                 | left              | left
    standAside             | .                 | .                    | aside withdraw    | .                   | .                 | .
    announced              | announcing        | .                    | .                 | .                    | verifying         | member
    withdrawn              | .                 | joining              | reclaiming        | rejoining            | .                 | .
    admitted               | .                 | member               | . reportDropped   | member reportDropped | .                 | .
    admitted+wasListed     | .                 | member broadcastJoin | .                 | member               | .                 | .
    admissionFailed        | .                 | .                    | .                 | .                    | .                 | rejoining Soon
    attemptDue             | . Now             | . Now                | . Now             | . Now                | . Now             | . Now
    attemptSucceeded       | .                 | .                    | .                 | .                    | .                 | .
    attemptFoundNobody     | .                 | .                    | verifying         | .                    | .                 | rejoining
    attemptFailed          | . Backoff         | . Backoff            | . Backoff         | . Backoff            | . Backoff         | rejoining Backoff
    attemptFailed+cutOff   | . Backoff         | . Backoff            | verifying Backoff | . Backoff            | . Backoff         | rejoining Backoff
    invited                | . Soon            | . Soon               | . Soon            | . Soon               | . Soon            | . Soon
    nameContested          | . Soon            | . Soon               | . Soon            | . Soon               | . Soon            | . Soon
    mislisted              | . Soon            | . Soon               | . Soon            | . Soon               | . Soon            | . Soon
    lastServerLost         | . Soon            | . Soon               | . Soon            | . Soon               | . Soon            | . Soon
    serverAppeared         | .                 | .                    | .                 | .                    | .                 | .
    keysChanged            | . Soon            | . Soon               | .                 | . Soon               | . Soon            | .
    dropped                | . Soon reportDropped | . Soon reportDropped | . Soon reportDropped | . Soon reportDropped | . Soon reportDropped | . Soon reportDropped
    pruned                 | . awaitPrune      | . awaitPrune         | . awaitPrune      | . awaitPrune         | . awaitPrune      | . awaitPrune
    paused                 | . Soon            | . Soon               | verifying Soon    | . Soon               | . Soon            | rejoining Soon
    wentStale              | . Soon            | . Soon               | . Soon            | . Soon               | . Soon            | . Soon
    `,
    running,
    ({ name }) => name,
  );
});

describe("each stage of an attempt, in an agent that has a problem", () => {
  testTable(
    `
    event                  | off               | idle                 | running              | repeat
    start                  | running Now       | running Now          | .                    | .
    start-hasPeers         | idle              | .                    | .                    | .
    leave                  | leaving leavePool | leaving leavePool    | leaving leavePool    | leaving leavePool
    close                  | left              | left                 | left                 | left
    standAside             | .                 | .                    | .                    | .
    announced              | .                 | .                    | .                    | .
    withdrawn              | .                 | .                    | .                    | .
    admitted               | .                 | .                    | .                    | .
    admissionFailed        | .                 | .                    | .                    | .
    attemptDue             | .                 | running Now          | .                    | .
    attemptDue-hasPeers    | .                 | .                    | .                    | .
    attemptSucceeded       | idle              | .                    | idle                 | idle Soon
    attemptSucceeded+stale | idle Soon         | . Soon               | idle Soon            | idle Soon
    attemptFoundNobody     | idle              | .                    | idle                 | idle
    attemptFailed          | idle Backoff      | . Backoff            | idle Backoff         | idle Backoff
    invited                | .                 | . Soon               | repeat               | .
    nameContested          | .                 | . Soon               | repeat               | .
    mislisted              | .                 | . Soon               | repeat               | .
    lastServerLost         | .                 | . Soon               | repeat               | .
    serverAppeared         | .                 | . Soon               | repeat               | .
    keysChanged            | .                 | . Soon               | repeat               | .
    dropped                | . reportDropped   | . Soon reportDropped | repeat reportDropped | . reportDropped
    pruned                 | . awaitPrune      | . awaitPrune         | . awaitPrune         | . awaitPrune
    paused                 | .                 | . Soon               | repeat               | .
    wentStale              | .                 | . Soon               | .                    | .
    `,
    (attempt) => running("announcing", { attempt, problem } as Partial<Running>),
    ({ name, attempt }) => attempt ?? name,
  );
});

describe.each(Object.keys(EVENTS))("%s", (type) => {
  test.each([
    ["joining", {}],
    ["announcing", { withdrawn: "joining", admitted: "member" }],
    ["member", { withdrawn: "reclaiming" }],
    ["verifying", { withdrawn: "rejoining", admitted: "member" }],
    ["rejoining", {}],
    ["reclaiming", {}],
    ["aside", {}],
  ] as const)("has no effect while leaving from %s", (from, moves) => {
    const state = type === "close" ? { name: "left" } : { name: "leaving", from: moves[type] ?? from };
    expect(next({ name: "leaving", from }, eventOf(type))).toEqual({ state, effects: [] });
  });

  test("does nothing once we have left", () => {
    expect(next({ name: "left" }, eventOf(type))).toEqual({ state: { name: "left" }, effects: [] });
  });
});

describe("a member that stands aside", () => {
  const { state: aside } = next(running("member"), eventOf("standAside"));
  const ENDINGS = ["start", "leave", "close"];

  test.each(Object.keys(EVENTS).filter((type) => !ENDINGS.includes(type)))("stays so on %s", (type) => {
    const { state, effects } = next(aside, eventOf(type));
    expect(state.name).toBe("aside");
    expect(effects).not.toContainEqual({ type: "attemptNow" });
  });

  test.each([
    ["start", "rejoining", ["attemptNow"]],
    ["leave", "leaving", ["leavePool"]],
    ["close", "left", []],
  ])("ends that on %s", (type, name, effects) => {
    expect(next(aside, eventOf(type))).toMatchObject({
      state: { name },
      effects: effects.map((each) => ({ type: each })),
    });
  });

  test("does not begin to during an attempt", () => {
    expect(next(running("member", { attempt: "running" }), eventOf("standAside")).effects).toEqual([]);
  });
});

describe("failures", () => {
  test("are counted until an attempt succeeds", () => {
    const { state, effects } = next(running("joining", { failures: 2 }), eventOf("attemptFailed"));
    expect(effects).toEqual([{ type: "attemptAfterBackoff", failures: 3 }]);
    expect(next(state, eventOf("attemptSucceeded")).state).toMatchObject({ failures: 0 });
  });

  test("keep their backoff when the view goes stale", () => {
    expect(next(running("member", { failures: 1 }), eventOf("wentStale")).effects).toEqual([]);
  });

  test.each([
    ["joining", 1, "attemptAfterBackoff", "idle"],
    ["joining", 2, "giveUp", "off"],
    ["announcing", 2, "giveUp", "off"],
    ["member", 2, "attemptAfterBackoff", "idle"],
    ["rejoining", 2, "attemptAfterBackoff", "idle"],
  ])("with retryMax 3, one more in %s after %i gives %s", (name, failures, type, attempt) => {
    const step = next(running(name, { failures }), { type: "attemptFailed", ...failed, retryMax: 3 });
    expect(step).toMatchObject({ state: { attempt }, effects: [{ type }] });
  });
});

test.each([
  ["admitted", undefined],
  ["admitted-hasServer", earlier],
  ["attemptSucceeded", undefined],
  ["attemptSucceeded-serverAnswers", earlier],
  ["attemptFoundNobody", undefined],
  ["attemptFailed", problem],
  ["admissionFailed", earlier],
  ["paused", undefined],
])("a member's problem after %s", (row, expected) => {
  const { state } = next(running("member", { problem: earlier }), eventOf(row));
  expect((state as Running).problem).toBe(expected);
});

test("admission to a pool without a server is a problem", () => {
  const { state } = next(running("announcing", { problem }), eventOf("admitted-hasServer"));
  expect(state).toMatchObject({ name: "member", problem: { code: "NO_SERVERS" } });
});

test.each([
  ["joining", false, false, "joining", "alone"],
  ["announcing", true, false, "joining", "alone"],
  ["member", true, true, "member", "member"],
  ["verifying", true, true, "joining", "alone"],
  ["rejoining", false, true, "joining", "alone"],
  ["reclaiming", false, true, "member", "member"],
])("%s: announced %s, has joined %s, shown as %s, or without peers as %s", (name, ...expected) => {
  const state = running(name);
  const leaving = next(state, { type: "leave" }).state;
  expect([isAnnounced(state), hasJoined(state), phaseOf(state, true), phaseOf(state, false)]).toEqual(
    expected,
  );
  expect([isAnnounced(leaving), hasJoined(leaving)]).toEqual(expected.slice(0, 2));
});
