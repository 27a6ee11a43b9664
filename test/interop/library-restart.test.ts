import { once } from "node:events";
import { createServer } from "node:net";
import { beforeAll, expect, test } from "vitest";
import { aborted, answerWhere, collect, collectWorkers, embed } from "../library/embed.js";
import { runApp } from "../library/run-app.js";
import {
  Api,
  type Consul,
  defer,
  eventually,
  newIp,
  startServer,
  tempDir,
  throughout,
} from "../support/index.js";
import { hasLeft } from "../support/scenario.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

test.each([{ dataDir: false }, { dataDir: true }])(
  "a dead worker is reported, and its successor carries on (data directory: $dataDir)",
  async ({ dataDir }) => {
    const workers = collectWorkers();
    const bind = newIp();
    const options = {
      bind,
      port: 0,
      http: { host: bind, port: 0 },
      dataDir: dataDir ? tempDir() : undefined,
    };
    const agent = await embed({ join: server.address, ...options });
    const { name } = agent.node;
    const [problems, events] = [collect(agent, "problem"), collect(agent, "userEvent")];
    const http = new Api(agent.httpAddress);
    await http.put("/v1/agent/service/register", { Name: "by-http" });
    const web = await agent.register({ name: "web", check: { ttl: "1h" } });
    const idle = await agent.register({ name: "idle" });
    const gone = await agent.register({ name: "gone" });
    await Promise.all([web.pass("steady"), idle.enableMaintenance(), gone.deregister()]);
    await Promise.all([web.synced(), idle.synced(), gone.synced()]);
    const watch = agent.watch("web");
    await answerWhere(watch, ({ instances }) => instances.length === 1);
    const lock = await agent.lock(name);
    const ownChecks = async () =>
      (await server.http.get(`/v1/health/node/${name}`)).filter(({ ServiceID }) => ServiceID);
    const before = await ownChecks();

    const dying = workers[0].terminate();
    const heartbeat = web.pass("steady");
    await dying;
    expect(await agent.discover("web")).toHaveLength(1);
    expect((await watch.next()).value).toMatchObject({ instances: [{ id: "web" }], stale: true });
    await heartbeat;
    await Promise.all([web.synced(), idle.synced()]);
    expect(problems.map(({ code }) => code)).toContain("WORKER_FAILED");
    expect(workers).toHaveLength(2);

    // The same indexes: the catalog never saw a gap.
    expect(await ownChecks()).toEqual(before);
    expect(Object.keys(await http.get("/v1/agent/services")).sort()).toEqual(["by-http", "idle", "web"]);
    expect(await server.member(name)).toMatchObject({ Port: agent.node.port, Status: 1 });
    await web.fail();
    await answerWhere(watch, ({ instances, stale }) => instances.length === 0 && !stale);
    await eventually(async () => {
      await agent.fireEvent(name);
      expect(events).toContainEqual(expect.objectContaining({ name }));
    });
    expect(lock.signal.aborted).toBe(false);
    expect((await agent.kv.get(name)).modifyIndex).toBe(lock.fence);
    await lock.release();
    await agent.lock(name);
    await agent.leave();
    await hasLeft(server, name);
  },
);

test("a lock is given up in time when no new worker can start", async () => {
  const workers = collectWorkers();
  const agent = await embed({ join: server.address, port: 0 });
  const lock = await agent.lock(agent.node.name, { ttl: "10s" });
  await workers[0].terminate();
  const squatter = createServer((socket) => socket.destroy()).listen(agent.node.port, agent.node.address);
  defer(() => squatter.close());
  expect(await aborted(lock.signal)).toMatchObject({
    code: "LOCK_LOST",
    message: expect.stringContaining("no new worker"),
  });
  squatter.close();
});

test("a restart that fails is reported and tried again, and renews no TTL", async () => {
  const workers = collectWorkers();
  const agent = await embed({ join: server.address, port: 0 });
  const problems = collect(agent, "problem");
  const web = await agent.register({ name: "web", check: { ttl: "300ms" } });
  await web.pass();
  const passedAt = performance.now();

  const { address, port } = agent.node;
  await workers[0].terminate();
  const squatter = createServer((socket) => socket.destroy()).listen(port, address);
  defer(() => squatter.close());
  await once(squatter, "listening");
  await expect(agent.status()).rejects.toMatchObject({
    code: "WORKER_FAILED",
    cause: { code: "ADDRESS_IN_USE" },
  });
  expect(problems.at(-1).message).toContain("cannot restart yet");

  await eventually(() => performance.now() - passedAt > 300);
  squatter.close();
  const { checks } = await eventually(() => agent.status());
  expect(checks).toMatchObject([{ id: "service:web", status: "critical" }]);
});

test("a successor finds the last servers, but not the pool that later has their address", async () => {
  const workers = collectWorkers();
  const first = await startServer({ config: { performance: { leave_drain_time: "10ms" } } });
  const bind = newIp();
  const agent = await embed({ bind, http: { host: bind }, retryInterval: 200 });
  await new Api(agent.httpAddress).put(`/v1/agent/join/${first.address}`);
  await agent.joined();
  await workers[0].terminate();
  await agent.joined();

  // It leaves, because gossip goes on to the address of a server that merely fails.
  await first.stop();
  const stranger = await startServer({ ip: first.ip, name: "stranger" });
  await throughout(2_000, async () => expect(await stranger.memberStatus(agent.node.name)).toBe("none"));
});

test("a successor has the same data directory after the application has changed its own", async () => {
  const app = runApp(
    { bind: newIp(), dataDir: "data" },
    `process.chdir(${JSON.stringify(tempDir())});
    let worker;
    process.once("worker", (started) => (worker = started));
    const agent = await startAgent(options);
    await agent.register({ name: "web" });
    process.chdir(${JSON.stringify(tempDir())});
    await worker.terminate();
    console.log((await agent.service("web"))?.id);
    await agent.leave();`,
  );
  expect(await app.exited).toMatchObject({ code: 0, output: "web\n" });
});
