// What the library does with no Consul to talk to, and what it leaves alone in its host.
import { getEventListeners } from "node:events";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import * as library from "../../dist/index.js";
import { DIST } from "../../scripts/lib/paths.js";
import { newIp } from "../support/addresses.js";
import { eventually } from "../support/eventually.js";
import { runProcess } from "../support/process.js";
import { built } from "./built.js";
import { collect, embed, MODES } from "./embed.js";
import { LIBRARY, runApp, writeApp } from "./run-app.js";

test("the package exports two values", () => {
  expect(Object.keys(library).sort()).toEqual(["TsagentError", "startAgent"]);
});

test("an application that only embeds the agent gets no CLI, HCL, HTTP, DNS or login code", () => {
  const loaded = built("index.js") + built("engine.js");
  for (const mark of [
    "commander.",
    "heredoc",
    "X-Consul-Index",
    "in-addr.arpa",
    "logged in again",
    "RetryJoinLAN",
  ]) {
    expect(built("cli.cjs").includes(mark), `${mark} marks such code`).toBe(true);
    expect(loaded.includes(mark), mark).toBe(false);
  }
});

test("importing starts nothing", async () => {
  const app = writeApp(`
    import { createHook } from "node:async_hooks";
    const created = [];
    createHook({ init: (_, type) => /PROMISE|FS|FILE/.test(type) || created.push(type) }).enable();
    await import(${LIBRARY});
    const report = JSON.stringify(created);
    process.stdout.write(report);`);
  expect(await runProcess(process.execPath, [app])).toMatchObject({ code: 0, output: "[]" });
});

test("a preloaded module can start the agent, and the worker does not load it again", async () => {
  const preload = writeApp(
    `console.log("preloaded");
    require(${JSON.stringify(join(DIST, "index.cjs"))}).startAgent({ bind: "${newIp()}" }).then((agent) => agent.leave());`,
    "preload.cjs",
  );
  const env = { NODE_OPTIONS: `--require ${preload}` };
  const exit = await runProcess(process.execPath, ["--input-type=module", "--eval", "0"], { env });
  expect(exit).toMatchObject({ code: 0, output: "preloaded\n" });
});

describe.concurrent.each(MODES)("with no server, $mode", ({ inline }) => {
  test("it prints nothing, hooks nothing, and lets the process end whatever was in progress", async () => {
    const bind = newIp();
    const app = runApp(
      { inline, bind, join: newIp() },
      `import assert from "node:assert";
      import { cachedDataVersionTag } from "node:v8";
      // The tag is a hash of V8's flags.
      const host = () => [process.eventNames(), Object.keys(globalThis), cachedDataVersionTag()];
      const before = host();
      const agent = await startAgent(options);
      const web = await agent.register({ name: "web", check: { interval: "1h", run() {} } });
      agent.on("member", () => {});
      const waits = Promise.allSettled([web.synced(), agent.joined(), agent.discover("db"), agent.lock("a"), agent.kv.get("a")]);
      const watching = agent.watch("db").next();
      const { signal } = new AbortController();
      for (let count = 0; count < 11; count++) agent.call("db", () => {}, { signal }).catch(() => {});
      for (let count = 0; count < 11; count++) agent.kv.get("a", { signal }).catch(() => {});
      assert.deepEqual(host(), before);
      await agent.leave({ finishTimeout: 1 });
      assert.deepEqual((await waits).map(({ reason }) => reason.code), Array(5).fill("CLOSED"));
      assert.ok((await watching).done);`,
    );
    expect(await app.exited).toMatchObject({ code: 0, output: "" });
  });

  test("it starts, takes registrations, and says what is wrong", async () => {
    const lines = [];
    const log = (level: string) => (fields, message) => lines.push({ level, message, ...fields });
    const logger = { debug: log("debug"), info: log("info"), warn: log("warn"), error: log("error") };
    const address = newIp();
    const agent = await embed({ inline, join: address, logger, logLevel: "warn" });
    const problems = collect(agent, "problem");
    await (await agent.register({ name: "web", check: { ttl: "1h" } })).pass();

    await eventually(() => expect(problems).toMatchObject([{ code: "JOIN_FAILED" }]));
    expect(problems[0]).toBeInstanceOf(library.TsagentError);
    expect(await agent.status()).toMatchObject({
      ready: false,
      reason: expect.stringContaining(address),
      checks: [{ status: "passing", sync: { state: "pending" } }],
    });
    await eventually(() => expect(JSON.stringify(lines)).toContain(address));
    expect(lines.filter(({ level }) => level === "info" || level === "debug")).toEqual([]);
  });

  test("every wait ends on its signal", async () => {
    const agent = await embed({ inline, join: newIp() });
    const web = await agent.register({ name: "web" });
    for (const signal of [AbortSignal.abort(), AbortSignal.timeout(20)]) {
      const waits = [
        agent.joined({ signal }),
        web.synced({ signal }),
        agent.discover("db", { signal }),
        agent.watch("db", { signal }).next(),
        agent.kv.get("key", { signal }),
        agent.kv.put("key", "", { signal }),
        agent.lock("key", { signal }),
        agent.fireEvent("name", "", { signal }),
      ];
      const codes = (await Promise.allSettled(waits)).map(({ reason }) => reason?.code);
      expect(codes).toEqual(waits.map(() => "ABORTED"));
    }
    const watch = agent.watch("db");
    const next = watch.next();
    await watch.return();
    expect(await next).toMatchObject({ done: true });
  });

  test("a watch puts one listener on its signal, since Node warns of more than ten", async () => {
    const agent = await embed({ inline });
    const stopping = new AbortController();
    const next = agent.watch("db", { signal: stopping.signal }).next();
    expect(getEventListeners(stopping.signal, "abort")).toHaveLength(1);
    stopping.abort();
    await expect(next).rejects.toMatchObject({ code: "ABORTED" });
    expect(getEventListeners(stopping.signal, "abort")).toEqual([]);
  });

  test("it leaves though the signal has fired already, whatever the reason", async () => {
    const agent = await embed({ inline });
    // As the signal of a released lock has.
    const signal = AbortSignal.abort(new library.TsagentError("CLOSED", "the lock was released"));
    let hasLeft = false;
    void agent.leave({ drain: "1h", signal }).then(() => (hasLeft = true));
    await eventually(() => hasLeft, { timeoutMs: 10_000 });
    await expect(agent.status()).rejects.toMatchObject({ code: "CLOSED" });
  });

  test("it runs the command of an exec= entry", async () => {
    const agent = await embed({ inline, join: "exec=false" });
    await eventually(async () =>
      expect(JSON.stringify(await agent.status())).toContain(
        "cannot look up exec=false: it ended with status 1",
      ),
    );
  });

  test("with retryMax it gives up, says why and stops", async () => {
    const agent = await embed({ inline, join: newIp(), retryMax: 2 });
    const problems = [];
    agent.on("problem", ({ message }) => problems.push(message));
    await agent.closed;
    expect(problems.at(-1)).toContain("gave up joining after 2 attempts");
  });

  test("its advice names options, not the command's flags", async () => {
    const { address } = (await embed({ inline })).node;
    await expect(embed({ inline, bind: address })).rejects.toThrow("choose another with `port`, or 0");
    await expect(embed({ inline, http: { host: address, port: 8301 } })).rejects.toThrow(
      "choose another port with `http.port`",
    );
  });

  test("mistakes have stable codes, from either side of the thread boundary", async () => {
    const agent = await embed({ inline });
    const plain = await agent.register({ name: "plain" });
    const mistakes: [string, Promise<unknown>][] = [
      ["ADDRESS_IN_USE", embed({ inline, bind: agent.node.address })],
      ["ADDRESS_IN_USE", embed({ inline, http: { host: agent.node.address, port: 8301 } })],
      ["INVALID_CONFIG", embed({ inline, datacenter: "two words" })],
      ["INVALID_CONFIG", embed({ inline, tls: { caFile: "/no/such/file" } })],
      ["INVALID_CONFIG", embed({ inline, join: "http://127.0.0.1" })],
      ["INVALID_CONFIG", agent.reload({ nodeMeta: { "two words": "" } })],
      ["INVALID_ARGUMENT", plain.pass()],
      ["INVALID_ARGUMENT", agent.discover("db", { tag: "v1" })],
      ["INVALID_ARGUMENT", agent.kv.put("key", { an: "object" })],
      ["INVALID_ARGUMENT", agent.kv.deletePrefix("")],
      ["INVALID_ARGUMENT", agent.lock("key", { ttl: "1s" })],
      ["UNSUPPORTED", agent.register({ name: "script", check: { args: ["true"], interval: "1s" } })],
    ];
    const outcomes = await Promise.allSettled(mistakes.map(([, mistake]) => mistake));
    expect(outcomes.map(({ reason }) => reason?.code)).toEqual(mistakes.map(([code]) => code));
    expect(outcomes.at(-1).reason.message).toContain("enableLocalScriptChecks");
    expect((await agent.status()).services).toMatchObject([{ id: "plain" }]);
    expect(await agent.service("script")).toBeUndefined();
  });
});
