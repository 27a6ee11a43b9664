import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { toNanoseconds } from "../../src/codec/duration.js";
import { MAX_ABANDONED_AT_FULL_WAIT } from "../../src/rpc/blocking.js";
import { RpcClient } from "../../src/rpc/client.js";
import type { ReplyOf } from "../../src/rpc/methods.js";
import { createContext } from "../../src/runtime/context.js";
import { type Consul, defer, eventually, newIp, startServer } from "../support/index.js";

let consul: Consul;
beforeAll(async () => {
  consul = await startServer();
});

const Datacenter = "dc1";
const serverAt = (host: string, port = 8300) => ({ name: `at-${host}`, host, port, useTls: false });

function connect(host = consul.ip) {
  const context = createContext();
  const client = new RpcClient(context);
  client.setServers([serverAt(host)]);
  defer(() => client.close());
  const put = (Key: string, Value: Buffer, Flags = 0n) =>
    client.call("KVS.Apply", { Datacenter, Op: "set", DirEnt: { Key, Value, Flags } });
  const get = (Key: string, more = {}, options = {}) =>
    client.call<ReplyOf<"KVS.Get">>("KVS.Get", { Datacenter, Key, ...more }, options);
  return { client, put, get, counters: context.counters };
}

describe.concurrent("calls to a real server", () => {
  test("every byte and all 64 bits survive, in requests and replies far larger than a yamux window", async () => {
    const { put, get } = connect();
    const value = randomBytes(1_500_000);
    await put("large", value, 2n ** 64n - 1n);
    const [entry] = (await get("large")).Entries!;
    expect(entry.Value!.equals(value)).toBe(true);
    expect(entry.Flags).toBe(2n ** 64n - 1n);
  });

  test("a server's error keeps its text, and the connection goes on", async () => {
    const { client, counters } = connect();
    const removal = client.call("Operator.RaftRemovePeerByID", { Datacenter, ID: "nobody" });
    await expect(removal).rejects.toMatchObject({
      code: "SERVER_ERROR",
      message: expect.stringContaining('"nobody" was not found'),
    });
    await expect(client.call("KVS.Get", { Datacenter, Key: 7 })).rejects.toMatchObject({
      code: "SERVER_ERROR",
    });
    await expect(client.call("KVS.Get", { Datacenter: "mars", Key: "a" })).rejects.toThrow(
      "No path to datacenter",
    );
    expect(await client.call("Status.Leader", {})).toBe(`${consul.ip}:8300`);
    expect(counters.get("rpc_connections_opened")).toBe(1);
    expect(counters.get("rpc_retries")).toBe(0);
  });

  test("2,000 calls at once overflow nothing on the server", async () => {
    const { client, counters } = connect();
    const calls = Array.from({ length: 2_000 }, () => client.call("Status.Peers", {}, { retry: false }));
    expect(new Set((await Promise.all(calls)).flat())).toEqual(new Set([`${consul.ip}:8300`]));
    expect(counters.get("rpc_connections_opened")).toBe(1);
  });

  test("one write wakes 300 blocking queries", async () => {
    const { client, put, get } = connect();
    await put("watched", Buffer.from("old"));
    const { Index } = await get("watched");
    const waiting = Array.from({ length: 300 }, () => get("watched", { MinQueryIndex: Index }));
    expect(client.stats().blockingQueries).toBe(300);
    await put("watched", Buffer.from("new"));
    const values = (await Promise.all(waiting)).map((reply) => reply.Entries![0].Value!.toString());
    expect(new Set(values)).toEqual(new Set(["new"]));
  });

  test("a blocking query that outlasts the watchdog's patience ends in an ordinary reply", async () => {
    const { put, get, counters } = connect();
    await put("quiet", Buffer.from("same"));
    const { Index } = await get("quiet");
    expect((await get("quiet", { MinQueryIndex: Index, MaxQueryTime: toNanoseconds(5_000) })).Index).toBe(
      Index,
    );
    expect(counters.get("rpc_retries")).toBe(0);
  });

  test("the server finishes a large reply that nobody waits for, and closes its stream", async () => {
    const { client, put, get } = connect();
    await put("unwanted", Buffer.from("small"));
    const { Index } = await get("unwanted");
    const caller = new AbortController();
    const query = get("unwanted", { MinQueryIndex: Index }, { signal: caller.signal });
    caller.abort();
    await expect(query).rejects.toMatchObject({ code: "ABORTED" });
    expect(client.stats().abandoned).toBe(1);
    await put("unwanted", randomBytes(1_000_000));
    await eventually(() => expect(client.stats().abandoned).toBe(0));
  });

  test("calls move on from a server that refuses connections", async () => {
    const { client } = connect(newIp());
    await expect(client.call("Status.Ping", {})).rejects.toThrow("ECONNREFUSED");
    client.setServers([...client.servers(), serverAt(newIp()), serverAt(consul.ip)]);
    const write = { Datacenter, Op: "set", DirEnt: { Key: "moved", Value: Buffer.from("on") } };
    await client.call("KVS.Apply", write);
    expect(client.servers()[0]).toMatchObject({ host: consul.ip, lastError: undefined });
  });
});

test("G3: 10,000 abandoned blocking queries pile up neither here nor on the server", async () => {
  const { client, put, get } = connect();
  await put("abandoned", Buffer.from("same"));
  const { Index } = await get("abandoned");
  const goroutines = async () => Number((await consul.http.get("/v1/agent/self")).Stats.runtime.goroutines);
  const before = await goroutines();
  const loggedBefore = consul.log.length;

  const batch = 100;
  for (let sent = 0; sent < 10_000; sent += batch) {
    const callers = Array.from({ length: batch }, () => new AbortController());
    const queries = callers.map(({ signal }) => get("abandoned", { MinQueryIndex: Index }, { signal }));
    await client.call("Status.Ping", {});
    for (const caller of callers) caller.abort();
    await Promise.allSettled(queries);
  }

  const mostHeld = MAX_ABANDONED_AT_FULL_WAIT + batch;
  expect(client.stats()).toMatchObject({ calls: 0, blockingQueries: 0, connections: 1 });
  await eventually(() => expect(client.stats().streams).toBeLessThanOrEqual(2));
  await eventually(() => expect(client.stats().abandoned).toBeLessThanOrEqual(mostHeld));
  await eventually(async () => expect(await goroutines()).toBeLessThan(before + 2 * mostHeld));
  expect(consul.log.slice(loggedBefore)).not.toMatch(/missing stream|stream reset|backlog exceeded/);

  // A caller who stays is still served for the whole wait, though now in steps.
  const patient = get("abandoned", { MinQueryIndex: Index });
  await get("abandoned", { MinQueryIndex: Index, MaxQueryTime: toNanoseconds(1_500) });
  await put("abandoned", Buffer.from("changed"));
  expect((await patient).Entries![0].Value!.toString()).toBe("changed");
});
