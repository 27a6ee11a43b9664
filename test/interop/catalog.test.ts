import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { Agent } from "../../src/agent/agent.js";
import { NODE_ITEM } from "../../src/catalog/backlog.js";
import { RpcClient } from "../../src/rpc/client.js";
import { createContext } from "../../src/runtime/context.js";
import { recordingLogger } from "../support/context.js";
import {
  type Consul,
  defer,
  eventually,
  nameAt,
  newIp,
  startGoClient,
  startServer,
} from "../support/index.js";
import { ttlService } from "../support/local-node.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

const service = (id) => ({ kind: "service" as const, id });

async function startAgent(options = {}, surroundings = {}) {
  const bind = newIp();
  const agent = await Agent.start(
    { node: nameAt("ts", bind), bind, join: [server.address], ...options },
    surroundings,
  );
  defer(() => agent.leave());
  return Object.assign(agent, { name: agent.identity.node });
}

async function afterComparisons(agent, count = 2) {
  const target = agent.context.counters.get("catalog_comparisons") + count;
  await eventually(() => agent.context.counters.get("catalog_comparisons") >= target);
}

describe.concurrent("the catalog", () => {
  test("is not compared each time that a login renews its token", async () => {
    const agent = await startAgent();
    const comparisons = () => agent.context.counters.get("catalog_comparisons");
    await eventually(() => agent.status().ready);
    const before = comparisons();
    for (let round = 0; round < 20; round++) {
      agent.tokens.grant("default", `token-${round}`);
      agent.local.putNode({ ...agent.local.node, Meta: { round: `${round}` } });
      await agent.local.synced(NODE_ITEM);
    }
    expect(comparisons() - before).toBeLessThan(5);
  });

  test("holds for us what it holds for Consul's client, and comparisons then find nothing to write", async () => {
    const shared = {
      name: "alike",
      tags: ["a", "grün"],
      address: "127.0.0.200",
      port: 80,
      meta: { constructor: "x" },
    };
    const [agent, go] = await Promise.all([
      startAgent({
        syncIntervalMs: 100,
        nodeMeta: { rack: "r1" },
        services: [{ ...ttlService(), ...shared }, { name: "__proto__" }],
        checks: [{ name: "disk", notes: "n", probe: { kind: "ttl", ttlMs: 3_600_000 } }],
      }),
      startGoClient({
        join: [server.address],
        config: {
          node_meta: { rack: "r1" },
          services: [{ ...shared, check: { ttl: "1h" } }, { name: "__proto__" }],
        },
      }),
    ]);
    await go.http.put("/v1/agent/check/register", { Name: "disk", Notes: "n", TTL: "1h" });
    const entriesOf = async (name, ip) => {
      const found = [await server.node(name), await server.http.get(`/v1/health/node/${name}`)];
      const id = found[0].Node.ID;
      const text = JSON.stringify(found, (key, value) =>
        key.endsWith("Index") ? undefined : (value ?? []).length === 0 ? "" : value,
      );
      return JSON.parse(
        text
          .replaceAll(name, "NAME")
          .replaceAll(id, "ID")
          .replaceAll(`"${ip}"`, '"IP"')
          .replace(/,"consul-version":"[^"]*"/, "")
          .replace(/\{\}|"0s"/g, '""'),
      );
    };
    await agent.local.synced(NODE_ITEM);
    await eventually(async () =>
      expect(await entriesOf(agent.name, agent.identity.host)).toEqual(await entriesOf(go.name, go.ip)),
    );

    await afterComparisons(agent);
    const writes = agent.context.counters.get("catalog_writes");
    await afterComparisons(agent, 3);
    expect(agent.context.counters.get("catalog_writes")).toBe(writes);
  });

  test("keeps tags that were overridden in it, and only those", async () => {
    const services = [true, false].map((enableTagOverride) => ({
      name: `tags-${enableTagOverride}`,
      tags: ["ours"],
      enableTagOverride,
    }));
    const agent = await startAgent({ syncIntervalMs: 100, services });
    for (const { name, enableTagOverride } of services) {
      await agent.local.synced(service(name));
      await server.http.put("/v1/catalog/register", {
        Node: agent.name,
        Address: agent.identity.host,
        SkipNodeUpdate: true,
        Service: { Service: name, Tags: ["theirs"], EnableTagOverride: enableTagOverride },
      });
    }
    await afterComparisons(agent, 3);
    const { Services } = await server.node(agent.name);
    expect([Services["tags-true"].Tags, Services["tags-false"].Tags]).toEqual([["theirs"], ["ours"]]);
  });

  test("D5: a deleted service, then a deleted node, come back and are reported, never without serfHealth", async () => {
    const agent = await startAgent({ syncIntervalMs: 200, services: [{ name: "d5" }] });
    await agent.local.synced(service("d5"));
    await afterComparisons(agent);
    for (const target of [{ ServiceID: "d5" }, {}]) {
      const drift = agent.context.counters.get("catalog_drift");
      await server.http.put("/v1/catalog/deregister", { Node: agent.name, ...target });
      const [first] = await eventually(
        async () => {
          const instances = await server.http.get("/v1/health/service/d5");
          return instances.length > 0 && instances;
        },
        { timeoutMs: 90_000, intervalMs: 10 },
      );
      expect(first.Checks.map(({ CheckID }) => CheckID)).toEqual(["serfHealth"]);
      expect(agent.context.counters.get("catalog_drift")).toBeGreaterThan(drift);
    }
  });

  test("drops our node's write in silence if another ID has the name, and we do not call that synced", async () => {
    const agent = await startAgent();
    await agent.local.synced(NODE_ITEM);
    agent.local.putNode({ ...agent.local.node, ID: "6a1f0c52-3b7e-4d19-9c84-5e2d7f10ab36" });
    await expect(agent.local.synced(NODE_ITEM)).rejects.toMatchObject({ code: "NAME_CONFLICT" });
  });

  test("takes a rename under the same ID, and a change of an ID's case", async () => {
    const agent = await startAgent({ services: [{ ...ttlService("before"), id: "Same" }] });
    await agent.local.synced(service("Same"));
    for (const id of ["Same", "same"]) {
      await agent.reload({ services: [{ ...ttlService("after"), id }] });
      await eventually(() => agent.local.backlog.size === 0);
      expect(Object.values((await server.node(agent.name)).Services)).toMatchObject([
        { ID: id, Service: "after" },
      ]);
      expect(Object.keys(await server.checks(agent.name)).sort()).toEqual(["serfHealth", `service:${id}`]);
    }
  });

  test("refuses a write of ours that arrives after we left", async () => {
    const rpc = new RpcClient(createContext());
    defer(() => rpc.close());
    rpc.setServers([{ name: server.name, host: server.ip, port: 8300, useTls: false }]);
    const writes = [];
    const caller = {
      call: (method, args, options) => (
        method === "Txn.Apply" && writes.push(args),
        rpc.call(method, args, options)
      ),
    };
    const agent = await startAgent({ services: [{ name: "late" }] }, { caller });
    await agent.local.synced(service("late"));
    await agent.leave();
    await eventually(async () => (await server.node(agent.name)) === null);

    expect(writes.length).toBeGreaterThan(0);
    for (const args of writes) expect((await rpc.call("Txn.Apply", args)).Errors).not.toBeNull();
    expect(await server.node(agent.name)).toBeNull();
  });

  test("feeds an alias of a service on another node", async () => {
    const origin = await startAgent({ services: [ttlService("origin")] });
    const probe = { kind: "alias", node: origin.name, service: "origin" };
    const agent = await startAgent({ checks: [{ name: "mirror", probe }] });
    const mirrors = (status) => eventually(async () => (await server.checks(agent.name)).mirror === status);
    for (const status of ["passing", "warning"]) {
      await origin.registry.updateCheck("service:origin", { status, output: "" });
      await mirrors(status);
    }
    await origin.leave();
    await mirrors("critical");
    await eventually(() =>
      expect(agent.local.checks.get("mirror")!.entry.Output).toContain("could not be found"),
    );
  });

  test("loses our node when we leave, and the log says that we left", async () => {
    const log = recordingLogger();
    const agent = await startAgent({}, { log });
    await agent.local.synced(NODE_ITEM);
    await agent.leave();
    expect(log.lines.map(({ message }) => message)).toContain("left the pool");
    await eventually(async () => expect(await server.node(agent.name)).toBeNull());
  });

  test("receives our network coordinate", async () => {
    const agent = await startAgent({}, { random: () => Math.random() / 100 });
    const [{ Coord }] = await eventually(() => server.http.get(`/v1/coordinate/node/${agent.name}`), {
      timeoutMs: 90_000,
    });
    expect(Coord.Vec).toHaveLength(8);
    // Every sample moves it off the origin, while its error stays at the cap if round trips vary a lot.
    expect(Math.hypot(...Coord.Vec)).toBeGreaterThan(0);
  });

  test("a data directory of Consul's client gives us its node ID and keyring, and is left as it was", async () => {
    const config = { encrypt: Buffer.alloc(32, 200).toString("base64") };
    const secured = await startServer({ config });
    const go = await startGoClient({ join: [secured.address], config: { ...config, node_id: "" } });
    const { ID } = (await secured.node(go.name)).Node;
    await go.kill();
    const digests = () =>
      readdirSync(go.dataDir, { recursive: true })
        .filter((name) => !name.startsWith("tsagent") && statSync(join(go.dataDir, name)).isFile())
        .map((name) => [
          name,
          createHash("sha256")
            .update(readFileSync(join(go.dataDir, name)))
            .digest("hex"),
        ]);
    const before = digests();

    const options = { node: go.name, bind: go.ip, dataDir: go.dataDir, join: [secured.address] };
    const agent = await startAgent({ ...options, services: [{ name: "heir" }] });
    await agent.local.synced(service("heir"));
    expect(agent.identity.nodeId).toBe(ID);
    await eventually(async () => expect(await secured.passing("heir")).toEqual([go.name]));
    await agent.leave();
    expect(digests()).toEqual(before);
  });
});
