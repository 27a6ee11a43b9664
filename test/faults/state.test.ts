import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { seededRandom } from "../support/context.js";
import {
  type Consul,
  defer,
  eventually,
  newIp,
  runCli,
  startServer,
  startTsagent,
  tempDir,
  type Tsagent,
} from "../support/index.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

/** Starts the same node on the same data directory each time it is called. */
function restartable(dataDir = tempDir()) {
  const ip = newIp();
  return () => startTsagent({ join: [server.address], ip, args: ["--data-dir", dataDir] });
}

const register = (agent: Tsagent, Name: string, more = {}) =>
  agent.http.request("PUT", "/v1/agent/service/register", { body: { Name, ...more } });
const servicesOf = async (agent: Tsagent) => Object.keys(await agent.http.get("/v1/agent/services"));
const syncOf = async (agent: Tsagent) => (await agent.http.get("/v1/tsagent/status")).services[0].sync;

function mountTmpfs(size: string) {
  const path = tempDir();
  execFileSync("mount", ["-t", "tmpfs", "-o", `size=${size}`, "tmpfs", path]);
  defer(() => execFileSync("umount", ["--lazy", path]));
  return path;
}

describe.concurrent("E. Checks and state", () => {
  test("E1: a TTL survives a crash with the time that it had left, and no more", async () => {
    const start = restartable();
    const first = await start();
    await register(first, "e1", { Check: { TTL: "30s" } });
    const passedAt = performance.now();
    await first.http.put("/v1/agent/check/pass/service:e1?note=up");
    await first.process.kill();

    const second = await start();
    const check = async (agent) => (await agent.http.get("/v1/agent/checks"))["service:e1"];
    expect(await check(second)).toMatchObject({ Status: "passing", Output: "up" });
    await eventually(async () => (await server.passing("e1")).length === 1);
    await eventually(async () => (await server.checks(second.name))["service:e1"] === "critical");
    expect(performance.now() - passedAt).toBeGreaterThan(29_900);
    await second.process.kill();
    expect((await check(await start())).Status).toBe("critical");
  });

  test("E2: a service that is critical too long is removed, and HTTP refuses its next heartbeat", async () => {
    const agent = await restartable()();
    await register(agent, "e2", { Check: { TTL: "1s", DeregisterCriticalServiceAfter: "1s" } });
    const listed = async () => (await server.http.get("/v1/catalog/service/e2")).length === 1;
    await eventually(listed);
    await eventually(async () => !(await listed()), { timeoutMs: 150_000 });
    const { status, text } = await agent.http.request("PUT", "/v1/agent/check/pass/service:e2");
    expect([404, 500]).toContain(status);
    expect(text).toContain("service:e2");
  });

  test("E3: with no leader the sync state says so, and the service is synced once there is one", async () => {
    const config = { bootstrap_expect: 2 };
    const lonely = await startServer({ config, ready: false });
    const agent = await startTsagent({ join: [lonely.address] });
    expect((await register(agent, "e3")).status).toBe(200);
    await eventually(async () =>
      expect(await syncOf(agent)).toMatchObject({ state: "pending", code: "NO_LEADER" }),
    );
    await startServer({ config, join: [lonely.address] });
    await eventually(async () => (await syncOf(agent)).state === "synced");
    await eventually(async () => expect(await lonely.passing("e3")).toEqual([agent.name]));
  });

  test("E3: with a refused token the sync state names the missing rule", async () => {
    const acl = { enabled: true, default_policy: "deny", tokens: { master: "e3-master" } };
    const guarded = await startServer({ config: { primary_datacenter: "dc1", acl } });
    const agent = await startTsagent({ join: [guarded.address], args: ["--service", "e3:80"] });
    await eventually(async () =>
      expect(await syncOf(agent)).toEqual({
        state: "refused",
        code: "PERMISSION_DENIED",
        reason: expect.stringContaining('service "e3" { policy = "write" }'),
      }),
    );
    expect(await guarded.passing("e3")).toEqual([]);
  });

  test("E4: on a full disk a registration is refused, heartbeats go on, and nothing stored is lost", async () => {
    const dataDir = mountTmpfs("256k");
    const start = restartable(dataDir);
    const agent = await start();
    await register(agent, "kept", { Check: { TTL: "1h" } });
    expect(() => writeFileSync(join(dataDir, "filler"), Buffer.alloc(1 << 20))).toThrow(/ENOSPC/);

    // Larger than the step by which the file has already grown.
    const refused = await register(agent, "refused", { Tags: ["x".repeat(20_000)] });
    expect(refused).toMatchObject({ status: 500, text: expect.stringContaining("no space left") });
    expect(await servicesOf(agent)).toEqual(["kept"]);
    await agent.http.put("/v1/agent/check/pass/service:kept");
    await eventually(async () => (await server.passing("kept")).length === 1);

    rmSync(join(dataDir, "filler"));
    expect((await register(agent, "later")).status).toBe(200);
    await agent.process.kill();
    expect((await servicesOf(await start())).sort()).toEqual(["kept", "later"]);
  });

  test("E4: on a full disk a removal, maintenance and a failure take effect, and outlive a crash", async () => {
    const dataDir = mountTmpfs("256k");
    const start = restartable(dataDir);
    const agent = await start();
    const names = ["removed", "maintained", "failed"];
    for (const name of names) await register(agent, name, { Check: { TTL: "1h", Status: "passing" } });
    await eventually(async () => (await server.passing("failed")).length === 1);
    expect(() => writeFileSync(join(dataDir, "filler"), Buffer.alloc(1 << 20))).toThrow(/ENOSPC/);
    // These use up the last blocks of both files.
    await eventually(
      async () => (await register(agent, "failed", { Tags: [`${Math.random()}`] })).status === 500,
      { intervalMs: 1 },
    );
    for (let beat = 0; beat < 5; beat++)
      await agent.http.put(`/v1/agent/check/pass/service:failed?note=${"x".repeat(3_000)}`);

    await agent.http.put("/v1/agent/service/deregister/removed");
    await agent.http.put("/v1/agent/service/maintenance/maintained?enable=true");
    await agent.http.put("/v1/agent/check/fail/service:failed");
    for (const name of names) await eventually(async () => (await server.passing(name)).length === 0);
    await agent.process.kill();

    const second = await start();
    expect((await servicesOf(second)).sort()).toEqual(["failed", "maintained"]);
    expect(await second.http.get("/v1/agent/checks")).toMatchObject({
      "_service_maintenance:maintained": { Status: "critical" },
      "service:failed": { Status: "critical" },
    });
  });

  test("E4: a disk that turns read-only brings back no passing result, and gets a removal once it can", async () => {
    const dataDir = tempDir();
    const start = restartable(dataDir);
    const first = await start();
    for (const name of ["ro-failed", "ro-removed"])
      await register(first, name, { Check: { TTL: "1h", Status: "passing" } });
    await first.process.stop();
    execFileSync("mount", ["--bind", "-o", "ro", dataDir, dataDir]);
    let isMounted = true;
    defer(() => isMounted && execFileSync("umount", ["--lazy", dataDir]));

    const second = await start();
    expect((await second.http.get("/v1/agent/checks"))["service:ro-failed"].Status).toBe("critical");
    await second.http.put("/v1/agent/service/deregister/ro-removed");
    expect(await servicesOf(second)).toEqual(["ro-failed"]);
    execFileSync("umount", ["--lazy", dataDir]);
    isMounted = false;
    await second.process.stop();
    expect(await servicesOf(await start())).toEqual(["ro-failed"]);
  });

  test("E4: a read-only directory is read, with a warning, and a registration is refused", async () => {
    const dataDir = mountTmpfs("1m");
    const start = restartable(dataDir);
    const first = await start();
    await register(first, "stored");
    await first.process.stop();
    execFileSync("mount", ["-o", "remount,ro", dataDir]);

    const second = await start();
    await second.process.waitForOutput(/read-only file system/);
    await eventually(async () => (await server.passing("stored")).length === 1);
    expect(await register(second, "new")).toMatchObject({
      status: 500,
      text: expect.stringContaining("read-only"),
    });
    expect(await servicesOf(second)).toEqual(["stored"]);
  });

  test("E5: every registration that was acknowledged survives a SIGKILL at a random moment", async () => {
    const start = restartable();
    const random = seededRandom(5);
    const acknowledged: string[] = [];
    let next = 0;
    for (let round = 0; round < 10; round++) {
      const agent = await start();
      const present = new Set(await servicesOf(agent));
      expect(acknowledged.filter((name) => !present.has(name))).toEqual([]);
      expect(Object.keys(await agent.http.get("/v1/agent/checks"))).toHaveLength(present.size);

      const before = acknowledged.length;
      const keepRegistering = async () => {
        for (let count = 0; count < 100; count++) {
          const name = `e5-${next++}`;
          if ((await register(agent, name, { Check: { TTL: "1h" } })).status === 200) acknowledged.push(name);
        }
      };
      const callers = Promise.allSettled(Array.from({ length: 4 }, keepRegistering));
      await eventually(() => acknowledged.length > before, { intervalMs: 1 });
      await sleep(random() * 50);
      await agent.process.kill();
      await callers;
    }
    expect(await servicesOf(await start())).toEqual(expect.arrayContaining(acknowledged));
  });

  test("a second agent on a data directory is refused, and a restart needs no join address that works", async () => {
    const [dataDir, ip] = [tempDir(), newIp()];
    const first = await restartable(dataDir)();
    await register(first, "remembered");
    await eventually(async () => (await server.passing("remembered")).length === 1);
    const rival = await runCli(["join", server.address, "--bind", ip, "--client", ip, "--data-dir", dataDir]);
    expect(rival).toMatchObject({ code: 1, stderr: expect.stringContaining("another agent is using") });

    await first.process.stop();
    await eventually(async () => (await server.node(first.name)) === null);
    await startTsagent({ join: [newIp()], ip: first.ip, args: ["--data-dir", dataDir] });
    await eventually(async () => (await server.passing("remembered")).length === 1);
  });
});
