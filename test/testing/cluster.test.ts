// What the test cluster promises beyond Consul's behaviour, which test/interop/test-cluster.test.ts compares.
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { TsagentError } from "../../dist/index.js";
import { startCluster } from "../../dist/testing.js";
import { collect } from "../library/embed.js";
import { defer } from "../support/cleanup.js";

async function open(options?) {
  const cluster = await startCluster(options);
  defer(cluster.close);
  return cluster;
}

const statusesOf = async (agent) =>
  Object.fromEntries((await agent.members()).map(({ name, status }) => [name, status]));
const idsOf = async (agent, service = "api") =>
  (await agent.discover(service, { allowStale: false })).map(({ id }) => id);

test("every agent has heard of a change when its call resolves", async () => {
  const { startAgent, addInstance, kill, settled } = await open();
  const [reader, owner] = [await startAgent({ node: "reader" }), await startAgent({ node: "owner" })];
  expect(await reader.status()).toMatchObject({ ready: true });
  expect(await statusesOf(reader)).toEqual({ "consul-server": "alive", reader: "alive", owner: "alive" });
  const events = collect(reader, "userEvent");
  for (let round = 0; round < 10; round++) {
    expect(await idsOf(reader)).toEqual([]);
    const instance = await addInstance({ name: "api", id: "outside" });
    expect(await idsOf(reader)).toEqual(["outside"]);
    await instance.setStatus("critical");
    const service = await owner.register({ name: "api", id: "own" });
    await owner.fireEvent("round");
    await settled();
    expect(await idsOf(reader)).toEqual(["own"]);
    expect(events).toHaveLength(round + 1);
    await service.deregister();
    await instance.remove();
  }
  await owner.register({ name: "api", id: "own" });
  await settled();
  await kill(owner);
  expect(await idsOf(reader)).toEqual([]);
  expect(await statusesOf(reader)).toMatchObject({ owner: "failed" });
  await expect(owner.status()).rejects.toMatchObject({ code: "CLOSED" });
  await Promise.all([owner.closed, owner.leave(), kill(owner)]);
});

test.each(["kill", "revoke", "leave"])(
  "after a %s, a lock passes on with no delay and no overlap",
  async (how) => {
    const cluster = await open();
    const [first, second] = await Promise.all([cluster.startAgent(), cluster.startAgent()]);
    const held = await first.lock("leader", { ttl: "60s" });
    let wasLostFirst;
    void second.lock("leader").then(() => (wasLostFirst = held.signal.aborted));
    await cluster.settled();
    if (how === "kill") await cluster.kill(first);
    else if (how === "revoke") await cluster.revokeLock("leader");
    else await first.leave().then(cluster.settled);
    expect(wasLostFirst).toBe(true);
    expect(held.signal.reason).toMatchObject({ code: "LOCK_LOST" });
  },
);

test.each(["kill", "leave"])("after a %s, an agent of the same name starts afresh", async (how) => {
  const cluster = await open();
  const reader = await cluster.startAgent();
  for (const [id, bind] of Object.entries({ first: undefined, second: undefined, moved: "127.0.0.2" })) {
    const agent = await cluster.startAgent({ node: "again", bind });
    await agent.register({ name: "api", id });
    await cluster.settled();
    expect(await idsOf(reader)).toEqual([id]);
    await (how === "kill" ? cluster.kill(agent) : agent.leave());
  }
});

test("outages begin and end at once, one after another", async () => {
  const cluster = await open();
  const agent = await cluster.startAgent();
  const lock = await agent.lock("leader");
  for (const id of ["a", "b", "c"]) {
    const before = await idsOf(agent);
    await cluster.startOutage();
    await cluster.startOutage();
    await expect(idsOf(agent)).rejects.toBeInstanceOf(TsagentError);
    await expect(agent.kv.get("key")).rejects.toMatchObject({ code: "NO_SERVERS" });
    await agent.register({ name: "api", id });
    await cluster.endOutage();
    expect(await idsOf(agent)).toEqual([...before, id]);
    expect(await agent.status()).toMatchObject({ ready: true });
  }
  expect(lock.signal.aborted).toBe(false);
});

test("agents may start, leave and be killed during an outage", async () => {
  const cluster = await open();
  const start = async (node: string) => {
    const agent = await cluster.startAgent({ node });
    await agent.register({ name: "api", id: node });
    return agent;
  };
  const [stays, leaves, dies] = [await start("stays"), await start("leaves"), await start("dies")];
  await cluster.settled();
  await cluster.startOutage();
  await Promise.all([
    leaves.leave(),
    cluster.kill(dies),
    cluster.addInstance({ name: "api", id: "outside" }),
  ]);
  const late = await start("late");
  expect(await late.status()).toMatchObject({ ready: false });
  await cluster.endOutage();
  for (const agent of [stays, late]) expect(await idsOf(agent)).toEqual(["late", "outside", "stays"]);
  expect(await statusesOf(stays)).toMatchObject({ leaves: "left", dies: "failed", late: "alive" });
});

test("fake timers neither stop the cluster nor move it", async () => {
  const timers = ["setTimeout", "clearTimeout", "setImmediate", "queueMicrotask"] as const;
  vi.useFakeTimers({ toFake: [...timers, "hrtime", "performance", "Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const cluster = await open();
  const agent = await cluster.startAgent();
  await (await agent.register({ name: "api", check: { ttl: "1m", status: "passing" } })).synced();
  const lock = await agent.lock("leader");
  await vi.advanceTimersByTimeAsync(3_600_000);
  await cluster.addInstance({ name: "api", id: "outside" });
  expect(await idsOf(agent)).toEqual(["api", "outside"]);
  expect(lock.signal.aborted).toBe(false);
  await lock.release();
  await agent.leave();
});

test("a stalled thread, as at a breakpoint, fails no member and lapses no TTL", async () => {
  const cluster = await open();
  const [agent] = await Promise.all([cluster.startAgent(), cluster.startAgent()]);
  await agent.register({ name: "api", check: { ttl: "4s", status: "passing" } });
  await cluster.settled();
  const [members, problems] = [collect(agent, "member"), collect(agent, "problem")];
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4_500);
  await cluster.settled();
  expect(await idsOf(agent)).toEqual(["api"]);
  expect([members, problems]).toEqual([[], []]);
});

test("an application's own options for joining are taken, and reach no network", async () => {
  vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", "/no/such/file");
  onTestFinished(() => void vi.unstubAllEnvs());
  const cluster = await open({ datacenter: "East" });
  const options = { join: "exec=false", bind: "0.0.0.0", port: 8301, allowedCidrs: ["10.0.0.0/8"] };
  const agents = [
    await cluster.startAgent(options),
    await cluster.startAgent({ ...options, datacenter: "east", acl: { tokens: { default: "any" } } }),
  ];
  for (const [at, agent] of agents.entries()) {
    expect(agent.node).toMatchObject({ name: `agent-${at + 1}`, address: "127.0.0.1", datacenter: "east" });
    expect(await agent.kv.put("key", "value", { token: "other" })).toBe(true);
  }
});

test.each([{}, { tokens: { agent: "any" } }, { tokens: { default: undefined } }])(
  "with the acl option %j, the environment's token is not read",
  async (acl) => {
    vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", "/no/such/file");
    onTestFinished(() => void vi.unstubAllEnvs());
    const agent = await (await open()).startAgent({ acl });
    expect(await agent.status()).toMatchObject({ ready: true });
  },
);

test("a default name is never one that the test has used", async () => {
  const cluster = await open();
  await cluster.startAgent({ node: "Agent-1" });
  await cluster.addInstance({ name: "api", node: "agent-2" });
  await cluster.addInstance({ name: "api", node: "outside-1" });
  expect((await cluster.startAgent()).node.name).toBe("agent-3");
  expect((await cluster.addInstance({ name: "api" })).node).toBe("outside-2");
});

test("an alias check follows an outside instance, and an agent that is killed", async () => {
  const cluster = await open();
  const [agent, other] = [await cluster.startAgent(), await cluster.startAgent({ node: "other" })];
  const db = await cluster.addInstance({ name: "db" });
  await agent.register({ name: "api", id: "on-db", check: { aliasNode: db.node, aliasService: db.id } });
  await agent.register({ name: "api", id: "on-other", check: { aliasNode: "other" } });
  await cluster.settled();
  expect(await idsOf(agent)).toEqual(["on-db", "on-other"]);
  await db.setStatus("critical");
  expect(await idsOf(agent)).toEqual(["on-other"]);
  await cluster.kill(other);
  expect(await idsOf(agent)).toEqual([]);
  await db.setStatus("passing");
  expect(await idsOf(agent)).toEqual(["on-db"]);
});

test("lookup of a named port gives only the instances that have it, as DNS does", async () => {
  const cluster = await open({ version: "1.22.0" });
  const lookup = promisify((await cluster.startAgent()).lookup);
  const ports = [{ name: "admin", port: 81, default: true }];
  await cluster.addInstance({ name: "api", address: "127.0.0.2", ports });
  await cluster.addInstance({ name: "api", address: "127.0.0.3", port: 80 });
  expect(await lookup("api.service.admin.port.consul", { all: true })).toEqual([
    { address: "127.0.0.2", family: 4 },
  ]);
});

test("two clusters share nothing", async () => {
  const [one, other] = await Promise.all([open(), open()]);
  const agents = await Promise.all([one.startAgent({ node: "a" }), other.startAgent({ node: "a" })]);
  await agents[0].kv.put("key", "value");
  expect(await agents[1].kv.get("key")).toBeUndefined();
  await expect(one.kill(agents[1])).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
});

test.each([
  { version: undefined, ports: {} },
  { version: "1.22.0", ports: { http: 80, admin: 81 } },
])("a server of release $version lists the named ports $ports", async ({ version, ports }) => {
  const cluster = await open({ version });
  const agent = await cluster.startAgent();
  const named = [
    { name: "http", port: 80, default: true },
    { name: "admin", port: 81 },
  ];
  await agent.register({ name: "api", ports: named });
  await cluster.addInstance({ name: "api", ports: named });
  const instances = await agent.discover("api");
  expect(instances.map(({ port, ports }) => ({ port, ports }))).toEqual(Array(2).fill({ port: 80, ports }));
});

test("what it does not model, and bad input, get an error that names the cause", async () => {
  const cluster = await open();
  const agent = await cluster.startAgent({ node: "a" });
  const refuses = (work: Promise<unknown>, code: string, words: string) =>
    expect(work).rejects.toMatchObject({ code, message: expect.stringContaining(words) });
  const unmodelled = { tls: {}, encrypt: { file: "/no/such/file" }, autoConfig: {}, http: true, dns: true };
  for (const [option, value] of Object.entries(unmodelled))
    await refuses(cluster.startAgent({ [option]: value }), "UNSUPPORTED", `options.${option}`);
  await refuses(cluster.startAgent({ acl: { login: {} } }), "UNSUPPORTED", "options.acl.login");
  await refuses(cluster.startAgent({ nodes: "b" }), "INVALID_CONFIG", "options.nodes");
  await refuses(cluster.startAgent({ node: " b" }), "INVALID_CONFIG", "node name");
  await refuses(cluster.startAgent({ advertise: "0.0.0.0" }), "INVALID_CONFIG", "advertise");
  await refuses(cluster.startAgent({ advertise: "a:b" }), "INVALID_CONFIG", "a:b");
  await refuses(startCluster({ acl: true }), "INVALID_CONFIG", "options.acl");
  await refuses(startCluster({ version: "new" }), "INVALID_CONFIG", "options.version");

  await refuses(agent.discover("api", { peer: "other" }), "UNSUPPORTED", "no cluster peers");
  await refuses(agent.watch("api", { peer: "other" }).next(), "UNSUPPORTED", "no cluster peers");
  await refuses(agent.kv.put("key", "", { datacenter: "dc2" }), "SERVER_ERROR", "No path to datacenter");
  await refuses(cluster.revokeLock("free"), "NOT_FOUND", '"free"');

  const add = (more: object) => cluster.addInstance({ name: "api", ...more });
  await refuses(add({ check: { ttl: "1s" } }), "INVALID_ARGUMENT", "instance.check");
  await refuses(add({ port: -1 }), "INVALID_ARGUMENT", "port");
  await refuses(add({ tags: "v2" }), "INVALID_ARGUMENT", "instance.tags");
  await refuses(add({ node: "A" }), "INVALID_ARGUMENT", "member of the pool");
  const instance = await add({ node: "db" });
  await refuses(add({ node: "db" }), "INVALID_ARGUMENT", "already has");
  await refuses(cluster.startAgent({ node: "db" }), "INVALID_CONFIG", "outside instances");
  await refuses(instance.setStatus("down"), "INVALID_ARGUMENT", "critical");
  await instance.remove();
  await add({ node: "db" });
  await instance.remove();
  await refuses(instance.setStatus("passing"), "NOT_FOUND", "removed");
  expect(await idsOf(agent)).toEqual(["api"]);

  const starting = refuses(cluster.startAgent(), "CLOSED", "closed");
  await cluster.close();
  await starting;
  await refuses(add({}), "CLOSED", "closed");
});
