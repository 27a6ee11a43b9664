import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import {
  Api,
  type Consul,
  eventually,
  newIp,
  runCli,
  startServer,
  startTsagent,
  tempDir,
} from "../support/index.js";
import { documentedRules, fileOf, newKey, newNode, SecuredCluster } from "./secured-cluster.js";

/** `consul keyring` fails unless every member of the pool answers. */
async function keyring(server: Consul, flag: string) {
  const { code, output } = await server.cli(["keyring", flag]);
  expect(code, output).toBe(0);
  return output;
}

async function rotate(server: Consul, from: string, to: string, afterEachStep = async () => {}) {
  for (const flag of [`-install=${to}`, `-use=${to}`, `-remove=${from}`]) {
    await keyring(server, flag);
    await afterEachStep();
  }
}

const becomes = (server: Consul, name: string, status: string) =>
  eventually(async () => expect(await server.memberStatus(name)).toBe(status));

describe.concurrent("a secured pool", () => {
  test("F1: with all three protections on, we register with least privilege, follow a key rotation and leave", async () => {
    const cluster = await SecuredCluster.start();
    const { server } = cluster;
    const node = newNode();
    const [agentToken, serviceToken, operatorToken] = await Promise.all(
      ["agent", "service", "operator"].map((policy) =>
        cluster.token(...documentedRules(policy, node.name, "web")),
      ),
    );
    // The example that opens docs/security.md.
    const config = fileOf({
      tls: {
        defaults: { ca_file: cluster.authority.caFile },
        internal_rpc: { verify_server_hostname: true },
      },
      auto_encrypt: { tls: true },
      acl: { enabled: true },
      tsagent: {
        encrypt_file: fileOf(`${cluster.key}\n`, "gossip.key"),
        token_files: {
          agent: fileOf(`${agentToken}\n`, "agent.token"),
          config_file_service_registration: fileOf(`${serviceToken}\n`, "web.token"),
        },
      },
    });
    const args = ["--config-file", config, "--service", "web:8080", "--ttl", "1h"];
    const agent = await startTsagent({ ...node, join: [server.address], args });
    const service = new Api(agent.http.url, serviceToken);
    await eventually(() => service.put("/v1/agent/check/pass/service:web"));
    await eventually(async () => expect(await server.passing("web")).toEqual([node.name]));
    expect((await agent.http.request("PUT", "/v1/agent/check/fail/service:web")).status).toBe(403);
    const serfHealth = async () =>
      (await server.http.get(`/v1/health/node/${node.name}`)).find((check) => check.CheckID === "serfHealth");
    const before = await serfHealth();

    const nextKey = newKey();
    await rotate(server, cluster.key, nextKey, async () => {
      for (const [verb, status] of [
        ["warn", "warning"],
        ["pass", "passing"],
      ]) {
        await service.put(`/v1/agent/check/${verb}/service:web`);
        await eventually(async () => expect((await server.checks(node.name))["service:web"]).toBe(status));
      }
      const name = `step-${newIp()}`;
      await server.http.put(`/v1/event/fire/${name}`);
      await eventually(async () =>
        expect(
          await agent.http.get(`/v1/event/list?name=${name}`, { token: cluster.rootToken }),
        ).toHaveLength(1),
      );
    });
    const listed = await keyring(server, "-list");
    expect(listed).toContain(`${nextKey} [2/2]`);
    expect(listed).not.toContain(cluster.key);
    expect(await serfHealth()).toEqual(before);

    await agent.http.put("/v1/agent/leave", undefined, { token: operatorToken });
    expect((await agent.process.exited).code).toBe(0);
    await becomes(server, node.name, "left");
    await eventually(async () => expect(await server.node(node.name)).toBeNull());
    expect(server.log).not.toMatch(/EventMemberFailed|Permission denied/);
    expect(agent.process.output).not.toMatch(/\[(WARN|ERROR)\] +(?! |check is now)/);
  });

  test("a rotation outlives a restart, though the retired key is still configured", async () => {
    const [oldKey, nextKey] = [newKey(), newKey()];
    const server = await startServer({ config: { encrypt: oldKey } });
    const options = {
      ...newNode(),
      join: [server.address],
      args: ["--data-dir", tempDir(), "--encrypt", oldKey],
    };
    const first = await startTsagent(options);
    await becomes(server, first.name, "alive");
    await rotate(server, oldKey, nextKey);
    await first.process.kill();

    await startTsagent({ ...options, args: [...options.args, "--service", "again"] });
    await eventually(async () => expect(await server.passing("again")).toEqual([first.name]));
    const listed = await keyring(server, "-list");
    expect(listed).toContain(`${nextKey} [2/2]`);
    expect(listed).not.toContain(oldKey);
  });

  test("F2: a malformed or wrong key is never stored, and a configured new key beats a stored stale one", async () => {
    const [staleKey, nextKey] = [newKey(), newKey()];
    const server = await startServer({ config: { encrypt: staleKey } });
    const node = newNode();
    const dataDir = tempDir();
    const start = (...args: string[]) =>
      startTsagent({ ...node, join: [server.address], args: ["--data-dir", dataDir, ...args] });
    const joinsAndLeaves = async (...args: string[]) => {
      const agent = await start(...args);
      await eventually(() => agent.http.get("/v1/tsagent/ready"));
      await agent.process.stop();
      await becomes(server, node.name, "left");
    };

    const malformed = await runCli([
      "join",
      server.address,
      "--bind",
      node.ip,
      "--data-dir",
      dataDir,
      "--encrypt",
      "c2hvcnQ=",
    ]);
    expect(malformed).toMatchObject({ code: 1, stderr: expect.stringContaining("--encrypt") });
    expect(readdirSync(dataDir)).toEqual([]);

    await joinsAndLeaves("--encrypt", staleKey);
    await rotate(server, staleKey, nextKey);
    await joinsAndLeaves("--encrypt", nextKey);

    const wrong = await start("--encrypt", newKey());
    await wrong.process.waitForOutput("key mismatch");
    expect((await wrong.http.get("/v1/tsagent/status")).membership.code).toBe("KEY_MISMATCH");
    await wrong.process.stop();
    await joinsAndLeaves();
  });

  test("with both keys configured, a container with no disk joins at every stage of a rotation", async () => {
    const [oldKey, nextKey] = [newKey(), newKey()];
    const server = await startServer({ config: { encrypt: oldKey } });
    const args = ["--encrypt-file", fileOf(`${nextKey}\n${oldKey}\n`, "keys")];
    const joinsAndLeaves = async () => {
      const agent = await startTsagent({ join: [server.address], args });
      await eventually(() => agent.http.get("/v1/tsagent/ready"));
      await agent.process.stop();
      await becomes(server, agent.name, "left");
    };
    await rotate(server, oldKey, nextKey, joinsAndLeaves);
  });
});
