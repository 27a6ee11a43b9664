import { once } from "node:events";
import { createServer, get } from "node:http";
import { Resolver } from "node:dns/promises";
import { connect } from "node:net";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { BACKENDS, useBackend } from "../library/backends.js";
import { aborted, answerWhere, collect } from "../library/embed.js";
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

let names = 0;
const unique = (prefix: string) => `${prefix}-${++names}`;

describe.concurrent.each(BACKENDS)("the library $mode", (backend) => {
  let server: Consul;
  const join = useBackend(backend, (started) => (server = started));
  /** For a test that needs a listener of the agent's, or Consul's own process. */
  const withConsul = backend.inMemory ? () => {} : test;
  const checkOf = async (agent, id: string) =>
    (await server.http.get(`/v1/health/node/${agent.node.name}`)).find(({ CheckID }) => CheckID === id);

  test("registers, heartbeats, lapses, deregisters and leaves", async () => {
    const agent = await join({ nodeMeta: { zone: "a" } });
    const { name } = agent.node;
    const web = await agent.register({ name: "web", port: 8080, tags: ["v1"], check: { ttl: "1h" } });
    for (const [method, Status] of Object.entries({ pass: "passing", warn: "warning", fail: "critical" })) {
      await web[method](`said ${method} ✓`);
      await web.synced();
      expect(await checkOf(agent, "service:web")).toMatchObject({ Status, Output: `said ${method} ✓` });
    }
    expect(await server.memberStatus(name)).toBe("alive");
    await eventually(async () =>
      expect(await server.node(name)).toMatchObject({
        Node: { ID: agent.node.id, Address: agent.node.address, Meta: { zone: "a" } },
        Services: { web: { Port: 8080, Tags: ["v1"] } },
      }),
    );

    const brief = await agent.register({ name: "brief", check: { ttl: 200 } });
    await brief.pass();
    await eventually(async () => expect((await checkOf(agent, "service:brief")).Output).toBe("TTL expired"));

    await web.deregister();
    await web.synced();
    expect(Object.keys((await server.node(name)).Services)).toEqual(["brief"]);
    await expect(web.pass()).rejects.toMatchObject({ code: "NOT_FOUND" });

    await Promise.all([agent.leave(), agent.leave(), agent.closed]);
    await hasLeft(server, name);
    await expect(brief.pass()).rejects.toMatchObject({ code: "CLOSED" });
  });

  test("drains: the services go first, and a signal cuts the wait short", async () => {
    const agent = await join();
    const { name } = await agent.register({ name: unique("drained") });
    await eventually(async () => expect(await server.passing(name)).toHaveLength(1));

    const enough = new AbortController();
    const leaving = agent.leave({ drain: "1h", signal: enough.signal });
    await eventually(async () => expect(await server.passing(name)).toEqual([]));
    await throughout(500, async () => expect(await server.memberStatus(agent.node.name)).toBe("alive"));
    expect(await agent.kv.put(unique("draining"), "still works")).toBe(true);
    enough.abort();
    await leaving;
    await hasLeft(server, agent.node.name);
  });

  test("keeps node checks and maintenance", async () => {
    const agent = await join();
    const service = await agent.register({ name: unique("kept") });
    const disk = await agent.registerCheck({ name: "disk", ttl: "1h" });
    const isListed = (listed: boolean) =>
      eventually(async () => expect(await server.passing(service.name)).toHaveLength(listed ? 1 : 0));
    await Promise.all([service.synced(), disk.synced()]);
    await isListed(false);
    await disk.pass();
    await isListed(true);

    for (const [subject, id] of [
      [service, `_service_maintenance:${service.id}`],
      [agent, "_node_maintenance"],
    ] as const) {
      await subject.enableMaintenance("upgrading");
      await isListed(false);
      expect(await checkOf(agent, id)).toMatchObject({ Status: "critical", Notes: "upgrading" });
      await subject.disableMaintenance();
      await isListed(true);
    }
    await disk.deregister();
    await disk.synced();
    expect(await checkOf(agent, "disk")).toBeUndefined();
  });

  test("brings a function's verdict to the catalog", async () => {
    const agent = await join();
    let run: () => unknown = () => "all well";
    await agent.register({ name: "fn", check: { interval: 50, timeout: "1m", run: () => run() } });
    const shows = (check: object) =>
      eventually(async () => expect(await checkOf(agent, "service:fn")).toMatchObject(check));
    await shows({ Status: "passing", Output: "all well" });
    run = () => Promise.reject(new Error("no database"));
    await shows({ Status: "critical", Output: "no database" });
  });

  test("runs the agent's own kinds of check", async () => {
    const agent = await join({ enableLocalScriptChecks: true });
    const app = createServer((_request, response) => response.end()).listen(0, agent.node.address);
    defer(() => app.close().closeAllConnections());
    await once(app, "listening");
    const target = `${agent.node.address}:${app.address().port}`;
    const every = { interval: 100, timeout: "30s" };
    await agent.register({
      name: "probed",
      checks: [
        { id: "http", http: `http://${target}/health`, ...every },
        { id: "tcp", tcp: target, ...every },
        { id: "script", args: ["sh", "-c", "exit 1"], ...every },
        { id: "manual", ttl: "1h" },
      ],
    });
    await (await agent.check("manual")).pass();
    await eventually(async () =>
      expect(await server.checks(agent.node.name)).toMatchObject({
        http: "passing",
        tcp: "passing",
        script: "warning",
        manual: "passing",
      }),
    );
  });

  test("discovers and watches another agent's services", async () => {
    const [provider, consumer] = await Promise.all([join(), join()]);
    const name = unique("db");
    const watch = consumer.watch(name);
    expect((await watch.next()).value).toEqual({ instances: [], stale: false });

    const check = { ttl: "1h", status: "passing" } as const;
    const meta = { version: "16" };
    const primary = await provider.register({ name, id: "a", port: 1, tags: ["Primary"], meta, check });
    await provider.register({ name, id: "b", port: 2, address: "127.9.9.9", weights: { passing: 5 }, check });
    await answerWhere(watch, ({ instances }) => instances.length === 2);
    const common = { name, ports: {}, status: "passing", node: provider.node.name, datacenter: "dc1" };
    expect(await consumer.discover(name)).toEqual([
      { ...common, id: "a", address: provider.node.address, port: 1, tags: ["Primary"], meta, weight: 1 },
      { ...common, id: "b", address: "127.9.9.9", port: 2, tags: [], meta: {}, weight: 5 },
    ]);
    expect(await consumer.discover(name, { tags: ["primary"] })).toMatchObject([{ id: "a" }]);

    await primary.warn();
    await answerWhere(watch, ({ instances }) => instances.length === 1);
    expect(await consumer.discover(name, { worstStatus: "warning" })).toHaveLength(2);

    // No turn of the event loop, and so no hop, comes between the call and its answer.
    const answer = await Promise.race([consumer.discover(name), new Promise(setImmediate)]);
    expect(answer).toMatchObject([{ id: "b" }]);
    answer.pop();
    expect(await consumer.discover(name)).toHaveLength(1);

    await expect(consumer.watch(name, { datacenter: "nowhere" }).next()).rejects.toThrow(
      "No path to datacenter",
    );
    const next = watch.next();
    await consumer.leave();
    expect(await next).toMatchObject({ done: true });
  });

  test("resolves *.service.consul for net, http and undici", async () => {
    const agent = await join();
    const { lookup } = agent;
    const app = createServer((request, response) => response.end(request.headers.host)).listen(
      0,
      agent.node.address,
    );
    defer(() => app.close().closeAllConnections());
    await once(app, "listening");
    const { port } = app.address();
    const service = await agent.register({ name: unique("api"), tags: ["v2"], port });
    await service.synced();
    const host = `${service.name}.service.consul`;

    for (const autoSelectFamily of [true, false]) {
      const socket = connect({
        host: `v2.${service.name}.service.dc1.consul.`,
        port,
        lookup,
        autoSelectFamily,
      });
      await once(socket, "connect");
      expect(socket.remoteAddress).toBe(agent.node.address);
      socket.destroy();
    }
    const [response] = await once(get(`http://${host}:${port}/`, { lookup }), "response");
    expect(String(await response.toArray())).toBe(`${host}:${port}`);
    // Node's fetch is undici, and this is the only way to its Agent class.
    await fetch("data:,");
    const Undici = globalThis[Symbol.for("undici.globalDispatcher.1")].constructor;
    const fetched = await fetch(`http://${host}:${port}/`, {
      dispatcher: new Undici({ connect: { lookup } }),
    });
    expect(await fetched.text()).toBe(`${host}:${port}`);

    // The other ways to call `dns.lookup`.
    expect(await promisify(lookup)(host)).toBe(agent.node.address);
    await expect(promisify(lookup)(host, 6)).rejects.toMatchObject({ code: "ENOTFOUND" });

    const [error] = await once(connect({ host: `v3.${host}`, port, lookup }), "error");
    expect(error).toMatchObject({ code: "ENOTFOUND" });
  });

  test("reads, writes and watches keys straight after the start", async () => {
    const { kv } = await join();
    const prefix = `${unique("kv")}/`;
    const key = `${prefix}naïve key?`;
    expect(await kv.get(key)).toBeUndefined();
    const [one, all] = [kv.watch(key), kv.watchPrefix(prefix)];
    expect((await one.next()).value).toEqual({ entry: undefined, stale: false });

    expect(await kv.put(key, "é", { cas: 0 })).toBe(true);
    expect(await kv.put(key, "again", { cas: 0 })).toBe(false);
    const { entry } = await answerWhere(one, ({ entry }) => entry);
    expect(entry).toMatchObject({ key, value: "é", flags: 0 });
    expect(await kv.put(key, "new", { cas: entry.modifyIndex })).toBe(true);
    expect(await kv.delete(key, { cas: entry.modifyIndex })).toBe(false);

    const binary = new Uint8Array([0, 0xff, 0xc3, 0x28]);
    await kv.put(`${prefix}binary`, Buffer.from(binary), { flags: 2n ** 64n - 1n });
    await kv.put(`${prefix}empty`, "");
    expect(await server.http.get(`/v1/kv/${prefix}binary`)).toMatchObject([{ Value: "AP/DKA==" }]);
    const expected = [{ bytes: binary, flags: 2n ** 64n - 1n }, { value: "" }, { value: "new" }];
    expect(await kv.list(prefix)).toMatchObject(expected);
    expect((await answerWhere(all, ({ entries }) => entries.length === 3)).entries).toMatchObject(expected);
    await expect(kv.put(key, "x".repeat(600_000))).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });

    expect(await kv.delete(key)).toBe(true);
    await answerWhere(one, ({ entry }) => !entry);
    await kv.deletePrefix(prefix);
    expect(await kv.list(prefix)).toEqual([]);
  });

  test("hands a lock from one agent to the next, and tells of its loss", async () => {
    const [first, second] = await Promise.all([join(), join()]);
    const key = unique("leader");
    const held = await first.lock(key);
    const { session, value } = await second.kv.get(key);
    expect(value).toBe(first.node.name);
    expect(await server.http.get(`/v1/session/info/${session}`)).toMatchObject([{ Node: first.node.name }]);

    const impatient = second.lock(key, { signal: AbortSignal.timeout(300) });
    await expect(impatient).rejects.toMatchObject({ code: "ABORTED" });
    const waiting = second.lock(key, { value: "second" });
    expect(held.signal.aborted).toBe(false);
    await held.release();
    expect(held.signal.reason).toMatchObject({ code: "CLOSED" });
    const next = await waiting;
    expect(next.fence).toBeGreaterThan(held.fence);
    await held.release();
    const entry = await first.kv.get(key);
    expect(entry.value).toBe("second");

    await server.http.put(`/v1/session/destroy/${entry.session}`);
    expect(await aborted(next.signal)).toMatchObject({ code: "LOCK_LOST" });
    for (const { node } of [first, second]) {
      await eventually(async () =>
        expect(await server.http.get(`/v1/session/node/${node.name}`)).toEqual([]),
      );
    }

    const last = await first.lock(unique("leader"));
    await first.leave();
    expect(last.signal.reason).toMatchObject({ code: "LOCK_LOST" });
  });

  withConsul("releases a lock without an error though no server hears of it", async () => {
    const own = await startServer();
    const agent = await join({ join: own.address });
    const lock = await agent.lock("leader");
    await own.kill();
    await expect(lock.release()).resolves.toBeUndefined();
    expect(lock.signal.aborted).toBe(true);
  });

  withConsul("gives the address that it has found, when the first join comes after the start", async () => {
    const ip = newIp();
    const agent = await join({
      join: ip,
      bind: "0.0.0.0",
      node: unique("late"),
      port: 0,
      retryInterval: 200,
    });
    const late = await startServer({ ip });
    await agent.joined();
    expect(agent.node.address).toBe((await late.member(agent.node.name)).Addr);
  });

  withConsul("shares locks with `consul lock`", async () => {
    const agent = await join();
    const prefix = unique("job");
    const lock = await agent.lock(`${prefix}/.lock`);
    const tryLock = () => server.cli(["lock", "-timeout=200ms", prefix, "echo had it"]);
    expect((await tryLock()).output).toMatch(/timeout/i);
    await lock.release();
    expect((await tryLock()).output).toContain("had it");
  });

  test("overwrites no data with a lock", async () => {
    const agent = await join();
    const prefix = unique("job");
    await agent.kv.put(prefix, "precious");
    await expect(agent.lock(prefix)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
    expect(await agent.kv.get(prefix)).toMatchObject({ value: "precious", flags: 0 });
  });

  test("tells of members and user events", async () => {
    const agent = await join();
    const [members, events] = [collect(agent, "member"), collect(agent, "userEvent")];
    await agent.joined();
    expect(await agent.members()).toContainEqual(
      expect.objectContaining({
        name: server.name,
        address: server.ip,
        port: 8301,
        status: "alive",
        server: true,
      }),
    );

    const other = await join();
    const typesFor = () =>
      members.filter(({ member }) => member.name === other.node.name).map(({ type }) => type);
    await eventually(() => expect(typesFor()).toContain("join"));
    const name = unique("deploy");
    const ids: string[] = [];
    // Gossip does not promise to deliver any one event.
    await eventually(async () => {
      ids.push(await other.fireEvent(name, "v2"));
      const bytes = new Uint8Array([118, 50]);
      expect(events).toContainEqual({ id: expect.toBeOneOf(ids), name, payload: "v2", bytes });
    });
    await other.leave();
    await eventually(() => expect(typesFor()).toContain("leave"));
  });

  withConsul("hears the user events of Consul's own agents", async () => {
    const agent = await join();
    const [name, events] = [unique("deploy"), collect(agent, "userEvent")];
    await eventually(async () => {
      await server.http.request("PUT", `/v1/event/fire/${name}`, { body: "v3" });
      expect(events).toContainEqual(expect.objectContaining({ name, payload: "v3" }));
    });
  });

  test("finds its services again in a data directory", async () => {
    const options = { dataDir: tempDir(), bind: newIp() };
    const before = await join(options);
    await (await before.register({ name: "stored", check: { ttl: "1h" } })).pass("from before");
    await before.register({ name: "unwanted" });
    await expect(join({ dataDir: options.dataDir })).rejects.toMatchObject({ code: "DATA_DIR_LOCKED" });
    await before.leave();

    const agent = await join(options);
    await (await agent.service("unwanted")).deregister();
    const stored = await agent.service("stored");
    await stored.synced();
    expect(await checkOf(agent, "service:stored")).toMatchObject({
      Status: "passing",
      Output: "from before",
    });
    await stored.warn();
    expect(await agent.status()).toMatchObject({
      services: [{ id: "stored" }],
      checks: [{ status: "warning" }],
    });
  });

  withConsul("serves HTTP and DNS when asked", async () => {
    const host = newIp();
    const agent = await join({ bind: host, http: { host, port: 0 }, dns: { host, port: 0 } });
    const service = await agent.register({ name: unique("served") });
    await service.synced();
    const http = new Api(agent.httpAddress);
    expect(await http.get("/v1/agent/services")).toHaveProperty(service.id);
    const resolver = new Resolver();
    resolver.setServers([agent.dnsAddress]);
    await eventually(async () =>
      expect(await resolver.resolve4(`${service.name}.service.consul`)).toEqual([host]),
    );

    await http.put("/v1/agent/leave");
    await agent.closed;
    await hasLeft(server, agent.node.name);
  });

  test("is not silent when the pool refuses it", async () => {
    const holder = await join();
    await holder.joined();
    // On a slow machine the refusal may come after the start.
    const refusal = (options: object) => join(options).then((agent) => agent.joined());
    await Promise.all([
      expect(refusal({ datacenter: "dc2" })).rejects.toMatchObject({
        code: "JOIN_REFUSED",
        message: expect.stringContaining("set `datacenter` to match"),
      }),
      expect(refusal({ encrypt: Buffer.alloc(32, 1).toString("base64") })).rejects.toMatchObject(
        backend.inMemory
          ? { code: "UNSUPPORTED", message: expect.stringContaining("options.encrypt") }
          : { code: "KEY_MISMATCH", message: expect.stringContaining("check `encrypt`") },
      ),
      expect(refusal({ node: holder.node.name })).rejects.toMatchObject({ code: "NAME_CONFLICT" }),
    ]);
    expect(await server.member(holder.node.name)).toMatchObject({ Addr: holder.node.address, Status: 1 });
  });
});
