import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { collectWorkers, embed } from "../library/embed.js";
import { runApp } from "../library/run-app.js";
import {
  Api,
  type Consul,
  eventually,
  nameAt,
  newIp,
  startServer,
  tempDir,
  throughout,
} from "../support/index.js";
import { hasLeft } from "../support/scenario.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

test.each([false, true])("a worker's death improves no status (data directory: %s)", async (hasDisk) => {
  const workers = collectWorkers();
  const bind = newIp();
  const dataDir = hasDisk ? tempDir() : undefined;
  const agent = await embed({ join: server.address, bind, http: { host: bind }, dataDir });
  const http = new Api(agent.httpAddress);
  const statuses = async () =>
    Object.fromEntries((await agent.status()).checks.map(({ id, status }) => [id, status]));

  await agent.registerCheck({ id: "lapsed", ttl: "50ms", status: "passing" });
  await (await agent.registerCheck({ id: "failed", ttl: "1h" })).pass();
  await http.put("/v1/agent/check/fail/failed");
  await agent.registerCheck({ id: "steady", ttl: "1h", status: "passing" });
  await eventually(async () => (await statuses()).lapsed === "critical");
  await workers[0].terminate();
  expect(await statuses()).toEqual({ lapsed: "critical", failed: "critical", steady: "passing" });

  await http.put("/v1/agent/check/register", { Name: "by-http", TTL: "300ms" });
  await http.put("/v1/agent/check/pass/by-http");
  const passedAt = performance.now();
  // No successor may start the TTL afresh.
  for (let isOver = false; !isOver;) {
    await workers.at(-1).terminate();
    isOver = performance.now() - passedAt > 300;
    const { "by-http": status } = await statuses();
    if (isOver) expect(status).toBe("critical");
  }
});

test("a stored service that the new release does not register stays out until its handle is taken", async () => {
  const options = { join: server.address, bind: newIp(), dataDir: tempDir() };
  const first = await embed(options);
  await (await first.register({ name: "orders" })).synced();
  await first.leave();
  await hasLeft(server, first.node.name);

  const workers = collectWorkers();
  const second = await embed(options);
  await (await second.register({ name: "checkout" })).synced();
  await workers.at(-1).terminate();
  await (await second.service("checkout")).synced();
  await throughout(300, async () => expect(await server.passing("orders")).toEqual([]));
  await (await second.service("orders")).synced();
  expect(await server.passing("orders")).toEqual([second.node.name]);
});

test("a host that has filled the thread pool can still register, fail and leave", async () => {
  const [fifo, bind] = [join(tempDir(), "fifo"), newIp()];
  execFileSync("mkfifo", [fifo]);
  const app = runApp(
    { join: server.address, node: nameAt("busy", bind), bind, dataDir: tempDir() },
    `import fs from "node:fs";
    const agent = await startAgent(options);
    for (let thread = 0; thread < 4; thread++) fs.open(${JSON.stringify(fifo)}, "r", () => {});
    const web = await agent.register({ name: "busy", check: { ttl: "1h" } });
    await web.fail();
    await web.enableMaintenance();
    await web.synced();
    await agent.leave();
    fs.openSync(${JSON.stringify(fifo)}, "r+");

    const next = await startAgent(options);
    console.log((await next.check("_service_maintenance:busy"))?.id);
    await next.leave();`,
  );
  expect(await app.exited).toMatchObject({ code: 0, output: "_service_maintenance:busy\n" });
});
