// Each of the test cluster's controls, beside the real event that it stands for. library*.test.ts compare the rest.
import { describe, expect, test } from "vitest";
import { startCluster } from "../../dist/testing.js";
import { serve } from "../library/calling/stage.js";
import { aborted, answerWhere, collect, embed } from "../library/embed.js";
import { runApp } from "../library/run-app.js";
import { seededRandom } from "../support/context.js";
import { defer, eventually, nameAt, newIp, startServer } from "../support/index.js";

async function inMemory() {
  const cluster = await startCluster();
  defer(cluster.close);
  return {
    ...cluster,
    async startVictim() {
      const agent = await cluster.startAgent();
      await (await agent.register({ name: "victim" })).synced();
      await agent.lock("leader", { ttl: "10s" });
      return { name: agent.node.name, kill: () => cluster.kill(agent) };
    },
  };
}

async function withConsul() {
  const server = await startServer();
  let count = 0;
  return {
    startAgent: (options = {}) => embed({ join: server.address, inline: true, ...options }),
    async addInstance({ name, id = name, port, tags, meta, status = "passing" }) {
      const Node = `outside-${++count}`;
      const Service = { ID: id, Service: name, Port: port, Tags: tags, Meta: meta };
      const setStatus = (Status: string) => {
        const Check = { CheckID: `service:${id}`, Name: "outside", ServiceID: id, Status };
        return server.http.put("/v1/catalog/register", { Node, Address: "127.0.0.1", Service, Check });
      };
      await setStatus(status);
      return { setStatus, remove: () => server.http.put("/v1/catalog/deregister", { Node, ServiceID: id }) };
    },
    async startVictim() {
      const bind = newIp();
      const options = { join: server.address, bind, node: nameAt("victim", bind), inline: true };
      const app = runApp(
        options,
        `const agent = await startAgent(options);
        await (await agent.register({ name: "victim" })).synced();
        await agent.lock("leader", { ttl: "10s" });
        console.log("locked");`,
      );
      await app.waitForOutput("locked");
      return { name: options.node, kill: () => app.kill() };
    },
    async revokeLock(key: string) {
      const [{ Session }] = await server.http.get(`/v1/kv/${key}`);
      await server.http.put(`/v1/session/destroy/${Session}`);
    },
    startOutage: () => server.kill(),
    endOutage: () => server.start(),
  };
}

describe.concurrent.each([
  { where: "with Consul", open: withConsul },
  { where: "in the test cluster", open: inMemory },
])("$where", ({ open }) => {
  test("outside instances are discovered and called, by their health", async () => {
    const [cluster, one, two] = await Promise.all([open(), serve(), serve()]);
    const agent = await cluster.startAgent();
    const watch = agent.watch("api", { worstStatus: "critical" });
    const shows = (...statuses: string[]) =>
      answerWhere(watch, ({ instances }) => `${instances.map(({ status }) => status)}` === `${statuses}`);
    const first = await cluster.addInstance({ name: "API", port: one.port, tags: ["v1"], meta: { a: "b" } });
    const second = await cluster.addInstance({ name: "api", id: "two", port: two.port, status: "critical" });
    const common = { address: "127.0.0.1", ports: {}, datacenter: "dc1" };
    expect((await shows("passing", "critical")).instances).toEqual(
      [
        { id: "API", name: "API", node: "outside-1", port: one.port, tags: ["v1"], meta: { a: "b" } },
        { id: "two", name: "api", node: "outside-2", port: two.port, tags: [], meta: {} },
      ].map((own, at) => ({ ...common, ...own, status: at ? "critical" : "passing", weight: at ? 0 : 1 })),
    );
    const ask = async () => Number(await (await agent.fetch("http://api.service.consul/")).text());
    expect(await ask()).toBe(one.port);

    await second.setStatus("warning");
    await first.remove();
    await shows("warning");
    await eventually(async () => expect(await agent.call("api", ({ port }) => port)).toBe(two.port));
    expect(await ask()).toBe(two.port);
    expect(await agent.discover("api")).toEqual([]);
    expect(await agent.discover("consul")).toMatchObject([{ port: 8300, status: "passing" }]);
  });

  test("a killed agent fails, its services turn critical, and its lock passes on", async () => {
    const cluster = await open();
    const agent = await cluster.startAgent();
    const members = collect(agent, "member");
    const victim = await cluster.startVictim();
    const watch = agent.watch("victim", { worstStatus: "critical" });
    await answerWhere(watch, ({ instances }) => instances[0]?.status === "passing");
    const { modifyIndex } = await agent.kv.get("leader");
    const waiting = agent.lock("leader");

    await victim.kill();
    await answerWhere(watch, ({ instances }) => instances[0]?.status === "critical");
    expect((await waiting).fence).toBeGreaterThan(modifyIndex);
    await eventually(() =>
      expect(members.filter(({ member }) => member.name === victim.name).at(-1).type).toBe("failed"),
    );
  });

  test("the holder of a revoked lock hears of it before the next one has it", async () => {
    const cluster = await open();
    const [first, second] = await Promise.all([cluster.startAgent(), cluster.startAgent()]);
    const held = await first.lock("leader", { ttl: "10s" });
    const wasLostFirst = second.lock("leader").then(() => held.signal.aborted);
    await cluster.revokeLock("leader");
    expect(await aborted(held.signal)).toMatchObject({ code: "LOCK_LOST" });
    expect(await wasLostFirst).toBe(true);
  });

  test("through an outage answers are stale, writes fail and a lock runs out, and then all catches up", async () => {
    const cluster = await open();
    const agent = await cluster.startAgent();
    const problems = collect(agent, "problem");
    await (await agent.register({ name: "db" })).synced();
    await agent.kv.put("kept", "before");
    const lock = await agent.lock("leader", { ttl: "10s" });
    const watch = agent.watch("db");
    await answerWhere(watch, ({ instances }) => instances.length === 1);

    await cluster.startOutage();
    expect(await answerWhere(watch, ({ stale }) => stale)).toMatchObject({ instances: [{ id: "db" }] });
    expect(await agent.discover("db")).toHaveLength(1);
    await expect(agent.discover("db", { allowStale: false })).rejects.toMatchObject({ name: "TsagentError" });
    const write = () => agent.kv.put("kept", "during").catch(({ code }) => code);
    await eventually(async () => expect(await write()).toBe("NO_SERVERS"));
    const late = await agent.register({ name: "db", id: "late" });
    expect(await aborted(lock.signal)).toMatchObject({ code: "LOCK_LOST" });
    expect(await agent.status()).toMatchObject({ ready: false, servers: [] });
    expect(problems).not.toEqual([]);

    await cluster.endOutage();
    await late.synced();
    await answerWhere(watch, ({ instances, stale }) => instances.length === 2 && !stale);
    expect(await agent.kv.get("kept")).toMatchObject({ value: "before" });
  });

  test("events reach those whom their filters name, and have Serf's limit", async () => {
    const cluster = await open();
    const [named, other] = await Promise.all([cluster.startAgent(), cluster.startAgent()]);
    const heard = [named, other].map((agent) => collect(agent, "userEvent"));
    await named.register({ name: "web" });
    await eventually(async () => {
      await other.fireEvent("only", "", { serviceFilter: "^web$" });
      await other.fireEvent("all", "x".repeat(380));
      expect(heard.map((events) => [...new Set(events.map(({ name }) => name))].sort())).toEqual([
        ["all", "only"],
        ["all"],
      ]);
    });
    await expect(other.fireEvent("all", "x".repeat(420))).rejects.toMatchObject({
      code: "SERVER_ERROR",
      message: expect.stringContaining("512 bytes"),
    });
  });

  test("an alias check follows another node", async () => {
    const cluster = await open();
    const [source, agent] = await Promise.all([cluster.startAgent(), cluster.startAgent()]);
    const db = await source.register({ name: "db", check: { ttl: "1h", status: "passing" } });
    await agent.register({ name: "front", check: { aliasNode: source.node.name, aliasService: "db" } });
    const watch = source.watch("front", { worstStatus: "critical" });
    await answerWhere(watch, ({ instances }) => instances[0]?.status === "passing");
    await db.warn();
    await answerWhere(watch, ({ instances }) => instances[0]?.status === "warning");
  });
});

test.concurrent.each([1, 2, 3])(
  "random KV calls and locks have the same results in both (seed %i)",
  async (seed) => {
    const KEYS = ["a", "A", "a/b", "a/é", "a/\uffff", "a/😀", "ab"];
    const transcriptOf = async (open) => {
      const agent = await (await open()).startAgent();
      const { kv } = agent;
      const random = seededRandom(seed);
      const pick = (choices) => choices[Math.floor(random() * choices.length)];
      const cas = async (key) => pick([0, 1, (await kv.get(key))?.modifyIndex ?? 0]);
      const flags = () => ({ flags: pick([0, 0, 7, 2n ** 63n]) });
      const acts = [
        (key) => kv.put(key, pick(["", "x", "y"]), flags()),
        (key) => kv.put(key, "x"),
        (key) => kv.put(key, pick(["z".repeat(512 * 1024), new Uint8Array([0xff, 0])])),
        async (key) => kv.put(key, "x", { cas: await cas(key) }),
        async (key) => kv.delete(key, { cas: await cas(key) }),
        (key) => kv.delete(key),
        (key) => kv.deletePrefix(key),
        (key) => agent.lock(key, { value: "held" }).then((lock) => lock.release()),
      ];
      const transcript = [];
      let indexes = new Map();
      for (let step = 0; step < 150; step++) {
        const result = await pick(acts)(pick(KEYS)).catch(({ code }) => code);
        const entries = await kv.list("");
        const shown = entries.map(({ key, bytes, flags, session, modifyIndex }) => {
          const wasWritten = modifyIndex !== indexes.get(key);
          return { key, start: bytes.slice(0, 4), size: bytes.length, flags, session, wasWritten };
        });
        indexes = new Map(entries.map(({ key, modifyIndex }) => [key, modifyIndex]));
        transcript.push({ step, result, shown });
      }
      return transcript;
    };
    const [real, model] = await Promise.all([transcriptOf(withConsul), transcriptOf(inMemory)]);
    expect(model).toEqual(real);
  },
);
