import { beforeAll, describe, expect, test } from "vitest";
import { aborted, answerWhere, collect, embed, MODES } from "../library/embed.js";
import { runApp } from "../library/run-app.js";
import {
  type Consul,
  eventually,
  nameAt,
  newIp,
  proxiedRpc,
  startServer,
  throughout,
} from "../support/index.js";
import { hasLeft, serfHealthOf, stopsCleanly } from "../support/scenario.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

describe.concurrent.each(MODES)("the library $mode", ({ inline }) => {
  test("E2: a handle brings back a service that was removed for being critical", async () => {
    const agent = await embed({ join: server.address, inline });
    const problems = collect(agent, "problem");
    const reaping = { deregisterCriticalServiceAfter: "1s" };
    const register = (name: string, check: object) =>
      agent.register({ name, port: 80, check: { ...reaping, ...check } });
    let isWell = false;
    const [web, resting, retired] = await Promise.all([
      register("web", { ttl: "1h" }),
      register("resting", { ttl: "1h" }),
      register("retired", { ttl: "1h" }),
      register("fn", { interval: "500ms", timeout: "1m", run: () => isWell }),
    ]);
    await Promise.all([
      web.fail(),
      resting.fail(),
      retired.fail(),
      resting.enableMaintenance(),
      web.synced(),
    ]);
    const listed = async () => Object.keys((await server.node(agent.node.name)).Services).sort();
    await eventually(async () => expect(await listed()).toEqual([]), { timeoutMs: 180_000 });
    expect(problems.filter(({ code }) => code === "NOT_FOUND")).toHaveLength(4);

    await web.fail();
    await throughout(1_000, async () => expect(await listed()).toEqual([]));
    isWell = true;
    await Promise.all([web.pass("back"), web.pass("back"), resting.pass()]);
    await Promise.allSettled([retired.pass(), retired.deregister()]);
    await eventually(async () =>
      expect(await server.checks(agent.node.name)).toEqual({
        serfHealth: "passing",
        "service:web": "passing",
        "service:fn": "passing",
        "service:resting": "passing",
        "_service_maintenance:resting": "critical",
      }),
    );
    expect(await listed()).toEqual(["fn", "resting", "web"]);
  });

  test("started before the servers, it waits for them", async () => {
    const ip = newIp();
    const agent = await embed({ join: ip, inline, retryInterval: "500ms" });
    const web = await agent.register({ name: "web" });
    const waits = Promise.all([
      web.synced(),
      agent.lock("leader"),
      answerWhere(agent.watch("web"), ({ instances }) => instances[0]),
    ]);
    const noServers = { code: "NO_SERVERS", message: expect.stringContaining(ip) };
    await Promise.all(
      [agent.discover("web"), agent.kv.get("key")].map((call) =>
        expect(call).rejects.toMatchObject(noServers),
      ),
    );

    await startServer({ ip });
    await waits;
    expect(await agent.discover("web")).toMatchObject([{ node: agent.node.name }]);
  });

  test("through an outage it serves the last answer as stale, and gives up its lock", async () => {
    const { proxy, options } = await proxiedRpc();
    const remote = await startServer(options);
    const agent = await embed({ join: remote.address, inline });
    await (await agent.register({ name: "db" })).synced();
    const watch = agent.watch("db");
    await answerWhere(watch, ({ instances }) => instances.length === 1);
    const lock = await agent.lock("leader", { ttl: "10s" });
    // Longer than the servers let a session go without renewal.
    await throughout(22_000, () => !lock.signal.aborted);

    proxy.victims.add(agent.node.address);
    proxy.swallowing = true;
    const rival = await embed({ join: remote.address, inline });
    const wasLostFirst = rival.lock("leader").then(() => lock.signal.aborted);
    expect(await aborted(lock.signal)).toMatchObject({ code: "LOCK_LOST" });
    expect(await answerWhere(watch, ({ stale }) => stale)).toMatchObject({ instances: [{ id: "db" }] });
    expect(await agent.discover("db")).toMatchObject([{ id: "db" }]);
    await expect(agent.discover("db", { allowStale: false })).rejects.toMatchObject({ name: "TsagentError" });
    expect(await wasLostFirst).toBe(true);

    proxy.swallowing = false;
    proxy.dropConnections();
    await answerWhere(watch, ({ stale }) => !stale);
  });

  test("each worker of node:cluster can be a node", async () => {
    const bind = newIp();
    const node = nameAt("cluster", bind);
    const anyPort = { host: bind, port: 0 };
    const app = runApp(
      { join: server.address, inline, bind, node, port: 0, http: anyPort, dns: anyPort },
      `import cluster from "node:cluster";
      if (cluster.isPrimary) {
        const workers = [cluster.fork(), cluster.fork()];
        process.once("SIGTERM", () => workers.forEach((worker) => worker.send("stop")));
      } else {
        const agent = await startAgent({ ...options, node: options.node + "-" + cluster.worker.id });
        process.once("message", () => agent.leave().then(() => cluster.worker.disconnect()));
        await agent.register({ name: options.node });
        console.log([agent.node.port, agent.httpAddress, agent.dnsAddress].join("\\n"));
      }`,
    );
    const nodes = [`${node}-1`, `${node}-2`];
    await app.whileRunning(async () => {
      expect(await server.passing(node)).toEqual(nodes);
      expect(new Set(app.stdout.trim().split("\n")).size).toBe(6);
    });
    await stopsCleanly(app);
    for (const name of nodes) await hasLeft(server, name);
  });
});

test.concurrent("an application that blocks for 20 s stays in the pool, and its checks lapse", async () => {
  const server = await startServer();
  const bind = newIp();
  const node = nameAt("busy", bind);
  const app = runApp(
    { join: server.address, bind, node },
    `const agent = await startAgent(options);
    const web = await agent.register({ name: "web", check: { ttl: "5s" } });
    await agent.register({ name: "fn", check: { interval: "1s", run() {} } });
    setInterval(() => web.pass(), 500);
    process.stdin.once("data", () => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20_000);
      console.log("awake");
    });`,
  );
  const checksAre = (status: string) =>
    app.whileRunning(async () =>
      expect(await server.checks(node)).toEqual({
        serfHealth: "passing",
        "service:web": status,
        "service:fn": status,
      }),
    );
  await checksAre("passing");
  const health = await serfHealthOf(server, [{ name: node }]);

  app.process.stdin.write("block\n");
  await checksAre("critical");
  expect(app.output).toBe("");
  await app.waitForOutput("awake");
  await checksAre("passing");
  expect(await serfHealthOf(server, [{ name: node }])).toEqual(health);
});
