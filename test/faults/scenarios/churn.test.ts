// These rows start hundreds of processes, so they run one after another.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { HEAP_PROBE, heapOf, retainedMb } from "../../../bench/lib/heap.js";
import { seededRandom } from "../../support/context.js";
import {
  type Consul,
  eventually,
  proxiedRpc,
  startGoClient,
  startServer,
  startTsagent,
  throughout,
} from "../../support/index.js";
import { hasLeft, isServing, register, repeat, startServing, stopsCleanly } from "../../support/scenario.js";

const random = seededRandom(1);

/** Below `limitMs`, and mostly far below, because the first milliseconds are when writes are in flight. */
const randomPause = (limitMs: number) => sleep(limitMs * random() ** 4);

const nodeNames = async (server: Consul) =>
  (await server.http.get("/v1/catalog/nodes")).map(({ Node }) => Node);

test("B1 leaves no instance behind when stopped within a second of registering, 100 times", async () => {
  const server = await startServer();
  const instances = () => server.http.get("/v1/health/service/web");
  await repeat(100, 4, async () => {
    const agent = await startTsagent({ join: [server.address] });
    await register(agent, { Name: "web" });
    await randomPause(1000);
    await stopsCleanly(agent.process);
    // Looked for as we go, because the leader sweeps up once a minute.
    for (const { Checks } of await instances()) expect(Checks).toMatchObject([{ CheckID: "serfHealth" }]);
  });

  await eventually(async () => expect(await nodeNames(server)).toEqual([server.name]));
  await throughout(2000, async () => expect(await instances()).toEqual([]));
  expect(server.log).toContain("EventMemberLeave");
});

test("B1 leaves no instance behind when its writes are delayed, 100 times", async () => {
  // The longer delay outlasts the leave, so those writes reach the server after the node has gone.
  await repeat(2, 2, async (which) => {
    const delayMs = [300, 4000][which];
    const { proxy, options } = await proxiedRpc();
    const server = await startServer(options);
    const gone = new Set();
    const noneIsBack = async () => {
      const goneBefore = new Set(gone);
      expect((await nodeNames(server)).filter((name) => goneBefore.has(name))).toEqual([]);
    };
    await repeat(50, 3, async () => {
      const agent = await startServing(server);
      proxy.victims.add(agent.ip);
      proxy.delayMs = delayMs;
      await register(agent, { Name: "web" });
      await randomPause(1000);
      await stopsCleanly(agent.process);
      await hasLeft(server, agent.name);
      gone.add(agent.name);
      await noneIsBack();
    });

    await throughout(2 * delayMs, noneIsBack);
    expect(await server.http.get("/v1/health/service/web")).toEqual([]);
    expect(proxy.delayedBytes).toBeGreaterThan(0);
  });
});

test("B6 keeps its queues and memory bounded through 500 joins and leaves of Go clients", async () => {
  const server = await startServer();
  const NODE_OPTIONS = HEAP_PROBE.map((flag) => JSON.stringify(flag)).join(" ");
  const agent = await startServing(server, { env: { NODE_OPTIONS } });
  const stats = async () => (await agent.http.get("/v1/agent/self")).Stats.serf_lan;
  // After a collection, because the process's size also jumps with garbage and when the optimiser comes on.
  const heldMb = async () => retainedMb(await heapOf(agent.process));
  const churn = () =>
    repeat(250, 8, async () => {
      const client = await startGoClient({ join: [server.address] });
      // Until then a signal only interrupts the start, and is lost if that is nearly done.
      await client.process.waitForOutput(/Consul agent running/);
      client.process.signal("SIGTERM");
      // A Go client lingers for seconds after its leave, which in this churn the server now and then misses.
      await eventually(
        async () => !client.process.running || (await server.memberStatus(client.name)) === "left",
      );
      await client.kill();
      expect(Number((await stats()).intent_queue)).toBeLessThanOrEqual(4096);
    });

  await churn();
  const halfwayMb = await heldMb();
  await churn();

  // A member whose death nobody heard has to be found by a probe, and with so many silent each takes 8 s. How many
  // there are depends on the machine's load, so the deadline is for the next one to go, not for the last.
  const present = async () =>
    (await agent.http.get("/v1/agent/members")).filter(({ Status }) => Status < 3).map(({ Name }) => Name);
  const stepMs = 240_000;
  for (let count = (await present()).length; count > 2;) {
    const before = count;
    await eventually(async () => (count = (await present()).length) < before, { timeoutMs: stepMs });
  }
  await eventually(
    async () => {
      expect((await present()).sort()).toEqual([server.name, agent.name]);
      expect(await stats()).toMatchObject({ member_queue: "0", intent_queue: "0", event_queue: "0" });
    },
    { timeoutMs: stepMs },
  );
  // Some come and go before gossip has told us of them.
  expect(Number((await stats()).left)).toBeGreaterThan(250);
  expect((await heldMb()) - halfwayMb).toBeLessThan(4);
  await isServing(server, agent);
}, 1_800_000);

test("B7 is never seen passing when killed while registering a service with a critical check", async () => {
  const server = await startServer();
  const neverPassing = async () => expect(await server.passing("web")).toEqual([]);
  await repeat(30, 3, async (round) => {
    const agent = await startServing(server);
    // More checks than fit in one of Consul's transactions, with the critical one last.
    const passing = Array(round % 3 === 0 ? 70 : 0).fill({ TTL: "1h", Status: "passing" });
    const killed = randomPause(300).then(() => agent.process.kill());
    for (let id = 0; agent.process.running && id < 50; id++) {
      const service = { ID: `web-${id}`, Name: "web", Checks: [...passing, { TTL: "1h" }] };
      await register(agent, service).catch(() => killed);
      await neverPassing();
    }
    await killed;
    await neverPassing();
  });

  // This holds whether or not gossip has found the agents dead yet.
  const instances = await server.http.get("/v1/health/service/web");
  expect(instances.length).toBeGreaterThan(0);
  for (const { Checks } of instances)
    expect(Checks).toContainEqual(expect.objectContaining({ ServiceName: "web", Status: "critical" }));
});
