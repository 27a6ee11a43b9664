import { describe, expect, test } from "vitest";
import { MAX_MEMBERS, MAX_QUEUED_BROADCASTS } from "../../src/gossip/limits.js";
import { pushPullIntervalMs, retransmitLimit, suspicionTimeoutMs } from "../../src/gossip/swim/formulas.js";
import { Broadcasts } from "../../src/gossip/swim/broadcasts.js";
import { Suspicions } from "../../src/gossip/swim/suspicions.js";
import { Swim } from "../../src/gossip/swim/swim.js";
import { LAN_TIMINGS } from "../../src/gossip/timings.js";
import { createNode } from "../../src/gossip/wire/node.js";
import { manualContext } from "../support/context.js";

const nodeAt = (name: string, port = 1, tags = {}) => createNode(name, { host: "192.168.1.5", port }, tags);
const text = (parts: Buffer[]) => parts.map(String);

describe("formulas", () => {
  test.each([
    [3, 0, 4_000],
    [10, 0, 24_000],
    [10, 1, 11_381],
    [10, 2, 4_000],
    [1_000, 0, 72_000],
    [1_000, 2, 12_000],
  ])("among %i members, after %i confirmations, a suspect has %i ms", (members, confirmations, ms) => {
    expect(Math.round(suspicionTimeoutMs(LAN_TIMINGS, members, confirmations))).toBe(ms);
  });

  test("retransmits and the push/pull interval grow with the pool", () => {
    expect([2, 9, 10, 1_000].map((n) => retransmitLimit(LAN_TIMINGS, n))).toEqual([4, 4, 8, 16]);
    expect([1, 32, 33, 64, 65].map(pushPullIntervalMs)).toEqual([30_000, 30_000, 60_000, 60_000, 90_000]);
  });
});

describe("the broadcast queues", () => {
  const broadcastsOf = (roomBytes: number, sends: number) =>
    new Broadcasts(manualContext().counters, roomBytes, () => sends);

  test("sends each broadcast its number of times, the least sent first", () => {
    const broadcasts = broadcastsOf(3, 2);
    broadcasts.add("members", Buffer.from("a"));
    broadcasts.add("members", Buffer.from("b"));
    expect([1, 2, 3, 4, 5].map(() => text(broadcasts.fill()).join())).toEqual(["a", "b", "a", "b", ""]);
    expect(broadcasts.empty).toBe(true);
  });

  test("newer word about a member replaces the older", () => {
    const broadcasts = broadcastsOf(100, 2);
    broadcasts.add("members", Buffer.from("suspect"), "web");
    broadcasts.fill();
    broadcasts.add("members", Buffer.from("alive"), "web");
    expect(text(broadcasts.fill(Buffer.from("ping")))).toEqual(["ping", "alive"]);
  });

  test("a flood is capped, and does not hold up word about ourselves", () => {
    const broadcasts = broadcastsOf(5, 1);
    for (let n = 0; n < 2 * MAX_QUEUED_BROADCASTS; n++) broadcasts.add("members", Buffer.from("x"), `m${n}`);
    broadcasts.add("own", Buffer.from("me"));
    expect(broadcasts.sizeOf("members")).toBe(MAX_QUEUED_BROADCASTS);
    expect(text(broadcasts.fill())).toEqual(["me"]);
  });

  test("what could never fit is not kept", () => {
    const broadcasts = broadcastsOf(5, 1);
    broadcasts.add("events", Buffer.from("too long"));
    expect(broadcasts.empty).toBe(true);
  });
});

describe("SWIM's rules", () => {
  function setUp() {
    const context = manualContext();
    const broadcasts = new Broadcasts(context.counters, 1_000, () => 1);
    const policy = {
      admits: ({ meta }) => !meta.includes("foreign"),
      isServer: () => false,
      isLeaving: () => false,
    };
    const swim = new Swim(context, nodeAt("me"), broadcasts, policy);
    /** Such as "alive 2", "moved 1" or "left 1". */
    const hear = (news: string, Node = "web") => {
      const [kind, number] = news.split(" ");
      const claim = { Node, Incarnation: Number(number), From: kind === "left" ? Node : "other" };
      const message = Buffer.from(news);
      if (kind === "suspect") swim.handleSuspect(claim, message);
      else if (kind === "dead" || kind === "left") swim.handleDead(claim, message);
      else if (kind === "lost") swim.markLost(swim.peers.get(Node)!);
      else
        swim.handleAlive(
          nodeAt(Node, kind === "moved" ? 2 : 1, { kind: kind === "foreign" ? kind : "" }),
          claim.Incarnation,
          () => message,
        );
    };
    return { swim, broadcasts, hear, context };
  }

  test.each([
    ["dead 1", undefined],
    ["foreign 1", undefined],
    ["alive 2, suspect 1", "alive 2 at 1"],
    ["alive 2, suspect 2, alive 2", "suspect 2 at 1"],
    ["alive 2, suspect 2, alive 3", "alive 3 at 1"],
    ["alive 2, dead 1", "alive 2 at 1"],
    ["alive 2, dead 2, alive 2, suspect 5", "dead 2 at 1"],
    ["alive 2, dead 2, alive 3", "alive 3 at 1"],
    ["alive 2, moved 9", "alive 2 at 1"],
    ["alive 2, dead 2, moved 9", "dead 2 at 1"],
    ["alive 2, left 2, moved 1", "alive 1 at 2"],
    ["alive 2, lost, alive 2", "alive 2 at 1"],
    ["alive 2, lost, left 2", "left 2 at 1"],
  ])("%s gives %s", (story, expected) => {
    const { swim, hear } = setUp();
    for (const news of story.split(", ")) hear(news);
    const peer = swim.peers.get("web");
    expect(peer && `${peer.state} ${peer.incarnation} at ${peer.node.port}`).toBe(expected);
  });

  test.each([
    ["suspect 0", 1],
    ["suspect 1", 2],
    ["dead 7", 8],
    ["left 7", 8],
    ["alive 1", 2],
    ["moved 7", 1],
    [`dead ${2 ** 32 - 1}`, 1],
  ])("%s about ourselves leaves our incarnation at %i", (news, incarnation) => {
    const { swim, hear } = setUp();
    hear(news, "me");
    expect(swim.incarnation).toBe(incarnation);
  });

  test("only news is passed on", () => {
    const { broadcasts, hear } = setUp();
    hear("alive 1");
    expect(text(broadcasts.fill())).toEqual(["alive 1"]);
    for (const news of ["alive 1", "lost", "alive 1"]) hear(news);
    expect(broadcasts.empty).toBe(true);
  });

  test("with a stale view we neither gossip nor list what no peer has confirmed", () => {
    const { swim, broadcasts, hear } = setUp();
    hear("alive 1", "web");
    hear("alive 1", "db");
    swim.markStale();
    hear("alive 1", "from-the-socket-buffer");
    swim.heardFrom(swim.peers.get("db")!);
    expect(broadcasts.empty).toBe(true);
    expect(swim.records().map(({ node }) => node.name)).toEqual(["me", "db"]);
  });

  test("each lap probes every live member once, whoever leaves meanwhile", () => {
    const { swim, hear } = setUp();
    const names = Array.from({ length: 50 }, (_, n) => `m${n}`);
    for (const name of names) hear("alive 1", name);
    const next = (count: number) => Array.from({ length: count }, () => swim.peers.nextToProbe()!.node.name);
    const first = next(20);
    const [gone, ...rest] = names.filter((name) => !first.includes(name));
    hear("left 1", first[3]);
    hear("dead 1", gone);
    expect(next(29).sort()).toEqual(rest.sort());
  });

  test("the member count has a cap", () => {
    const { swim, context } = setUp();
    const node = nodeAt("");
    for (let n = 0; n <= MAX_MEMBERS; n++) swim.handleAlive({ ...node, name: `m${n}` }, 1, () => undefined);
    expect(swim.peers.size).toBe(MAX_MEMBERS);
    expect(context.counters.get("gossip_members_refused")).toBe(1);
  });
});

test("each new accuser shortens a suspicion, up to the number wanted", () => {
  const { clock } = manualContext();
  const dueAt: number[] = [];
  const suspicions = new Suspicions(clock, LAN_TIMINGS, () => dueAt.push(clock.now()));
  const peer = {} as never;

  const news = ["a", "a", "b", "c", "d"].map((accuser) => suspicions.accuse(peer, accuser, 10));
  clock.advance(60_000);

  expect(news).toEqual([true, false, true, true, false]);
  expect(dueAt).toEqual([4_000 - LAN_TIMINGS.probeTimeoutMs]);
});
