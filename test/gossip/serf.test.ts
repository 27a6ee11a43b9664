import { describe, expect, test } from "vitest";
import { MAX_DEPARTED_MEMBERS, MAX_REMEMBERED } from "../../src/gossip/limits.js";
import { distance, Vivaldi } from "../../src/gossip/serf/coordinate.js";
import { KeyQueries } from "../../src/gossip/serf/key-queries.js";
import { RecentLog } from "../../src/gossip/serf/recent-log.js";
import { MemberTable } from "../../src/gossip/serf/member-table.js";
import { Keyring } from "../../src/gossip/wire/keyring.js";
import { createNode } from "../../src/gossip/wire/node.js";
import { queryFilters, serfMessages } from "../../src/gossip/wire/serf-messages.js";
import { ipToBytes } from "../../src/runtime/address.js";
import { manualContext, seededRandom } from "../support/context.js";
import { Stage } from "./stage.js";

const nodeNamed = (name: string) => createNode(name, { host: "192.168.1.5", port: 1 }, {});

describe("the member table", () => {
  function setUp() {
    const { clock } = manualContext();
    const members = new MemberTable(clock, (_node, status) => (status === "left" ? 1_000 : 5_000));
    const events: string[] = [];
    members.events.on(({ type }) => events.push(type));
    return { clock, members, events };
  }

  test.each([
    ["alive, gone", "failed", "join failed"],
    ["alive, quit", "left", "join leave"],
    ["alive, leave 2", "leaving", "join"],
    ["alive, leave 2, gone", "left", "join leave"],
    ["alive, gone, leave 2", "left", "join failed leave"],
    ["alive, leave 2, join 3, gone", "failed", "join failed"],
    ["alive, join 3, leave 2", "alive", "join"],
    ["leave 2, alive", "leaving", "join"],
    ["alive, gone, alive", "alive", "join failed join"],
    ["alive, gone, prune 2", undefined, "join failed leave reap"],
    ["alive, prune 2, join 3, gone", "failed", "join failed"],
  ])("%s gives %s", (story, status, expectedEvents) => {
    const { members, events } = setUp();
    for (const [kind, time] of story.split(", ").map((step) => step.split(" "))) {
      if (kind === "alive") members.sawAlive(nodeNamed("web"));
      else if (!time) members.sawGone("web", kind === "quit");
      else
        members.applyIntent("web", {
          kind: kind === "join" ? kind : "leave",
          ltime: BigInt(time),
          prune: kind === "prune",
        });
    }
    expect(members.get("web")?.status).toBe(status);
    expect(events.join(" ")).toBe(expectedEvents);
  });

  test("those that have gone are reaped in their time, and their number has a cap", () => {
    const { clock, members } = setUp();
    for (let n = 0; n < MAX_DEPARTED_MEMBERS + 10; n++) {
      members.sawAlive(nodeNamed(`m${n}`));
      members.sawGone(`m${n}`, n % 2 === 0);
    }
    const sizes = [0, 1_000, 4_000].map((ms) => {
      clock.advance(ms);
      members.reap();
      return members.size;
    });
    expect(sizes).toEqual([MAX_DEPARTED_MEMBERS, MAX_DEPARTED_MEMBERS / 2, 0]);
  });
});

describe("the log of recent events", () => {
  test("tells repeats and what is too old", () => {
    const log = new RecentLog();
    const add = (ltime: bigint, identity: string) => log.add(ltime, identity, undefined);
    expect([add(5n, "a"), add(5n, "a"), add(5n, "b"), add(1_000n, "a"), add(6n, "a")]).toEqual([
      true,
      false,
      true,
      true,
      false,
    ]);
  });

  test("does not take what it has had to forget for new", () => {
    const log = new RecentLog();
    for (let n = 0; n <= MAX_REMEMBERED; n++) log.add(5n, String(n), undefined);
    expect([...log.entries()]).toHaveLength(MAX_REMEMBERED);
    expect(log.add(5n, "0", undefined)).toBe(false);
  });
});

describe("queries", () => {
  const tag = (Tag: string, Expr: string) => queryFilters.encode("tag", { Tag, Expr });

  async function ask(fields) {
    const stage = await Stage.open();
    await stage.joinQuietly();
    const query = {
      LTime: 1n,
      ID: 1,
      Addr: ipToBytes(stage.server.host.ip),
      Port: 8301,
      Flags: 1,
      Name: "q",
      ...fields,
    };
    await stage.serverSays(serfMessages.encode("query", query));
    const sent = stage.lines.filter((line) => line.includes("agent -> server")).join();
    return { acked: sent.includes("queryResponse"), passedOn: sent.includes("query q") };
  }

  test.each([
    ["our name", [queryFilters.encode("names", ["x", "agent"])], true],
    ["other names", [queryFilters.encode("names", ["x"])], false],
    ["our tag", [tag("role", "^no")], true],
    ["a missing tag, as empty", [tag("constructor", "^$")], true],
    ["two filters of which one fails", [tag("role", "node"), tag("dc", "dc2")], false],
    ["a pattern that backtracks without end", [tag("id", "(.*)*!")], false],
  ])("a query for %s is passed on, and acked only if it matches", async (_name, Filters, acked) => {
    expect(await ask({ Filters })).toEqual({ acked, passedOn: true });
  });

  test("one that asks not to be passed on is not", async () => {
    expect(await ask({ Flags: 3 })).toEqual({ acked: true, passedOn: false });
  });

  test("one that would crash a Go member goes no further", async () => {
    expect(await ask({ Filters: [Buffer.alloc(0)] })).toEqual({ acked: false, passedOn: false });
  });
});

describe("key queries", () => {
  const keyOf = (n: number) => Buffer.alloc(32, n);
  const request = (Key: Buffer) => serfMessages.encode("keyRequest", { Key });
  const answerOf = async (keyring, name: string, key = keyOf(1), save = async () => {}) =>
    new KeyQueries(manualContext().log, keyring, save).answer(name, request(key));
  const ringOf = (count: number) =>
    new Keyring(Array.from({ length: count }, (_, n) => keyOf(n).toString("base64")));

  test.each([
    ["without encryption", () => answerOf(undefined, "_serf_list-keys"), "not enabled"],
    ["for a bad key", () => answerOf(ringOf(1), "_serf_install-key", Buffer.alloc(3)), "16, 24 or 32"],
    [
      "on a full disk",
      () => answerOf(ringOf(1), "_serf_install-key", keyOf(1), () => Promise.reject(new Error("ENOSPC"))),
      "ENOSPC",
    ],
  ])("fail with a reason %s", async (_name, answer, why) => {
    expect(serfMessages.decode(await answer()).body).toMatchObject({
      Result: false,
      Message: expect.stringContaining(why),
    });
  });

  test("a long list is cut to fit a response, and says so", async () => {
    const answer = await answerOf(ringOf(40), "_serf_list-keys");
    expect(answer.length).toBeLessThan(850);
    expect(serfMessages.decode(answer).body).toMatchObject({
      Result: true,
      Message: expect.stringContaining("of 40"),
    });
  });
});

const unheardOf = () => ({ lastRttUs: -1, earlierRttUs: -1 });

test("one slow ack among three moves a coordinate no more than a usual one", () => {
  const after = (rtts: number[]) => {
    const [vivaldi, peer] = [new Vivaldi(seededRandom(1)), unheardOf()];
    const theirs = vivaldi.coordinate;
    for (const rtt of rtts) vivaldi.observe(peer, theirs, rtt);
    return vivaldi.coordinate;
  };
  expect(after([0.01, 0.01, 5])).toEqual(after([0.01, 0.01, 0.01]));
  expect(after([0.01, 0.01, 5, 5])).not.toEqual(after([0.01, 0.01, 0.01, 0.01]));
});

test("coordinates come to predict the round trips of a grid", () => {
  const random = seededRandom(1);
  const nodes = Array.from({ length: 16 }, (_, n) => ({ x: n % 4, y: n >> 2, vivaldi: new Vivaldi(random) }));
  const rtt = (a, b) => 0.01 * Math.hypot(a.x - b.x, a.y - b.y);
  const pairs = nodes.flatMap((a) => nodes.filter((b) => b !== a).map((b) => [a, b]));
  for (let step = 0; step < 16_000; step++) {
    const [a, b] = pairs[Math.floor(random() * pairs.length)];
    a.vivaldi.observe(unheardOf(), b.vivaldi.coordinate, rtt(a, b));
  }
  const errors = pairs.map(([a, b]) =>
    Math.abs(distance(a.vivaldi.coordinate, b.vivaldi.coordinate) / rtt(a, b) - 1),
  );
  expect(Math.max(...errors)).toBeLessThan(0.05);
});

test("a coordinate that overflows starts afresh", () => {
  const vivaldi = new Vivaldi(seededRandom(1));
  vivaldi.observe(unheardOf(), { Vec: Array(8).fill(1e308), Error: 1, Adjustment: 0, Height: 0 }, 0.001);
  expect(vivaldi).toMatchObject({ resets: 1, coordinate: { Vec: Array(8).fill(0) } });
});
