import { randomUUID } from "node:crypto";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { connect } from "node:net";
import { describe, expect, test } from "vitest";
import { MAX_CONNECTIONS } from "../../src/http/serving/limits.js";
import { head, sendRaw, serveLocally } from "../http/local.js";
import { startOurs } from "../interop/http/pair.js";
import { consulIsAtLeast, eventually, startServer, throughout } from "../support/index.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");
const countOf = (kind: string) => process.getActiveResourcesInfo().filter((each) => each === kind).length;
/** Then both reads of the service's health share one stream, and neither is a query of its own. */
const canStream = consulIsAtLeast("1.10");
/** The one that tells of a snapshot restore, and the cache's own. */
const STANDING_QUERIES = canStream ? 1 : 2;
const FORWARDED_SHARE = canStream ? 1 / 3 : 1 / 2;

test("G3: after 10,000 abandoned blocking queries, heap, timers, sockets and streams are as before", async () => {
  const server = await startServer();
  const { agent, http } = await serveLocally({ agent: { join: [server.address] } });
  await eventually(() => http.get("/v1/tsagent/ready"));
  await http.put("/v1/agent/service/register", { Name: "web" });
  const { ContentHash } = await http.get("/v1/agent/service/web");
  const { hostname, port } = new URL(http.url);
  const { counters } = agent.context;
  const paths = [
    ...["kv/a?", "health/service/web?", "catalog/services?stale&", "health/service/web?cached&"].map(
      (path) => `${path}index=999999`,
    ),
    "event/list?index=1",
    `agent/service/web?hash=${ContentHash}`,
  ];

  /** Each query is open inside the agent before its caller hangs up. */
  async function abandon(rounds: number, atOnce = 250) {
    for (let round = 0; round < rounds; round++) {
      const served = counters.get("http_requests") + atOnce;
      const sockets = Array.from({ length: atOnce }, () => connect(Number(port), hostname));
      sockets.forEach((socket, at) => socket.write(head(`GET /v1/${paths[at % paths.length]}&wait=10m`)));
      await eventually(
        () =>
          counters.get("http_requests") === served &&
          agent.servers.rpc.stats().blockingQueries > atOnce * FORWARDED_SHARE,
      );
      expect(sockets.filter((socket) => socket.bytesRead > 0)).toEqual([]);
      // Both ways in which a caller goes: a FIN and a reset.
      sockets.forEach((socket, at) => (at % 5 === 0 ? socket.resetAndDestroy() : socket.destroy()));
      await eventually(() => expect(agent.servers.rpc.stats().blockingQueries).toBe(STANDING_QUERIES));
    }
  }
  const usage = () => {
    collectGarbage();
    return {
      heap: process.memoryUsage().heapUsed,
      timers: countOf("Timeout"),
      sockets: countOf("TCPSocketWrap"),
    };
  };

  const idle = usage();
  // Code is compiled, and Node's pool of parsers filled, on first use.
  await abandon(4);
  const warm = usage();
  await abandon(40);

  await eventually(() => {
    const after = usage();
    // Keeping 200 bytes for each query would show.
    expect(after.heap - warm.heap).toBeLessThan(2_000_000);
    // Gossip's timers come and go, and the cache has a few.
    expect(after.timers).toBeLessThan(idle.timers + 10);
    expect(after.sockets).toBeLessThanOrEqual(idle.sockets);
    expect(agent.servers.rpc.stats()).toMatchObject({ streams: STANDING_QUERIES, connections: 1 });
  });
  expect(await http.put("/v1/kv/a", "still serving")).toBe(true);
});

describe.concurrent("with the real clock", () => {
  test("silent and slow callers are cut off, while a blocking query outlasts every timeout", async () => {
    const { http } = await serveLocally();
    const blocked = http.request("GET", "/v1/event/list?index=1&wait=40s");
    const slow = await Promise.all(
      ["", "GET /v1/agent/self HTTP/1.1\r\nX-Slow: ", head("PUT /v1/kv/a", "Content-Length: 1000")].map(
        (text) => sendRaw(http, text),
      ),
    );
    const drip = setInterval(() => slow.slice(1).forEach(({ socket }) => socket.write("x")), 1_000);
    const heard = await Promise.all(slow.map(({ received }) => received)).finally(() => clearInterval(drip));
    for (const text of heard) expect(text).toMatch(/^(HTTP\/1.1 408|$)/);
    expect(await blocked).toMatchObject({ status: 200, json: [] });
  }, 120_000);

  test("while the only server is down, known callers still heartbeat, ?cached still answers and readiness fails", async () => {
    const master = randomUUID();
    const acl = { enabled: true, default_policy: "deny", token_ttl: "1s" };
    const server = await startServer({
      config: { primary_datacenter: "dc1", acl: { ...acl, tokens: { master, agent: master } } },
    });
    const { http } = await startOurs(server, { acl: { ...acl, tokens: { agent: master } } });
    const newToken = async () =>
      (await server.http.put("/v1/acl/token", { ServiceIdentities: [{ ServiceName: "web" }] })).SecretID;
    const [token, unseen] = [await newToken(), await newToken()];
    const lookUp = () => http.request("GET", "/v1/health/service/web?cached", { token });
    await http.put("/v1/agent/service/register", { Name: "web", Check: { TTL: "1h" } }, { token });
    await eventually(async () => expect((await lookUp()).json).toHaveLength(1));

    await server.kill();
    await throughout(3_000, () => http.put("/v1/agent/check/pass/service:web", undefined, { token }));
    expect((await http.request("PUT", "/v1/agent/check/pass/service:web", { token: unseen })).status).toBe(
      403,
    );
    const cached = await lookUp();
    expect(cached).toMatchObject({
      status: 200,
      headers: { "x-cache": "HIT" },
      json: [{ Service: { ID: "web" } }],
    });
    expect(Number(cached.headers.age)).toBeGreaterThan(0);
    expect((await http.request("GET", "/v1/health/service/web", { token })).status).toBe(500);
    await eventually(async () => (await http.request("GET", "/v1/tsagent/ready")).status === 503);

    await server.start();
    await eventually(() => http.get("/v1/tsagent/ready"), { timeoutMs: 120_000 });
    await eventually(async () => expect(await server.passing("web")).toHaveLength(1));
  });
});

test("connections beyond the cap are closed, and served again when others go", async () => {
  const { http, agent } = await serveLocally();
  const held = [];
  while (held.length < MAX_CONNECTIONS) {
    const batch = await Promise.all(
      Array.from({ length: 256 }, () => sendRaw(http, head("GET /v1/agent/checks"))),
    );
    await eventually(() => batch.every(({ heard }) => heard() !== ""));
    held.push(...batch);
  }
  await expect(http.get("/v1/agent/checks")).rejects.toThrow();
  expect(agent.context.counters.get("http_connections_refused")).toBe(1);
  held[0].socket.destroy();
  await eventually(() => http.get("/v1/agent/checks"));
});
