import { describe, expect, test } from "vitest";
import { MAX_AUDITED_TOKENS } from "../../src/discovery/freshness/freshness.js";
import { RestoreAlarm } from "../../src/discovery/freshness/restore-alarm.js";
import { TOO_LARGE_PAUSE_MS } from "../../src/discovery/shared-query.js";
import { serviceQuery } from "../../src/discovery/watches.js";
import { ReplyTooLarge } from "../../src/rpc/messages.js";
import { sleep } from "../../src/runtime/wait.js";
import { discoveryStage } from "../sim/discovery/stage.js";

const DB = { kind: "service", name: "db" };

async function watchingDb(options = {}) {
  const stage = discoveryStage(options);
  // So that the server which we follow is not the leader.
  stage.cluster.leader = stage.cluster.replicas[1];
  stage.cluster.put("db", "n1");
  await stage.run(100);
  const view = stage.watch(DB);
  await stage.run(100);
  return { ...stage, view };
}

const downloads = ({ calls }) => calls.filter(({ args }) => args.ServiceName && !args.TagFilter).length;

describe.each([
  { backend: "a stream", streams: true },
  { backend: "blocking queries", streams: false },
])("with $backend", ({ streams }) => {
  test.each(["cut", "silence"])(
    "the right answer comes within 15 s after we %s our server",
    async (fault) => {
      const { cluster, run, view, followed } = await watchingDb({ streams });
      cluster[fault](followed());
      cluster.put("db", "n2");
      await run(15_000);
      expect(view).toMatchObject({ text: "n1,n2", stale: false, history: ["n1", "n1,n2"] });
    },
  );

  test("with no server in touch with a leader, the answer is stale within 15 s, and current after", async () => {
    const { cluster, run, view, watches, clock } = await watchingDb({ streams });
    for (const replica of cluster.replicas) replica.cutAt = clock.now();
    await run(15_000);
    expect(view).toMatchObject({ text: "n1", stale: true });
    expect(watches.streamed(serviceQuery("db"))).toBeUndefined();
    for (const replica of cluster.replicas) cluster.heal(replica);
    await run(6_000);
    expect(view).toMatchObject({ stale: false, history: ["n1"] });
  });

  test("an edit to the token's rights shows, both ways, with the missing rule", async () => {
    const { cluster, run, view, log } = await watchingDb({ streams });
    const boundMs = streams ? 500 : 60_000;
    cluster.grant("first", ["web"]);
    await run(boundMs);
    expect(view.text).toBe("");
    expect(view.hidden.message).toContain('needs service "db" { policy = "read" }');
    expect(log.lines.filter(({ level }) => level === "warn")).toHaveLength(1);
    cluster.grant("first", ["db"]);
    await run(boundMs);
    expect(view).toMatchObject({ text: "n1", hidden: undefined, stale: false });
  });

  test("an edit shows though the servers keep the old rights for 30 s, as a secondary datacenter's do", async () => {
    const { cluster, run, view } = await watchingDb({ streams });
    const { rights } = cluster.state;
    const visible = cluster.visible;
    cluster.visible = (state, service, token) => visible({ ...state, rights }, service, token);
    const audits = () => cluster.calls.filter(({ method }) => method === "ACL.TokenRead").length;
    cluster.grant("first", ["web"]);
    for (const before = audits(); audits() === before;) await run(500);
    await run(29_000);
    expect(view.text).toBe("n1");
    cluster.visible = visible;
    await run(17_000);
    expect(view).toMatchObject({ text: "", stale: false });

    const before = cluster.subscriptions.length;
    await run(200_000);
    expect(cluster.subscriptions).toHaveLength(before);
  });

  test("the old token's answer is never given after the default token is replaced", async () => {
    const { cluster, run, tokens, watches, view } = await watchingDb({ streams });
    cluster.grant("second", ["web"]);
    await run(100);
    await tokens.set("default", "second");
    const read = watches.read(serviceQuery("db"));
    await run(100);
    expect([(await read).reply.Nodes, view.text]).toEqual([[], ""]);
  });

  test("a follower that lags shows nothing older than the leader's answer, nor goes back after", async () => {
    const stage = discoveryStage({ streams });
    const { cluster, run } = stage;
    cluster.leader = cluster.replicas[1];
    cluster.put("db", "n1");
    await run(100);
    const [follower] = cluster.replicas;
    const behind = follower.state;
    cluster.put("db", "n2");
    await run(100);
    follower.state = behind;
    const view = stage.watch(DB);
    await run(1_500);
    cluster.heal(follower);
    await run(1_000);
    expect(view.history).toEqual(["n1,n2"]);
  });

  test("catching up waits for a write that the leader has accepted", async () => {
    const { cluster, run, view, watches } = await watchingDb({ streams });
    cluster.lagMs = 900;
    cluster.put("db", "me");
    const seen = watches.catchUp({ node: "me", serviceId: "db", names: ["db"] }).then(() => view.text);
    await run(2_000);
    expect(await seen).toBe("me,n1");
  });

  test("200 quiet watches cost the same checks as one", async () => {
    const costs = [];
    for (const count of [1, 200]) {
      const { cluster, run, watch, counters } = discoveryStage({ streams });
      for (let at = 0; at < count; at++)
        watch(at % 2 ? { kind: "key", name: `k${at}` } : { ...DB, name: `s${at}` });
      watch({ kind: "key", name: "k" });
      await run(10_000);
      const [calls, checks] = [cluster.calls.length, counters.get("freshness_checks")];
      await run(120_000);
      expect(cluster.calls.length - calls).toBe(counters.get("freshness_checks") - checks);
      costs.push(cluster.calls.length - calls);
    }
    expect(Math.max(...costs)).toBeLessThanOrEqual(56);
  });
});

test("a change on a stream downloads nothing, and a move resumes from its index", async () => {
  const { cluster, run, view, followed } = await watchingDb();
  cluster.put("db", "n2");
  await run(100);
  cluster.cut(followed());
  await run(15_000);
  expect(downloads(cluster)).toBe(0);
  expect(cluster.subscriptions.map(({ index }) => index)).toEqual([0, cluster.state.serviceIndex.db]);
  expect(view).toMatchObject({ stale: false, history: ["n1", "n1,n2"] });
});

test("moving to blocking queries and back to a stream loses and repeats nothing", async () => {
  const { cluster, run, view, watches, followed } = await watchingDb();
  for (const replica of cluster.replicas) replica.refusesStreams = true;
  cluster.cut(followed());
  await run(15_000);
  cluster.put("db", "n2");
  await run(1_000);
  expect(watches.streamed(serviceQuery("db"))).toBeUndefined();
  for (const replica of cluster.replicas) replica.refusesStreams = false;
  await run(60_000);
  cluster.put("db", "n0");
  await run(1_000);
  expect(watches.streamed(serviceQuery("db"))).toBeDefined();
  expect(view.history).toEqual(["n1", "n1,n2", "n0,n1,n2"]);
});

test("use_streaming_backend = false asks for no stream", async () => {
  const { cluster, view } = await watchingDb({ useStreaming: false });
  expect([view.text, cluster.subscriptions]).toEqual(["n1", []]);
});

test("a reply that is too large is reported, and not downloaded again for an hour", async () => {
  const { cluster, run, watch, watches } = discoveryStage();
  const call = cluster.call.bind(cluster);
  let tries = 0;
  cluster.call = (method, ...rest) =>
    method === "KVS.List" ? Promise.reject(new ReplyTooLarge(`${++tries} bytes`)) : call(method, ...rest);
  const view = watch({ kind: "prefix", name: "" });
  await run(1_000);
  watches.retryNow();
  await run(TOO_LARGE_PAUSE_MS - 2_000);
  expect([tries, view.error.code, view.stale]).toEqual([1, "LIMIT_EXCEEDED", true]);
});

test("past the cap on audited tokens, an edit still shows within 60 s", async () => {
  const { cluster, run, watch } = discoveryStage({ streams: false });
  cluster.put("db", "n1");
  const names = Array.from({ length: MAX_AUDITED_TOKENS + 1 }, (_, at) => `t${at}`);
  for (const token of names) cluster.grant(token, ["db"]);
  await run(100);
  const last = names.map((token) => watch({ ...DB, token })).at(-1);
  await run(1_000);
  expect(last.text).toBe("n1");
  cluster.grant(names.at(-1), []);
  await run(60_000);
  expect(last.text).toBe("");
});

test("a caller's own blocking query ends with the new answer after a cut, a restore or a new token", async () => {
  const { cluster, run, watches, followed, tokens } = discoveryStage();
  const call = cluster.call.bind(cluster);
  cluster.call = (method, args, options) =>
    call(method, { ...args, Token: args.Token ?? tokens.get("default") }, options);
  cluster.putKey("k", "old");
  const saved = cluster.state;
  const answerAfter = async (fault) => {
    await run(100);
    const blocking = { index: cluster.state.kv.k.ModifyIndex, waitMs: undefined };
    let value;
    void watches
      .hold({ method: "KVS.Get", args: { Key: "k" } }, blocking, new AbortController().signal)
      .then(({ Entries }) => (value = String(Entries[0].Value)));
    await run(1_000);
    await fault();
    await run(15_000);
    return value;
  };
  const cutThenWrite = () => {
    cluster.cut(followed());
    cluster.putKey("k", "new");
  };
  expect(await answerAfter(() => {})).toBeUndefined();
  expect(await answerAfter(cutThenWrite)).toBe("new");
  expect(await answerAfter(() => cluster.restore(saved))).toBe("old");
  expect(await answerAfter(() => tokens.set("default", "second"))).toBe("old");
});

test("a low max_query_time is not taken for a restore more than twice", async () => {
  const stage = discoveryStage();
  stage.close();
  stage.cluster.call = (_method, { MaxQueryTime }, { signal }) =>
    sleep(stage.clock, Math.min(20_000, Number(MaxQueryTime) / 1e6) * (1 + stage.random() / 16), signal);
  let rings = 0;
  new RestoreAlarm(
    { context: stage, upstream: stage.cluster, freshness: stage.freshness },
    "me",
    () => rings++,
  ).rearm();
  await stage.run(600_000);
  expect(rings).toBe(2);
});
