import { describe, expect, test } from "vitest";
import { toNanoseconds } from "../../src/codec/duration.js";
import { MAX_ABANDONED_AT_FULL_WAIT } from "../../src/rpc/blocking.js";
import { MAX_BLOCKING_QUERIES, MAX_OTHER_CALLS, REBALANCE_MS, RpcClient } from "../../src/rpc/client.js";
import { MAX_REPLY_BYTES, MAX_REQUEST_BYTES } from "../../src/rpc/messages.js";
import { RETRY_WINDOW_MS } from "../../src/rpc/retries.js";
import { RATE_LIMIT_LOG_MS } from "../../src/rpc/server-pool.js";
import { manualContext } from "../support/context.js";
import { flushPromises } from "../support/manual-clock.js";
import { type FakeCall, FakeServer } from "./fake-server.js";

const READ = "KVS.Get";
const UNSAFE_WRITE = "KVS.Apply";
const hold = () => {};

/** The servers come back in the order in which the client will use them. */
function setUp(count = 1, seed = 1) {
  const context = manualContext(seed);
  const fakes = Array.from({ length: count }, (_, index) => new FakeServer(`server-${index}`));
  const client = new RpcClient(context, { dial: (server, events) => (server as FakeServer).dial(events) });
  client.setServers(fakes);
  const servers = client.servers().map(({ name }) => fakes.find((fake) => fake.name === name)!);
  /** Starts a call, whose outcome fills in the result when it settles. */
  const start = (method: string, args = {}, options = {}) => {
    const outcome: { reply?: unknown; error? } = {};
    client.call(method, args, options).then(
      (reply) => (outcome.reply = reply),
      (error) => (outcome.error = error),
    );
    return outcome;
  };
  return { ...context, client, servers, start };
}

const inTurn =
  (...answers: ((call: FakeCall) => void)[]) =>
  (call: FakeCall) =>
    (answers.shift() ?? ((next) => next.reply("done")))(call);

describe("a server that swallows bytes", () => {
  test("is left within 5 s, and the call lands on another", async () => {
    const { client, clock, start, servers } = setUp(2);
    await client.call(READ, {});
    await clock.advanceAsync(3_000);
    servers[0].mode = "swallowing";
    const outcome = start("Catalog.Register");
    await clock.advanceAsync(5_000);
    expect(outcome.reply).toBe(servers[1].name);
    expect(servers[0].resets).toBe(1);
    expect(client.servers()[1].lastError!.message).toContain("no answer for 4s");
  });

  test("from the start is sent no call, so even an unsafe write moves on", async () => {
    const { clock, start, servers } = setUp(3);
    servers[0].mode = servers[1].mode = "swallowing";
    const outcome = start(UNSAFE_WRITE);
    await clock.advanceAsync(8_000);
    expect(outcome.reply).toBe(servers[2].name);
  });

  test("gets longer with an unsafe write, which then fails and is not replayed", async () => {
    const { client, clock, start, servers } = setUp(2);
    await client.call(READ, {});
    servers[0].mode = "swallowing";
    const outcome = start(UNSAFE_WRITE);
    await clock.advanceAsync(9_000);
    expect(outcome).toEqual({});
    await clock.advanceAsync(2_000);
    expect(outcome.error.code).toBe("CONNECTION_FAILED");
    expect(servers[1].calls).toEqual([]);
  });

  test("is noticed under a blocking query, which goes on elsewhere for the time that is left", async () => {
    const { clock, start, servers } = setUp(2);
    for (const server of servers) server.onCall = hold;
    start(READ, { MinQueryIndex: 5, MaxQueryTime: toNanoseconds(100_000) });
    await clock.advanceAsync(40_000);
    servers[0].mode = "swallowing";
    await clock.advanceAsync(25_000);
    const leftMs = servers[1].calls[0].args.MaxQueryTime / 1e6;
    expect(leftMs).toBeGreaterThan(35_000);
    expect(leftMs).toBeLessThan(60_000);
  });

  test.each([
    { what: "a blocking query", args: { MinQueryIndex: 5 }, heldMs: 318_000 },
    { what: "a call held for an election", args: {}, heldMs: 30_000 },
  ])("is not confused with $what", async ({ args, heldMs }) => {
    const { clock, start, servers, counters } = setUp();
    servers[0].onCall = (call) => clock.after(heldMs, () => call.reply("late"));
    const outcome = start(READ, args);
    await clock.advanceAsync(heldMs);
    expect(outcome.reply).toBe("late");
    expect(counters.get("rpc_retries")).toBe(0);
  });
});

describe("D4: retries", () => {
  test.each([
    "No cluster leader",
    "rpc error making call: Raft leader not found in server lookup mapping",
    "rate limit exceeded, try again later or against a different server",
    "rpc error getting client: failed to get conn: dial tcp 10.0.0.1:8300: connect: connection refused",
    "please resubmit call for rechunking",
  ])("%j is waited out, even by an unsafe write", async (text) => {
    const { clock, start, servers } = setUp();
    const refuse = (call: FakeCall) => call.fail(text);
    servers[0].onCall = inTurn(refuse, refuse, refuse);
    const outcome = start(UNSAFE_WRITE);
    await clock.advanceAsync(1_000);
    expect(outcome.reply).toBe("done");
  });

  test("a server that refuses every other call for its rate limit is logged once a minute", async () => {
    const { clock, log, start, servers } = setUp();
    const refuseOnce = async () => {
      servers[0].onCall = inTurn((call) =>
        call.fail("rate limit exceeded, try again later or against a different server"),
      );
      const outcome = start(READ);
      await clock.advanceAsync(1_000);
      expect(outcome.reply).toBe("done");
    };
    const logged = () => log.lines.filter(({ level }) => level !== "debug").map(({ message }) => message);
    for (let calls = 0; calls < 20; calls++) await refuseOnce();
    expect(logged()).toEqual(["trouble with a server"]);
    await clock.advanceAsync(RATE_LIMIT_LOG_MS);
    await refuseOnce();
    expect(logged()).toHaveLength(2);
  });

  test("the leader's rate limit is final", async () => {
    const { clock, start, servers } = setUp();
    const text =
      "rate limit exceeded for operation that can only be performed by the leader, try again later";
    servers[0].onCall = inTurn((call: FakeCall) => call.fail(`rpc error making call: ${text}`));
    const outcome = start(UNSAFE_WRITE);
    await clock.advanceAsync(1);
    expect(outcome.error).toMatchObject({ code: "RATE_LIMITED" });
  });

  test.each([
    { what: "the connection is lost", fault: (call: FakeCall) => call.hangUp() },
    { what: "the stream is closed", fault: (call: FakeCall) => call.closeStream() },
    { what: "the reply is malformed", fault: (call: FakeCall) => call.sendRaw(Buffer.of(0xc1)) },
    {
      what: "a follower loses the leader",
      fault: (call: FakeCall) => call.fail("rpc error making call: EOF"),
    },
    {
      what: "leadership is lost",
      fault: (call: FakeCall) => call.fail("leadership lost while committing log"),
    },
  ])("when $what a read is sent again, and an unsafe write is not", async ({ fault }) => {
    for (const method of [READ, UNSAFE_WRITE]) {
      const { clock, start, servers } = setUp();
      servers[0].onCall = inTurn(fault);
      const outcome = start(method);
      await clock.advanceAsync(RETRY_WINDOW_MS);
      expect(servers[0].calls.length).toBe(method === READ ? 2 : 1);
      expect(outcome).toEqual(method === READ ? { reply: "done" } : { error: expect.any(Error) });
    }
  });

  test.each([
    [
      "rpc error making call: Permission denied: lacks 'key:read' on \"No cluster leader\"",
      "PERMISSION_DENIED",
    ],
    ["ACL not found", "TOKEN_NOT_FOUND"],
    [
      'rpc error making call: Failed to create boolean expression evaluator: expected: "or" or EOF',
      "SERVER_ERROR",
    ],
    ["No path to datacenter", "SERVER_ERROR"],
  ])("%j is final, and is not held against the server", async (text, code) => {
    const { client, servers } = setUp(2);
    servers[0].onCall = (call) => call.fail(text);
    await expect(client.call(READ, {})).rejects.toMatchObject({ code, message: text });
    expect(client.servers()[0]).toMatchObject({ name: servers[0].name, lastError: undefined });
  });

  test("back off with jitter, and end with the server's own error", async () => {
    const schedules = await Promise.all(
      [1, 2].map(async (seed) => {
        const { clock, start, servers, log } = setUp(1, seed);
        const times: number[] = [];
        servers[0].onCall = (call) => {
          times.push(clock.now());
          call.fail("No cluster leader");
        };
        const outcome = start(READ);
        await clock.advanceAsync(RETRY_WINDOW_MS);
        expect(outcome.error).toMatchObject({ code: "NO_LEADER", message: "No cluster leader" });
        expect(times.length).toBeLessThan(20);
        expect(times.at(-1)! - times.at(-2)!).toBeGreaterThan(5 * times[1]);
        expect(log.lines.filter((line) => line.level === "warn")).toHaveLength(1);
        return times;
      }),
    );
    expect(schedules[0]).not.toEqual(schedules[1]);
  });

  test("a server that holds a call and then has no leader is not the last word", async () => {
    const { clock, start, servers } = setUp(2);
    servers[0].onCall = (call) => clock.after(7_500, () => call.fail("No cluster leader"));
    const outcome = start(UNSAFE_WRITE);
    await clock.advanceAsync(7_500);
    expect(outcome.reply).toBe(servers[1].name);
  });

  test("`retry: false` makes one attempt, and still moves the server to the back", async () => {
    const { client, servers } = setUp(2);
    servers[0].mode = "refusing";
    await expect(client.call(READ, {}, { retry: false })).rejects.toThrow(
      /server-\d \(192.0.2.1:8300\): ECONNREFUSED/,
    );
    expect(await client.call(READ, {}, { retry: false })).toBe(servers[1].name);
  });

  test("with no server in reach, or none known, a call fails at once", async () => {
    const { client, servers } = setUp(3);
    for (const server of servers) server.mode = "refusing";
    await expect(client.call(READ, {})).rejects.toMatchObject({ code: "CONNECTION_FAILED" });
    client.setServers([]);
    await expect(client.call(READ, {})).rejects.toMatchObject({ code: "NO_SERVERS" });
  });

  test("`timeoutMs` bounds an attempt", async () => {
    const { clock, start, servers } = setUp();
    servers[0].onCall = hold;
    const outcome = start(UNSAFE_WRITE, {}, { timeoutMs: 300 });
    await clock.advanceAsync(300);
    expect(outcome.error).toMatchObject({ code: "TIMEOUT", message: expect.stringContaining(UNSAFE_WRITE) });
  });
});

describe("streams", () => {
  test("are reused by safe calls only", async () => {
    const { client, servers } = setUp();
    for (const method of [READ, READ, UNSAFE_WRITE]) await client.call(method, {});
    expect(servers[0].calls.map((call) => call.streamId)).toEqual([1, 1, 3]);
  });

  test("that the server closes while idle cause no error and no retry (D4)", async () => {
    const { client, servers, counters } = setUp();
    await client.call(READ, {});
    servers[0].calls[0].closeStream();
    await flushPromises();
    await client.call(READ, {});
    expect(servers[0].calls.map((call) => call.streamId)).toEqual([1, 3]);
    expect(counters.get("rpc_retries")).toBe(0);
  });
});

describe("abandoned blocking queries", () => {
  async function crowd() {
    const rig = setUp();
    rig.servers[0].onCall = hold;
    const caller = new AbortController();
    for (let count = 0; count < MAX_ABANDONED_AT_FULL_WAIT; count++) {
      rig.start(READ, { MinQueryIndex: 5 }, { signal: AbortSignal.any([caller.signal]) });
    }
    await flushPromises();
    caller.abort();
    await flushPromises();
    return { ...rig, abandoned: rig.servers[0].calls.splice(0) };
  }

  test("leave no stream or timer here", async () => {
    const { client, clock, abandoned } = await crowd();
    expect(client.stats()).toEqual({
      calls: 0,
      blockingQueries: 0,
      connections: 1,
      streams: 0,
      abandoned: abandoned.length,
    });
    expect(clock.pending).toBe(1);
  });

  test("make later ones wait in doubling steps, which add up to the wait asked for", async () => {
    const { clock, start, servers } = await crowd();
    servers[0].onCall = (call) => clock.after(call.args.MaxQueryTime / 1e6, () => call.reply({ Index: 5 }));
    const outcome = start(READ, { MinQueryIndex: 5, MaxQueryTime: toNanoseconds(20_000) });
    await clock.advanceAsync(19_999);
    expect(outcome).toEqual({});
    await clock.advanceAsync(1);
    expect(outcome.reply).toEqual({ Index: 5 });
    expect(servers[0].calls.map((call) => call.args.MaxQueryTime / 1e9)).toEqual([1, 1, 2, 4, 8, 4]);
  });

  test("do not turn a server that never blocks into a busy loop", async () => {
    const { client, servers } = await crowd();
    servers[0].onCall = (call) => call.reply({ Index: 5 });
    await client.call(READ, { MinQueryIndex: 5 });
    expect(servers[0].calls).toHaveLength(1);
  });

  test("stop counting once the server has ended them", async () => {
    const { start, servers, abandoned } = await crowd();
    for (const call of abandoned) call.closeStream();
    await flushPromises();
    start(READ, { MinQueryIndex: 5 });
    expect(servers[0].calls[0].args.MaxQueryTime).toBe(300e9);
  });
});

describe("caps", () => {
  test("blocking queries and other calls are capped apart", async () => {
    const { client, start, servers } = setUp();
    servers[0].onCall = hold;
    for (let count = 0; count < MAX_BLOCKING_QUERIES; count++) start(READ, { MinQueryIndex: 1 });
    await expect(client.call(READ, { MinQueryIndex: 1 })).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
    for (let count = 0; count < MAX_OTHER_CALLS; count++) start(READ);
    expect(client.stats().calls).toBe(MAX_OTHER_CALLS);
    await expect(client.call(READ, {})).rejects.toThrow("4096 calls are already waiting");
  });

  test("an oversize or unencodable request is refused before anything is sent", async () => {
    const { client, servers } = setUp();
    const large = { Value: Buffer.alloc(MAX_REQUEST_BYTES) };
    await expect(client.call(UNSAFE_WRITE, large)).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
    await expect(client.call(UNSAFE_WRITE, { Flags: 2n ** 64n })).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
    });
    expect(servers[0].openLinks).toBe(0);
  });

  test("an endless reply fails its own call and no other", async () => {
    const { client, servers } = setUp();
    const piece = Buffer.alloc(128 * 1024);
    servers[0].onCall = inTurn((call) => {
      call.sendRaw(Buffer.of(0x80, 0xdb, 0xff, 0xff, 0xff, 0xff));
      for (let sent = 0; sent <= MAX_REPLY_BYTES; sent += piece.length) call.sendRaw(piece);
    });
    await expect(client.call(READ, {})).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
    expect(await client.call(READ, {})).toBe("done");
    expect(servers[0].resets).toBe(0);
  });
});

describe("the choice of server", () => {
  test("differs between agents", () => {
    const firsts = Array.from({ length: 30 }, (_, seed) => setUp(3, seed).servers[0].name);
    expect(new Set(firsts).size).toBe(3);
  });

  test("does not move from a working connection when servers join", async () => {
    const { client, servers } = setUp();
    await client.call(READ, {});
    client.setServers([
      ...Array.from({ length: 20 }, (_, index) => new FakeServer(`new-${index}`)),
      servers[0],
    ]);
    expect(await client.call(READ, {})).toBe(servers[0].name);
  });

  test("drops a server that leaves, once its calls have finished", async () => {
    const { client, start, servers } = setUp(2);
    servers[0].onCall = hold;
    const outcome = start(UNSAFE_WRITE);
    await flushPromises();
    client.setServers([servers[1]]);
    expect(await client.call(READ, {})).toBe(servers[1].name);
    servers[0].calls[0].reply("finished");
    await flushPromises();
    expect(outcome.reply).toBe("finished");
    expect(servers[0].openLinks).toBe(0);
  });

  test("is rebalanced over the servers that know a leader, on one connection", async () => {
    const { client, clock, servers } = setUp(4);
    servers[2].mode = "refusing";
    servers[3].onCall = (call) => call.reply("");
    const used = new Set();
    for (let round = 0; round < 30; round++) {
      await clock.advanceAsync(REBALANCE_MS);
      used.add(await client.call(READ, {}));
      expect(client.stats().connections).toBe(1);
    }
    expect(used).toEqual(new Set([servers[0].name, servers[1].name]));
  });
});

test("close fails every call, waiting or backing off, and leaves no timer or link", async () => {
  const { client, clock, start, servers } = setUp(2);
  for (const server of servers)
    server.onCall = (call) => call.args.MinQueryIndex || call.fail("No cluster leader");
  const outcomes = [start(READ, { MinQueryIndex: 1 }), start(READ)];
  await flushPromises();
  client.close();
  outcomes.push(start(READ));
  await flushPromises();
  expect(outcomes.map(({ error }) => error.code)).toEqual(["CLOSED", "CLOSED", "CLOSED"]);
  expect([clock.pending, servers[0].openLinks, servers[1].openLinks]).toEqual([0, 0, 0]);
});
