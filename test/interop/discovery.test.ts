import { randomUUID } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { OFTEN } from "../../src/dns/frequent-names.js";
import { ask } from "../dns/client.js";
import { answerWhere, collect, embed } from "../library/embed.js";
import { consulIsAtLeast, eventually, startServer, startTsagent } from "../support/index.js";
import { newNode, SecuredCluster } from "./secured-cluster.js";

const STREAMS = consulIsAtLeast("1.10.0");
const NODES = 'node_prefix "" { policy = "write" }';
const mayRead = (service: string) => `service "${service}" { policy = "read" }`;
const nodesOf = (instances) => instances.map((each) => each.node ?? each.Node.Node).join();

const listOn = (server, service: string, Node: string, fields = {}) =>
  server.http.put("/v1/catalog/register", {
    Node,
    Address: "127.0.9.1",
    Service: { Service: service, Port: 1, ...fields },
  });

async function counter(http, name: string) {
  const { text } = await http.request("GET", "/v1/agent/metrics?format=prometheus");
  return Number(new RegExp(`^tsagent_${name}_total (\\d+)`, "m").exec(text)?.[1] ?? 0);
}

describe.concurrent("with TLS and ACLs", () => {
  let cluster: SecuredCluster;
  beforeAll(async () => void (cluster = await SecuredCluster.start()));

  function start(token: string, options = {}) {
    const { certFile, keyFile } = cluster.authority.issue("client.dc1.consul");
    const tls = { caFile: cluster.authority.caFile, certFile, keyFile };
    const acl = { tokens: { agent: cluster.rootToken, default: token } };
    return embed({ join: cluster.server.address, encrypt: cluster.key, tls, acl, ...options });
  }

  async function listed() {
    const service = randomUUID();
    await listOn(cluster.server, service, "n1");
    return service;
  }

  test.each([true, false])(
    "an edit to the policy shows, both ways (streaming: %s)",
    async (useStreamingBackend) => {
      const { http } = cluster.server;
      const [taken, granted] = [await listed(), await listed()];
      const policy = { Name: randomUUID(), Rules: `${NODES} ${mayRead(taken)}` };
      const { ID } = await http.put("/v1/acl/policy", policy);
      const role = await http.put("/v1/acl/role", { Name: randomUUID(), Policies: [{ ID }] });
      const { SecretID } = await http.put("/v1/acl/token", { Roles: [{ ID: role.ID }] });
      const agent = await start(SecretID, { useStreamingBackend });
      const problems = collect(agent, "problem");
      const seen = () => Promise.all([taken, granted].map((name) => agent.discover(name).then(nodesOf)));
      expect(await seen()).toEqual(["n1", ""]);
      await eventually(() =>
        expect(problems.map(({ message }) => message).join()).toContain(`needs ${mayRead(granted)}`),
      );

      await http.put(`/v1/acl/policy/${ID}`, { ...policy, Rules: `${NODES} ${mayRead(granted)}` });
      const timeoutMs = STREAMS && useStreamingBackend ? 20_000 : 60_000;
      await eventually(async () => expect(await seen()).toEqual(["", "n1"]), { timeoutMs });
    },
  );

  test("a token that may read a service but not its nodes is told so, where the servers say it", async () => {
    const service = randomUUID();
    const agent = await start(await cluster.token(mayRead(service)));
    const problems = collect(agent, "problem");
    await agent.discover(service);
    await listOn(cluster.server, service, "n1");
    if (consulIsAtLeast("1.11.0"))
      await eventually(() => expect(problems.at(-1).message).toMatch(/needs node_prefix ""/));
    expect(await agent.discover(service)).toEqual([]);
  });

  test("a new default token has its own view at once, and a watch outlives the old token", async () => {
    const [kept, lost] = [await listed(), await listed()];
    const old = await cluster.token(NODES, mayRead(kept), mayRead(lost));
    const agent = await start(old);
    const watch = agent.watch(kept);
    await watch.next();
    expect(nodesOf(await agent.discover(lost))).toBe("n1");
    await agent.reload({ tokens: { default: await cluster.token(NODES, mayRead(kept)) } });
    expect(await agent.discover(lost)).toEqual([]);

    await cluster.deleteToken(old);
    await listOn(cluster.server, kept, "n2");
    expect((await answerWhere(watch, ({ instances }) => instances.length === 2)).stale).toBe(false);
  });

  test("a deleted default token shows in ready, and a watch waits for its successor", async () => {
    const service = await listed();
    const old = await cluster.token(NODES, mayRead(service));
    const agent = await start(old);
    const watch = agent.watch(service);
    await watch.next();
    await cluster.deleteToken(old);
    await listOn(cluster.server, service, "n2");
    await answerWhere(watch, ({ stale }) => stale);
    await eventually(async () =>
      expect((await agent.status()).reason).toMatch(/do not know the default token/),
    );
    await expect(agent.discover(service)).rejects.toMatchObject({ code: "TOKEN_NOT_FOUND" });

    await agent.reload({ tokens: { default: await cluster.token(NODES, mayRead(service)) } });
    await answerWhere(watch, ({ stale, instances }) => !stale && instances.length === 2);
    await eventually(async () => (await agent.status()).ready);
  });

  test("a remote alias, ?cached and a blocking read go on with a rotated token", async () => {
    const [service, target] = [randomUUID(), randomUUID()];
    await listOn(cluster.server, service, target);
    const old = await cluster.token(NODES, mayRead(service));
    const { http, root } = await cluster.startAgent(newNode(), {
      acl: { tokens: { agent: cluster.rootToken, default: old } },
    });
    await http.put("/v1/agent/check/register", { Name: "alias", AliasNode: target, AliasService: service });
    const aliasIs = (Status: string, Output: RegExp) =>
      eventually(async () =>
        expect((await root.get("/v1/agent/checks")).alias).toMatchObject({
          Status,
          Output: expect.stringMatching(Output),
        }),
      );
    await aliasIs("passing", /No checks/);
    const { headers } = await http.request("GET", `/v1/health/service/${service}?cached`);

    await root.put("/v1/agent/token/default", { Token: await cluster.token(NODES, mayRead(service)) });
    await cluster.deleteToken(old);
    const woken = http.get(`/v1/health/service/${service}?index=${headers["x-consul-index"]}`);
    const Check = { CheckID: "c", Name: "c", Status: "warning", Output: "slow" };
    await cluster.server.http.put("/v1/catalog/register", { Node: target, SkipNodeUpdate: true, Check });
    await aliasIs("warning", /slow/);
    expect((await woken)[0].Checks).toHaveLength(1);
    await eventually(async () =>
      expect((await http.get(`/v1/health/service/${service}?cached`))[0].Checks).toHaveLength(1),
    );
  });
});

describe.concurrent("with one plain server", () => {
  test("a restored snapshot shows in watches, and our own entries are put back", async () => {
    const server = await startServer();
    const [watcher, quiet] = await Promise.all([
      embed({ join: server.address }),
      embed({ join: server.address }),
    ]);
    await eventually(async () => (await server.node(quiet.node.name)) !== null);
    await listOn(server, "db", "old");
    await server.http.put("/v1/kv/k", "old");
    const { bytes } = await server.http.request("GET", "/v1/snapshot");
    await listOn(server, "db", "new");
    await server.http.put("/v1/kv/k", "new");
    await (await quiet.register({ name: "web" })).synced();
    const [services, key] = [watcher.watch("db"), watcher.kv.watch("k")];
    await answerWhere(services, ({ instances }) => instances.length === 2);
    await answerWhere(key, ({ entry }) => entry.value === "new");

    await server.http.put("/v1/snapshot", bytes);
    await answerWhere(services, ({ instances, stale }) => nodesOf(instances) === "old" && !stale);
    await answerWhere(key, ({ entry, stale }) => entry.value === "old" && !stale);
    await eventually(async () => expect(await server.passing("web")).toEqual([quiet.node.name]));
  });

  test("discover sees a write once it is synced, and a loop of awaited calls sees changes", async () => {
    const agent = await embed({ join: (await startServer()).address });
    const web = await agent.register({ name: "web", check: { ttl: "1m" } });
    const counts = [];
    for (let flip = 0; flip < 40; flip++) {
      await (flip % 2 ? web.fail() : web.pass());
      await web.synced();
      counts.push((await agent.discover("web", { allowStale: false })).length);
    }
    expect(counts.join("")).toBe("10".repeat(20));

    await agent.discover("db");
    await agent.register({ name: "db" });
    const deadline = performance.now() + 30_000;
    while (performance.now() < deadline && (await agent.discover("db")).length === 0);
    expect(await agent.discover("db")).toHaveLength(1);
  });

  test.each([
    { server: {}, agent: {}, streams: STREAMS },
    { server: {}, agent: { use_streaming_backend: false }, streams: false },
    {
      server: STREAMS ? { rpc: { enable_streaming: false }, use_streaming_backend: false } : {},
      agent: {},
      streams: false,
    },
  ])(
    "with $server and $agent, every kind of read gives the same instances in the same order",
    async (setup) => {
      const server = await startServer({ config: setup.server });
      const { http, ip } = await startTsagent({
        join: [server.address],
        args: [
          "--hcl",
          "ports { dns = 8600 }",
          "--hcl",
          `use_streaming_backend = ${setup.agent.use_streaming_backend ?? true}`,
        ],
      });
      for (const node of ["c", "B", "a"])
        await listOn(server, "db", node, { Tags: [node], Meta: { m: "1" } });
      const { headers } = await eventually(async () => {
        const reply = await http.request("GET", "/v1/health/service/db?cached");
        return reply.status === 200 && reply;
      });
      const woken = http.get(`/v1/health/service/db?index=${headers["x-consul-index"]}`);
      await listOn(server, "db", "b2", { Tags: ["b"], Meta: { m: "2" } });
      const plain = await http.get("/v1/health/service/db");
      expect(nodesOf(plain)).toBe("a,B,b2,c");
      expect((await woken).map(({ Service }) => Service)).toEqual(plain.map(({ Service }) => Service));
      await eventually(async () =>
        expect(nodesOf(await http.get("/v1/health/service/db?cached&tag=b"))).toBe("B,b2"),
      );

      for (const filter of [
        'Service.Meta.m == "2"',
        '"B" in Service.Tags or Node.Node == c',
        "Checks is empty",
      ]) {
        const path = `/v1/health/service/db?filter=${encodeURIComponent(filter)}`;
        expect(nodesOf(await http.get(`${path}&cached`)), filter).toBe(nodesOf(await server.http.get(path)));
      }

      const question = () => ask({ host: ip, port: 8600 }, "a.db.service.consul", "SRV");
      for (let asked = 0; asked < OFTEN; asked++) await question();
      const before = await counter(http, "rpc_calls");
      for (let asked = 0; asked < 50; asked++) expect((await question()).answers).toHaveLength(1);
      expect((await counter(http, "rpc_calls")) - before < 50).toBe(setup.streams);
    },
  );
});
