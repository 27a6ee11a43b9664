// What only some servers have. Each test expects the feature if CONSUL_BIN has it, and a safe outcome if not.
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { Agent } from "../../src/agent/agent.js";
import { ask } from "../dns/client.js";
import { answerWhere, embed } from "../library/embed.js";
import { Api, consulIsAtLeast, defer, eventually, nameAt, newIp, startServer } from "../support/index.js";
import { startOurs } from "./http/pair.js";

test("named ports, socket paths and localities are stored as far as the servers can, and then left alone", async () => {
  const server = await startServer();
  const locality = { region: "north", zone: "north-1" };
  const ports = [
    { name: "metrics", port: 9090 },
    { name: "http", port: 80, default: true },
  ];
  const services = [
    { name: "web", ports, locality },
    { name: "cache", socket_path: "/run/cache.sock" },
  ];
  const agent = await startOurs(server, { services, locality });
  const app = await embed({ join: [server.address] });
  await (await app.register({ name: "lib", ports, locality })).synced();
  expect(await app.discover("lib")).toMatchObject([{ port: 80 }]);

  await eventually(() => agent.http.get("/v1/tsagent/ready"));
  const { Node, Services } = await agent.http.get(`/v1/catalog/node/${agent.name}`);
  const Locality = consulIsAtLeast("1.16") ? { Region: "north", Zone: "north-1" } : undefined;
  expect([Node.Locality, Services.web.Locality, Services.web.Port]).toEqual([Locality, Locality, 80]);
  expect(Services.cache.SocketPath).toBe(consulIsAtLeast("1.10") ? "/run/cache.sock" : undefined);

  const bind = newIp();
  const restless = await Agent.start({
    node: nameAt("ts", bind),
    bind,
    join: [server.address],
    syncIntervalMs: 100,
    locality,
    services: [services[0], { name: "cache", socketPath: "/run/cache.sock" }],
  });
  defer(() => restless.leave());
  await eventually(async () => expect(await server.passing("cache")).toHaveLength(2));
  const count = (name: string) => restless.context.counters.get(`catalog_${name}`);
  const afterComparisons = async () => {
    const target = count("comparisons") + 2;
    await eventually(() => count("comparisons") >= target);
  };
  await afterComparisons();
  const writes = count("writes");
  await afterComparisons();
  expect(count("writes")).toBe(writes);
});

test("a peer's service is found over HTTP, DNS and the library, and never mistaken for our own", async () => {
  const peers = consulIsAtLeast("1.14");
  const config = peers ? { ports: { grpc: 8502, grpc_tls: 8503 }, connect: { enabled: true } } : {};
  const server = await startServer({ config });
  const register = (at: typeof server, Node: string, Address: string) =>
    at.http.put("/v1/catalog/register", { Node, Address, Service: { Service: "web", Port: 80 } });
  await register(server, "own", "127.0.0.201");
  const app = await embed({
    join: [server.address],
    http: { host: "127.0.0.1", port: 0 },
    dns: { host: "127.0.0.1", port: 0 },
  });
  const http = new Api(app.httpAddress!);
  const dns = { host: "127.0.0.1", port: Number(app.dnsAddress!.split(":").at(-1)) };
  const path = "/v1/health/service/web?peer=east";
  await app.discover("web");

  if (!peers) {
    expect(await http.request("GET", path)).toMatchObject({
      status: 400,
      text: expect.stringContaining("1.13"),
    });
    expect(await ask(dns, "web.service.east.peer.consul")).toMatchObject({ rcode: "NXDOMAIN" });
    await expect(app.discover("web", { peer: "east" })).rejects.toMatchObject({ code: "UNSUPPORTED" });
    return;
  }

  const east = await startServer({ config: { ...config, datacenter: "east" } });
  await register(east, "far", "127.0.0.202");
  const post = async (at: typeof server, route: string, body: object) => {
    const reply = await at.http.request("POST", `/v1/peering/${route}`, { body });
    expect(reply.status, reply.text).toBe(200);
    return reply.json;
  };
  const { PeeringToken } = await eventually(() => post(east, "token", { PeerName: "west" }));
  await eventually(() => post(server, "establish", { PeerName: "east", PeeringToken }));
  await east.http.put("/v1/config", {
    Kind: "exported-services",
    Name: "default",
    Services: [{ Name: "web", Consumers: [{ Peer: "west" }] }],
  });

  const watch = app.watch("web", { peer: "east" });
  const nodesAre = (...nodes: string[]) =>
    answerWhere(watch, ({ instances }) => instances.map(({ node }) => node).join() === nodes.join());
  await nodesAre("far");
  await register(east, "further", "127.0.0.203");
  await nodesAre("far", "further");

  const expected = await server.http.get(path);
  for (const mode of ["", "&cached", "&index=1"]) expect(await http.get(path + mode)).toEqual(expected);
  expect((await http.request("GET", `${path}&index=1`)).headers["x-consul-query-backend"]).toBe("streaming");
  expect(await http.get("/v1/catalog/service/web?peer=east")).toHaveLength(2);
  for (const [name, type] of [
    ["web.service", "SRV"],
    ["web.service", "A"],
    ["far.node", "A"],
  ]) {
    const answers = await Promise.all(
      [dns, { host: server.ip, port: 8600 }].map((at) => ask(at, `${name}.east.peer.consul`, type)),
    );
    expect(answers[0].answers).not.toEqual([]);
    expect(answers[0].answers.sort()).toEqual(answers[1].answers.sort());
  }
  expect(await promisify(app.lookup)("web.service.east.peer.consul", {})).toMatch(/127.0.0.20[23]/);
  expect(await app.discover("web")).toMatchObject([{ node: "own" }]);
});
