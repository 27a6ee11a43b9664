import { describe, expect, test } from "vitest";
import { mergeLatencies } from "../../src/load/latency.js";
import { Ledger } from "../../src/load/ledger.js";
import { ManualClock } from "../support/manual-clock.js";

const DEADLINE_MS = 1_000;

const serfHealth = (Status = "passing", ModifyIndex = 7) => ({ CheckID: "serfHealth", Status, ModifyIndex });
const checkOf = ({ checkId, result }) => ({ CheckID: checkId, Status: result.status, Output: result.output });
const listingOf = (instance) => [
  { Node: { Node: instance.node }, Checks: [serfHealth(), checkOf(instance)] },
];

/** A ledger with one node of two services, which the catalog showed as passing after 40 ms. */
function withOneNode() {
  const clock = new ManualClock();
  const ledger = new Ledger(clock, DEADLINE_MS);
  const tracked = ledger.track("n1", ["web", "db"]);
  const catalogAgrees = (health = serfHealth()) =>
    ledger.sawNode(tracked, [health, ...tracked.instances.map(checkOf)]);
  const passDeadline = () => {
    clock.advance(DEADLINE_MS + 1);
    ledger.sweep();
  };
  ledger.sawNode(tracked, []);
  ledger.sawNode(tracked, [serfHealth(), checkOf(tracked.instances[0])]);
  clock.advance(40);
  catalogAgrees();
  return { clock, ledger, tracked, web: tracked.instances[0], catalogAgrees, passDeadline };
}

test("a join is timed to its last service, a flip to each watcher, and a leave to the node's removal", () => {
  const { clock, ledger, tracked, web, catalogAgrees, passDeadline } = withOneNode();
  const [quick, slow] = [ledger.addWatcher("web"), ledger.addWatcher("web")];
  ledger.addWatcher("db");
  ledger.flip(web);
  clock.advance(3);
  catalogAgrees();
  ledger.sawService(quick, listingOf(web));
  expect([ledger.canFlip(web), ledger.settled]).toEqual([false, false]);
  clock.advance(4);
  ledger.sawService(slow, listingOf(web));
  expect([ledger.canFlip(web), ledger.settled]).toEqual([true, true]);

  ledger.beginLeave(tracked);
  ledger.sawNode(tracked, [serfHealth()]);
  clock.advance(25);
  ledger.sawNode(tracked, []);
  passDeadline();

  expect(mergeLatencies([ledger.joinToPassing.take("run")])).toEqual({
    samples: 1,
    p50: 40,
    p99: 40,
    max: 40,
  });
  expect(mergeLatencies([ledger.flipToWatcher.take("run")])).toEqual({ samples: 2, p50: 3, p99: 7, max: 7 });
  expect(mergeLatencies([ledger.leaveToGone.take("run")])).toEqual({ samples: 1, p50: 25, p99: 25, max: 25 });
  expect(ledger).toMatchObject({ falseFailures: 0, lostUpdates: 0, incidents: [], trackedCount: 0 });
});

describe("lost updates", () => {
  test("a flip that reaches nobody is lost once, and only after the deadline", () => {
    const { clock, ledger, web, passDeadline } = withOneNode();
    ledger.addWatcher("web");
    ledger.flip(web);
    clock.advance(DEADLINE_MS);
    ledger.sweep();
    expect(ledger.lostUpdates).toBe(0);
    passDeadline();
    passDeadline();
    expect(ledger).toMatchObject({ lostUpdates: 1, settled: true });
    expect(ledger.incidents).toMatchObject([
      { node: "n1", what: "the catalog does not show web as critical" },
    ]);
  });

  test("an old reply with the same status does not pass for the flip", () => {
    const { ledger, web, catalogAgrees, passDeadline } = withOneNode();
    const old = listingOf(web);
    ledger.flip(web);
    catalogAgrees();
    const watcher = ledger.addWatcher("web");
    ledger.flip(web);
    catalogAgrees();
    ledger.sawService(watcher, old);
    passDeadline();
    expect(ledger.incidents).toMatchObject([{ what: "a watcher does not show web as passing" }]);
  });

  test("so are a registration that never arrives, and one that the catalog later drops", () => {
    const { ledger, tracked, web, passDeadline } = withOneNode();
    ledger.track("n2", ["web"]);
    ledger.sawNode(tracked, [serfHealth(), checkOf(web)]);
    passDeadline();
    expect(ledger.incidents.map(({ node }) => node)).toEqual(["n2", "n1"]);
    expect(ledger.lostUpdates).toBe(2);
  });

  test("a flip is not owed to a watcher that has gone, nor by a node that has", () => {
    const { ledger, tracked, web, catalogAgrees, passDeadline } = withOneNode();
    const watcher = ledger.addWatcher("web");
    ledger.flip(web);
    catalogAgrees();
    ledger.removeWatcher(watcher);
    expect(ledger.settled).toBe(true);
    ledger.flip(web);
    ledger.beginLeave(tracked);
    passDeadline();
    expect(ledger.lostUpdates).toBe(0);
  });
});

describe("false failures", () => {
  test.each([
    [
      "seen, and then over",
      [serfHealth("critical", 8), serfHealth("critical", 8), serfHealth("passing", 9)],
      1,
    ],
    ["over before we looked", [serfHealth("passing", 9), serfHealth("passing", 9)], 1],
    ["twice", [serfHealth("critical", 8), serfHealth("passing", 9), serfHealth("critical", 10)], 2],
  ])("%s", (_, healths, expected) => {
    const { ledger, catalogAgrees } = withOneNode();
    for (const health of healths) catalogAgrees(health);
    expect(ledger.falseFailures).toBe(expected);
  });

  test("being dropped from the catalog is one, and so is a leave that is taken for a failure", () => {
    const { ledger, tracked, catalogAgrees } = withOneNode();
    ledger.sawNode(tracked, []);
    catalogAgrees(serfHealth("passing", 20));
    ledger.beginLeave(tracked);
    ledger.sawNode(tracked, [serfHealth("critical", 21)]);
    expect(ledger.incidents.map(({ what }) => what)).toEqual([
      "dropped from the catalog while serving",
      "marked as failed while leaving",
    ]);
  });
});

describe("ghosts", () => {
  test("a node that stays after leaving is one ghost, however often it is seen", () => {
    const { ledger, tracked, passDeadline } = withOneNode();
    ledger.beginLeave(tracked);
    passDeadline();
    ledger.beginAudit()(["n1"]);
    expect([...ledger.ghosts]).toEqual(["n1"]);
    expect(ledger.incidents).toHaveLength(1);
  });

  test("a node that a listing shows past its deadline is one, with no sweep", () => {
    const { clock, ledger, tracked } = withOneNode();
    ledger.beginLeave(tracked);
    clock.advance(DEADLINE_MS);
    ledger.beginAudit()(["n1"]);
    expect(ledger.ghosts.size).toBe(0);
    clock.advance(1);
    ledger.beginAudit()(["n1"]);
    expect(ledger.incidents).toMatchObject([{ node: "n1", what: "still in the catalog after leaving" }]);
  });

  test("a node that is told to leave before it is listed has until the deadline, like any other", () => {
    const { clock, ledger } = withOneNode();
    ledger.beginLeave(ledger.track("n2", ["web"]));
    clock.advance(DEADLINE_MS);
    ledger.beginAudit()(["n1", "n2"]);
    expect(ledger.ghosts.size).toBe(0);
    clock.advance(1);
    ledger.beginAudit()(["n1", "n2"]);
    expect([...ledger.ghosts]).toEqual(["n2"]);
  });

  test("a node that comes back is one, but not in a listing that was asked for before it went", () => {
    const { ledger, tracked } = withOneNode();
    const judgeOldListing = ledger.beginAudit();
    ledger.track("n2", ["web"]);
    ledger.beginLeave(tracked);
    ledger.sawNode(tracked, []);
    judgeOldListing(["n1", "n2"]);
    expect(ledger.ghosts.size).toBe(0);
    ledger.beginAudit()(["n1", "n2"]);
    expect([...ledger.ghosts]).toEqual(["n1"]);
  });
});
