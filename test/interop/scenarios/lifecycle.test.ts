import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createSocket } from "node:dgram";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { parseDuration } from "../../../src/codec/duration.js";
import { encode } from "../../../src/codec/msgpack.js";
import {
  type Consul,
  defer,
  eventually,
  newIp,
  spawnTsagent,
  startGoClient,
  startServer,
  startTcpProxy,
  startTsagent,
  startUdpProxy,
  throughout,
} from "../../support/index.js";
import {
  catalogShows,
  hasLeft,
  isServing,
  linesOf,
  register,
  registerWithTtl,
  repeat,
  serviceOf,
  setStatus,
  startServing,
  stopsCleanly,
} from "../../support/scenario.js";

let server: Consul;
beforeAll(async () => {
  server = await startServer();
});

async function crashWithServices(args: string[] = []) {
  const agent = await startServing(server, { args });
  await registerWithTtl(agent, "old");
  await catalogShows(server, agent, "old", "critical");
  await agent.process.kill();
  return agent;
}

describe.concurrent("an agent's life", () => {
  test.each(["SIGTERM", "SIGINT"] as const)("%s ends with left, no node and exit 0", async (signal) => {
    const agent = await startServing(server);
    await stopsCleanly(agent.process, signal);
    await hasLeft(server, agent.name);
    expect(await server.passing(serviceOf(agent))).toEqual([]);
  });

  test("1,000 steady heartbeats leave the catalog's index unchanged", async () => {
    // The index is the whole catalog's, so nobody else may write to this server.
    const ownServer = await startServer();
    const agent = await startServing(ownServer);
    await registerWithTtl(agent, "web");
    const heartbeat = () => agent.http.put("/v1/agent/check/pass/service:web?note=ready");
    const index = async () =>
      Number((await ownServer.http.request("GET", "/v1/health/service/web")).headers["x-consul-index"]);
    await heartbeat();
    await catalogShows(ownServer, agent, "web", "passing");
    const raftEntries = async () =>
      Number((await ownServer.http.get("/v1/agent/self")).Stats.raft.last_log_index);
    const [before, entriesBefore] = [await index(), await raftEntries()];

    await repeat(1000, 4, heartbeat);

    await throughout(1000, async () => expect(await index()).toBe(before));
    // Needless writes would leave the index alone too, but not Raft's log. Coordinates add an entry now and then.
    expect((await raftEntries()) - entriesBefore).toBeLessThan(10);
    await setStatus(agent, "web", "critical");
    await eventually(async () => expect(await index()).toBeGreaterThan(before));
  });

  test.each([
    ["the derived node ID", () => []],
    ["a new node ID", () => ["--node-id", randomUUID()]],
  ])("A1 restarts with no state under the same name and address, with %s", async (_, args) => {
    const { name, ip } = await crashWithServices(args());

    const agent = await startTsagent({
      join: [server.address],
      name,
      ip,
      args: [...args(), "--service", "new:80"],
    });

    const { NodeID } = (await agent.http.get("/v1/agent/self")).Config;
    await agent.process.whileRunning(async () => {
      const { Node, Services } = await server.node(name);
      expect([Node.ID, Object.keys(Services)]).toEqual([NodeID, ["new"]]);
      expect(await server.checks(name)).toEqual({ serfHealth: "passing" });
    });
    const nodes = await server.http.get("/v1/catalog/nodes");
    expect(nodes.filter((node) => node.Address === ip)).toHaveLength(1);
  });

  test("A2 takes its name over from a new address, at once", async () => {
    const crashed = await crashWithServices();

    const agent = await startServing(server, { name: crashed.name });

    await eventually(async () => {
      expect(Object.keys((await server.node(agent.name)).Services)).toEqual([serviceOf(agent)]);
      expect(await server.checks(agent.name)).toEqual({ serfHealth: "passing" });
    });
  });

  test.each([
    ["tsagent", () => startServing(server)],
    ["Go client", () => startGoClient({ join: [server.address] })],
  ])("A4 leaves a living %s of the same name untouched", async (_, startHolder) => {
    const holder = await startHolder();
    await register(holder, { Name: "held" });
    await eventually(async () => expect(await server.passing("held")).toContain(holder.name));
    const entries = async () => ({
      member: await server.member(holder.name),
      node: await server.node(holder.name),
      checks: await server.http.get(`/v1/health/node/${holder.name}`),
    });
    await eventually(async () => expect((await entries()).node.Node.TaggedAddresses).not.toBeNull());
    const before = await entries();

    const twin = await startTsagent({
      join: [server.address],
      name: holder.name,
      args: ["--service", "twin:80"],
    });
    await twin.process.waitForOutput(holder.address);
    await throughout(3000, async () => expect(await entries()).toEqual(before));
    await stopsCleanly(twin.process);

    await throughout(2000, async () => expect(await entries()).toEqual(before));
    expect(holder.process.output).not.toMatch(/Refuting (a dead|an alive)|claim=dead/);
  });

  test("B3 leaves once and completely on two SIGTERMs 10 ms apart", async () => {
    const agent = await startServing(server);
    agent.process.signal("SIGTERM");
    await sleep(10);
    await stopsCleanly(agent.process);
    await hasLeft(server, agent.name);
    expect(linesOf(server.log, new RegExp(`EventMember(Leave|Failed): ${agent.name} `))).toEqual([
      expect.stringContaining("EventMemberLeave"),
    ]);
  });

  test("B4 drops out of passing results after SIGKILL, and asks to be reaped in 15 minutes", async () => {
    const ownServer = await startServer();
    const agent = await startServing(ownServer);
    expect(parseDuration((await ownServer.member(agent.name)).Tags.rc_tm)).toBe(15 * 60_000);
    await agent.process.kill();
    await eventually(async () => expect(await ownServer.passing(serviceOf(agent))).toEqual([]));
    expect(await ownServer.memberStatus(agent.name)).toBe("failed");
  });

  test("C2 works behind a proxy that maps its port", async () => {
    const [inside, outside] = [
      { host: newIp(), port: 8301 },
      { host: newIp(), port: 18301 },
    ];
    const [udp] = await Promise.all([startUdpProxy(outside, inside), startTcpProxy(outside, inside)]);
    udp.delayMs = 5;
    const address = `${outside.host}:${outside.port}`;
    const agent = await startTsagent({
      join: [server.address],
      ip: inside.host,
      args: ["--advertise", address],
    });
    await register(agent, { Name: serviceOf(agent) });

    await isServing(server, { ...agent, ip: outside.host });
    expect((await server.member(agent.name)).Port).toBe(outside.port);
    await eventually(() => udp.delayedBytes > 0);
    await startGoClient({ join: [address] });
  });

  test.each([
    ["TCP", (ip) => createServer().listen(8301, ip)],
    ["UDP", (ip) => createSocket("udp4").bind(8301, ip)],
  ])("C8 names the port and the flag when the %s gossip port is taken", async (_, listen) => {
    const ip = newIp();
    const taker = listen(ip);
    await once(taker, "listening");
    defer(() => taker.close());

    const { code, stderr } = await spawnTsagent({ join: [server.address], ip }).process.exited;

    expect(code).toBe(1);
    expect(stderr).toContain("8301");
    expect(stderr).toContain("--serf-lan-port");
  });

  test("C8 picks one free port for UDP and TCP when given port 0", async () => {
    const agent = await startServing(server, { args: ["--serf-lan-port", "0"] });
    const { Port } = await server.member(agent.name);
    expect([0, 8301]).not.toContain(Port);
    // A join goes over TCP, and a ping over UDP.
    await startGoClient({ join: [`${agent.ip}:${Port}`] });
    const udp = createSocket("udp4");
    defer(() => udp.close());
    let reply;
    udp.on("message", (packet) => (reply = packet));
    await once(udp.bind(0, newIp()), "listening");
    await eventually(() => {
      udp.send(Buffer.concat([Buffer.of(0), encode({ SeqNo: 7, Node: agent.name })]), Port, agent.ip);
      return reply !== undefined;
    });
  });
});
