import { writeFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { collect, collectWorkers, embed, MODES } from "../library/embed.js";
import { Authority } from "../rpc/tls/authority.js";
import { Api, eventually } from "../support/index.js";
import { hasLeft } from "../support/scenario.js";
import { documentedRules, fileOf, newKey, newNode, SecuredCluster } from "./secured-cluster.js";

let cluster: SecuredCluster;
beforeAll(async () => void (cluster = await SecuredCluster.start()));

function securedOptions({ ip, name } = newNode()) {
  const { certFile, keyFile } = cluster.authority.issue("client.dc1.consul");
  const tls = { caFile: cluster.authority.caFile, certFile, keyFile, verifyServerHostname: true };
  return { join: cluster.server.address, node: name, bind: ip, encrypt: cluster.key, tls };
}

describe.concurrent.each(MODES)("the library $mode, with a gossip key, TLS and ACLs", ({ inline }) => {
  test("gets its certificate by auto_encrypt, and does its job with the least privilege", async () => {
    const node = newNode();
    const tokenFor = (policy: string) => cluster.token(...documentedRules(policy, node.name, "web"));
    const [agentToken, registration, reader] = await Promise.all([
      tokenFor("agent"),
      cluster.token('service "web" { policy = "write" }'),
      cluster.token('service "web" { policy = "read" }', 'node_prefix "" { policy = "read" }'),
    ]);
    const lines = [];
    const log = (...line) => lines.push(line);
    const agent = await embed({
      ...securedOptions(node),
      inline,
      encrypt: { file: fileOf(`${cluster.key}\n`, "key") },
      tls: { caFile: cluster.authority.caFile, verifyServerHostname: true, autoEncrypt: true },
      acl: { tokens: { agent: { file: fileOf(agentToken, "token") }, registration, default: reader } },
      logger: { debug: log, info: log, warn: log, error: log },
      logLevel: "debug",
    });
    const web = await agent.register({ name: "web", check: { ttl: "1h" } });
    await web.pass();
    await web.synced();
    expect(await agent.discover("web")).toContainEqual(expect.objectContaining({ node: node.name }));

    await expect(agent.kv.put("key", "")).rejects.toMatchObject({ code: "PERMISSION_DENIED" });
    await expect(agent.lock("key")).rejects.toMatchObject({ code: "PERMISSION_DENIED" });
    const unknown = { token: "11111111-2222-3333-4444-555555555555" };
    await expect(agent.watch("web", unknown).next()).rejects.toMatchObject({ code: "TOKEN_NOT_FOUND" });
    const token = await cluster.token(
      `key "locks/${node.name}" { policy = "write" }`,
      `session "${node.name}" { policy = "write" }`,
    );
    await (await agent.lock(`locks/${node.name}`, { token })).release();

    const shown = JSON.stringify([await agent.status(), await agent.members(), lines]);
    expect(lines).not.toEqual([]);
    for (const secret of [cluster.key, agentToken, registration, reader, token])
      expect(shown).not.toContain(secret);
    await agent.leave();
    await hasLeft(cluster.server, node.name);
  });

  test("reports a refused token, and takes a better one on reload", async () => {
    const options = securedOptions();
    const file = fileOf(await cluster.token('key "nothing" { policy = "read" }'), "token");
    const agent = await embed({
      ...options,
      inline,
      acl: { enabled: true, tokens: { agent: cluster.rootToken, registration: { file } } },
      http: { host: options.bind },
    });
    const problems = collect(agent, "problem");
    const api = await agent.register({ name: "api" });
    await expect(api.synced()).rejects.toMatchObject({ code: "PERMISSION_DENIED" });
    await eventually(() => expect(problems.map(({ code }) => code)).toContain("PERMISSION_DENIED"));
    expect((await new Api(agent.httpAddress).request("GET", "/v1/agent/self")).status).toBe(403);

    writeFileSync(file, "");
    await expect(agent.reload()).rejects.toMatchObject({ code: "INVALID_CONFIG" });
    writeFileSync(file, await cluster.token('service "api" { policy = "write" }'));
    await agent.reload({ tokens: { default: cluster.rootToken }, nodeMeta: { reloaded: "yes" } });
    await api.synced();
    expect(await agent.kv.put(options.node, "allowed now")).toBe(true);
    await eventually(async () =>
      expect(await cluster.server.node(options.node)).toMatchObject({
        Node: { Meta: { reloaded: "yes" } },
        Services: { api: {} },
      }),
    );
  });

  test("refuses a server from another CA", async () => {
    const options = securedOptions();
    const agent = await embed({
      ...options,
      inline,
      tls: { ...options.tls, caFile: new Authority().caFile },
    });
    const problems = collect(agent, "problem");
    await agent.joined();
    await expect(agent.kv.get("key")).rejects.toMatchObject({ code: "TLS_FAILED" });
    await eventually(() => expect(problems.map(({ code }) => code)).toContain("TLS_FAILED"));
  });
});

// Last, because it retires the key that the others use.
test("a restarted worker has the rotated gossip key and the reloaded token", async () => {
  const workers = collectWorkers();
  const agent = await embed(securedOptions());
  await agent.joined();
  await agent.reload({ tokens: { default: cluster.rootToken } });
  const key = newKey();
  for (const step of [`-install=${key}`, `-use=${key}`, `-remove=${cluster.key}`]) {
    await eventually(async () =>
      expect(await cluster.server.cli(["keyring", step])).toMatchObject({ code: 0 }),
    );
  }
  await workers[0].terminate();
  await (await agent.register({ name: "after" })).synced();
  expect(await cluster.servicesOf(agent.node.name)).toEqual(["after"]);
});
