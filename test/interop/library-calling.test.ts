import { channel, tracingChannel } from "node:diagnostics_channel";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { describe, expect, test } from "vitest";
import { registerResolver } from "../../dist/grpc.js";
import { BACKENDS, useBackend } from "../library/backends.js";
import { closedPort, serve } from "../library/calling/stage.js";
import { aborted, collectWorkers, embed } from "../library/embed.js";
import { Authority } from "../rpc/tls/authority.js";
import { type Consul, defer, eventually, startServer, throughout } from "../support/index.js";

// The first call imports its code through Vitest, which on a busy machine can outlast the default of 10 s.
const PATIENT = "1m";

let names = 0;
const unique = (prefix: string) => `${prefix}-${++names}`;

async function offer(agent, name: string, port: number, more = {}) {
  const service = await agent.register({ name, id: `${name}-${port}`, address: "127.0.0.1", port, ...more });
  await service.synced();
  return service;
}

describe.concurrent.each(BACKENDS)("$mode", (backend) => {
  let server: Consul;
  const join = useBackend(backend, (started) => (server = started));

  test("fetch, call and lookup follow the catalog, host names and the agent's domain included", async () => {
    const agent = await join({ domain: "Example." });
    const [name, one, two] = [unique("api"), await serve(), await serve()];
    const { fetch, call, lookup } = agent;
    const ask = async (prefix = "") =>
      Number(await (await fetch(`http://${prefix}${name}.service.example`)).text());
    await expect(ask()).rejects.toMatchObject({ cause: { code: "NO_INSTANCES" } });
    const first = await offer(agent, name, one.port);
    await offer(agent, name, two.port, { address: "localhost", tags: ["v2"] });
    await eventually(async () => (await ask()) === one.port);
    expect(await ask("v2.")).toBe(two.port);
    expect(await call(name, ({ port }) => port, { tags: ["v2"] })).toBe(two.port);
    expect(await promisify(lookup)(`v2.${name}.service.example`, 4)).toBe("127.0.0.1");

    await first.enableMaintenance();
    await first.synced();
    for (let sent = 0; sent < 20; sent++) expect(await ask()).toBe(two.port);
    await agent.leave();
    await expect(ask()).rejects.toMatchObject({ cause: { code: "CLOSED" } });
  });

  test("leave calls `finish` once the services have gone, and discovery works until that ends", async () => {
    const [agent, other, api] = await Promise.all([join(), join(), serve()]);
    const [own, called] = [unique("own"), unique("api")];
    await Promise.all([offer(agent, own, 1), offer(other, called, api.port)]);
    let seen;
    const finish = async () => {
      const listed = await server.passing(own);
      seen = [listed, await (await agent.fetch(`http://${called}.service.consul`)).text()];
    };
    await Promise.all([agent.leave({ finish, finishTimeout: PATIENT }), agent.leave()]);
    expect(seen).toEqual([[], String(api.port)]);
  });

  test("leave waits for a call in flight", async () => {
    const [agent, other] = await Promise.all([join(), join()]);
    const [own, called] = [unique("own"), unique("api")];
    await Promise.all([offer(agent, own, 1), offer(other, called, 1)]);
    const calling = agent.call(called, async () => {
      await eventually(async () => (await server.passing(own)).length === 0);
      await throughout(500, () => agent.discover(called));
    });
    await Promise.all([agent.leave({ finishTimeout: PATIENT }), calling]);
  });

  test("leave ends though `finish` hangs or throws", async () => {
    const agents = await Promise.all([join(), join(), join()]);
    const hang = () => new Promise(() => {});
    const hurry = new AbortController();
    await Promise.all([
      agents[0].leave({ finish: hang, finishTimeout: 10 }),
      agents[1].leave({ finish: () => (hurry.abort(), hang()), finishTimeout: "1h", signal: hurry.signal }),
      expect(agents[2].leave({ finish: () => Promise.reject(new Error("mine")) })).rejects.toThrow("mine"),
    ]);
    for (const { node } of agents)
      await eventually(async () => (await server.memberStatus(node.name)) === "left");
  });

  test("metrics count what was done, and the channels tell of it", async () => {
    const agent = await join();
    const heard = { operations: [], attempts: [], rpcs: [] };
    const keep = (list) => (message) => message.node === agent.node.name && list.push(message);
    for (const [source, list] of [
      [tracingChannel("tsagent:operation").asyncEnd, heard.operations],
      [channel("tsagent:attempt"), heard.attempts],
      [channel("tsagent:rpc"), heard.rpcs],
    ]) {
      const listener = keep(list);
      source.subscribe(listener);
      defer(() => source.unsubscribe(listener));
    }
    const [name, api, dead] = [unique("api"), await serve(), await closedPort()];
    await offer(agent, name, api.port);
    await offer(agent, name, dead.port, { weights: { passing: 65_535, warning: 1 } });
    await agent.kv.put(name, "value");
    await agent.fetch(`http://${name}.service.consul/?secret`);
    const [released, lost] = [
      await agent.lock(`${name}/a`),
      await agent.lock(`${name}/b`),
      await agent.lock(`${name}/c`),
    ];
    await released.release();
    await server.http.request("DELETE", `/v1/kv/${name}/b`);
    await aborted(lost.signal);

    const metrics = await agent.metrics();
    const totals = {
      calls: 1,
      call_retries: 1,
      calls_failed: 0,
      locks_acquired: 3,
      locks_lost: 1,
      locks_released: 1,
    };
    for (const [total, value] of Object.entries(totals))
      expect(metrics[`tsagent_${total}_total`], total).toMatchObject({
        type: "counter",
        samples: [{ value }],
      });
    expect(metrics.tsagent_discovery_reads_total.samples[0].value).toBeGreaterThan(0);
    for (const histogram of [metrics.tsagent_rpc_duration_seconds, metrics.tsagent_sync_duration_seconds]) {
      expect(histogram.sum).toBeGreaterThan(0);
      expect(histogram.buckets.at(-1)).toEqual({ le: 60, count: histogram.count });
    }
    expect((await agent.metrics({ format: "prometheus" })).split("\n")).toEqual(
      expect.arrayContaining([
        "tsagent_locks_held 1",
        'tsagent_members{status="failed"} 0',
        "# TYPE tsagent_call_attempt_duration_seconds histogram",
        'tsagent_call_attempt_duration_seconds_bucket{le="+Inf"} 2',
        "tsagent_call_attempt_duration_seconds_count 2",
      ]),
    );

    expect(heard.operations.slice(0, 3)).toMatchObject([
      { operation: "kv.put", target: name, result: true },
      { operation: "fetch", target: `${name}.service.consul`, result: { status: 200 } },
      { operation: "lock", target: `${name}/a` },
    ]);
    expect(heard.attempts).toMatchObject([
      { attempt: 1, outcome: "unreached", instance: { port: dead.port }, error: { code: "ECONNREFUSED" } },
      { attempt: 2, outcome: "answered", instance: { port: api.port } },
    ]);
    await eventually(() => expect(heard.rpcs.map(({ method }) => method)).toContain("KVS.Apply"));
  });
});

test("a worker that takes over while the application finishes does not list its services again", async () => {
  const server = await startServer();
  const workers = collectWorkers();
  const agent = await embed({ join: [server.address] });
  const name = unique("own");
  await offer(agent, name, 1);
  const finish = async () => {
    await workers[0].terminate();
    await eventually(() => agent.joined());
    await throughout(1_000, async () => expect(await server.passing(name)).toEqual([]));
  };
  await agent.leave({ finish, finishTimeout: PATIENT });
  expect(workers).toHaveLength(2);
});

test("a service in steady use stays in memory while hundreds of other names come and go", async () => {
  const server = await startServer();
  const agent = await embed({ join: [server.address] });
  const [name, api] = [unique("api"), await serve()];
  await offer(agent, name, api.port);
  const ask = (service: string) => agent.fetch(`http://${service}.service.consul`, { method: "HEAD" });
  await ask(name);
  const updates = async () => (await agent.metrics()).tsagent_discovery_updates_total.samples[0].value;
  const before = await updates();
  for (let round = 0; round < 6; round++) {
    await Promise.allSettled(Array.from({ length: 50 }, () => ask(unique("absent"))));
    await ask(name);
  }
  // One first answer for each other name, and none for a watch that had to be opened again.
  expect((await updates()) - before).toBe(300);
  await eventually(async () => (await agent.metrics()).tsagent_watches.samples[0].value <= 256);
});

describe.each(BACKENDS.filter(({ inline, inMemory }) => inMemory || !inline))(
  "tsagent/grpc $mode",
  (backend) => {
    const join = useBackend(backend);
    const same = (bytes: Buffer) => bytes;
    const PATH = "/test.Ports/Get";

    async function serveGrpc(credentials: grpc.ServerCredentials) {
      const app = new grpc.Server();
      app.register(PATH, (_call, answer) => answer(null, Buffer.from(String(port))), same, same, "unary");
      const port = await promisify(app.bindAsync.bind(app))("127.0.0.1:0", credentials);
      defer(() => app.forceShutdown());
      return port;
    }

    function connect(target: string, credentials = grpc.credentials.createInsecure(), options = {}) {
      const client = new grpc.Client(target, credentials, { "grpc.enable_http_proxy": 0, ...options });
      defer(() => client.close());
      const request = promisify(client.makeUnaryRequest.bind(client));
      return { client, ask: async () => Number(await request(PATH, same, same, Buffer.of())) };
    }

    test("calls spread over the healthy instances, and TLS verifies the target's name", async () => {
      const agent = await join();
      registerResolver(agent);
      const name = unique("grpc");
      const authority = new Authority();
      const { certFile, keyFile } = authority.issue(`${name}.service.consul`);
      const keys = [{ cert_chain: readFileSync(certFile), private_key: readFileSync(keyFile) }];
      const ports = await Promise.all(
        [1, 2].map(() => serveGrpc(grpc.ServerCredentials.createSsl(null, keys))),
      );
      const trust = grpc.credentials.createSsl(readFileSync(authority.caFile));
      const config = {
        "grpc.service_config": JSON.stringify({ methodConfig: [{ name: [{}], timeout: "30s" }] }),
      };
      const { ask } = connect(`consul:///${name}.service.consul`, trust, config);
      await expect(ask()).rejects.toThrow("it has no healthy instance");

      const first = await offer(agent, name, ports[0], { tags: ["v1"] });
      const second = await offer(agent, name, ports[1], { address: "localhost" });
      await eventually(async () => expect([await ask(), await ask()].sort()).toEqual(ports.toSorted()));
      await expect(connect(`consul:///v1.${name}.service.consul`, trust).ask()).rejects.toThrow("altnames");
      await first.enableMaintenance();
      await first.synced();
      await agent.status();
      for (let sent = 0; sent < 10; sent++) expect(await ask()).toBe(ports[1]);
      await second.deregister();
      await eventually(() => expect(ask()).rejects.toThrow("it has no healthy instance"));
    });

    test("a target that cannot be resolved fails its calls, and says why", async () => {
      registerResolver(await join(), "other");
      for (const target of ["other:///api", "other://api.service.consul"])
        await expect(connect(target).ask()).rejects.toThrow(
          "such as api.service.consul, after three slashes",
        );
      await expect(connect("other:///api.service.nowhere.consul").ask()).rejects.toThrow(
        "No path to datacenter",
      );
    });
  },
);
