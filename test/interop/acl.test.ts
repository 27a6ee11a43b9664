import { randomUUID } from "node:crypto";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { embed, MODES } from "../library/embed.js";
import { Authority } from "../rpc/tls/authority.js";
import { Api, eventually, newIp, runCli, tempDir } from "../support/index.js";
import { documentedRules, fileOf, newKey, newNode, SecuredCluster } from "./secured-cluster.js";

let cluster: SecuredCluster;
beforeAll(async () => {
  cluster = await SecuredCluster.start();
});

const write = (resource: string, name: string) => `${resource} "${name}" { policy = "write" }`;
const READ_SERVICES = 'service_prefix "" { policy = "read" }';

async function syncStates(root: Api) {
  const { services } = await root.get("/v1/tsagent/status");
  return Object.fromEntries(services.map(({ id, sync }) => [id, sync]));
}

describe.concurrent("tokens", () => {
  test("each write uses the token that Consul's client would use", async () => {
    const node = newNode();
    // Each token may write only the services named after it, so the catalog shows which one was sent.
    const named = (prefix: string, ...more: string[]) =>
      cluster.token(write("service_prefix", prefix), ...more);
    const [agent, fallback, registration, own, nodeCheck] = await Promise.all([
      named("agent", write("node", node.name), READ_SERVICES),
      named("default", write("key_prefix", "default")),
      named("registration"),
      named("own", write("key_prefix", "own")),
      cluster.token(write("node", node.name)),
    ]);
    const kinds = ["agent", "default", "registration", "own"];
    const { http, root } = await cluster.startAgent(node, {
      // Off here, so that the servers alone judge what is sent.
      acl: {
        enabled: false,
        tokens: { agent, default: fallback, config_file_service_registration: registration },
      },
      node_meta: { rack: "r1" },
      services: kinds.flatMap((kind) => [
        { name: `${kind}-file` },
        { name: `${kind}-file-token`, token: own },
      ]),
      checks: [
        { name: "with-token", ttl: "1h", token: nodeCheck },
        { name: "without-token", ttl: "1h" },
      ],
    });
    for (const kind of kinds) {
      await http.put("/v1/agent/service/register", { Name: `${kind}-http` });
      await http.put("/v1/agent/service/register", { Name: `${kind}-http-token` }, { token: own });
    }

    await eventually(async () => {
      const { node: entry, services, checks } = await root.get("/v1/tsagent/status");
      return [entry, ...services, ...checks].every(({ sync }) => sync.state !== "pending");
    });
    expect(await cluster.servicesOf(node.name)).toEqual([
      "default-http",
      "own-file-token",
      "own-http-token",
      "registration-file",
    ]);
    expect(Object.keys(await cluster.server.checks(node.name)).sort()).toEqual(["serfHealth", "with-token"]);
    expect((await cluster.server.node(node.name)).Node.Meta.rack).toBe("r1");

    const putKey = async (key: string, token?: string) =>
      (await http.request("PUT", `/v1/kv/${key}`, { token })).status;
    expect([await putKey("default"), await putKey("own")]).toEqual([200, 403]);
    expect([await putKey("default", own), await putKey("own", own)]).toEqual([403, 200]);
  });

  test("F3: a good token syncs without node write, while a deleted and a weak one each show why not", async () => {
    const node = newNode();
    const [good, deleted, weak] = await Promise.all(
      ["good", "deleted", "other"].map((name) => cluster.token(write("service", name))),
    );
    await cluster.deleteToken(deleted);
    const services = Object.entries({ deleted, weak, good }).map(([name, token]) => ({
      name,
      token,
      check: { ttl: "1h" },
    }));
    const { root } = await cluster.startAgent(node, { services });

    await eventually(async () =>
      expect(await syncStates(root)).toMatchObject({
        good: { state: "synced" },
        deleted: { state: "refused", code: "TOKEN_NOT_FOUND" },
        weak: {
          state: "refused",
          code: "PERMISSION_DENIED",
          reason: expect.stringContaining(write("service", "weak")),
        },
      }),
    );
    expect(await cluster.servicesOf(node.name)).toEqual(["good"]);
    await root.put("/v1/agent/check/pass/service:good", undefined, { token: good });
    await eventually(async () => expect(await cluster.server.passing("good")).toEqual([node.name]));

    // Once its policy is mended, the refused service gets in unaided.
    const { Policies } = await cluster.server.http.get("/v1/acl/token/self", { token: weak });
    await cluster.server.http.put(`/v1/acl/policy/${Policies[0].ID}`, {
      ...Policies[0],
      Rules: write("service", "weak"),
    });
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual(["good", "weak"]));
    expect((await syncStates(root)).deleted.state).toBe("refused");
  });

  test("F4: the agent's token removes a service whose own token was deleted", async () => {
    const node = newNode();
    const [agent, token] = await Promise.all([
      cluster.token(write("node", node.name)),
      cluster.token(write("service", "brief")),
    ]);
    const { http, root } = await cluster.startAgent(node, { acl_agent_token: agent });
    await http.put("/v1/agent/service/register", { Name: "brief", Check: { TTL: "1h" } }, { token });
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual(["brief"]));

    await cluster.deleteToken(token);
    await root.put("/v1/agent/service/deregister/brief");
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual([]));
    expect(await cluster.server.checks(node.name)).toEqual({ serfHealth: "passing" });
  });

  test("a token comes from CONSUL_HTTP_TOKEN_FILE, and one set by the real CLI outlives a restart", async () => {
    const node = newNode();
    const [first, second] = await Promise.all(
      ["first", "second"].map((name) =>
        cluster.token(write("service", name), write("node", node.name), READ_SERVICES),
      ),
    );
    const config = { data_dir: tempDir(), acl: { enable_token_persistence: true } };
    const start = (...services: string[]) =>
      cluster.startAgent(node, config, {
        args: services.flatMap((name) => ["--service", name]),
        env: { CONSUL_HTTP_TOKEN_FILE: fileOf(`${first}\n`, "token") },
      });
    const agent = await start("first");
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual(["first"]));

    const set = await cluster.server.cli(["acl", "set-agent-token", "default", second], {
      env: { CONSUL_HTTP_ADDR: agent.http.url },
    });
    expect(set.code, set.output).toBe(0);
    await agent.process.stop();
    await start("second");
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual(["second"]));
  });

  test("a watch in a config file follows CONSUL_HTTP_TOKEN_FILE when it is replaced", async () => {
    const node = newNode();
    const [first, second] = await Promise.all(
      ["first", "second"].map((name) => cluster.token(write("key_prefix", `rotated/${name}`))),
    );
    const tokenFile = fileOf(first, "token");
    const output = fileOf("", "output");
    const watches = [{ type: "keyprefix", prefix: "rotated/", args: ["sh", "-c", 'cat > "$0"', output] }];
    const { root } = await cluster.startAgent(
      node,
      { watches },
      { env: { CONSUL_HTTP_TOKEN_FILE: tokenFile } },
    );
    for (const name of ["first", "second"]) await eventually(() => root.put(`/v1/kv/rotated/${name}`, "x"));
    const keys = () => JSON.parse(readFileSync(output, "utf8")).map(({ Key }) => Key);
    await eventually(() => expect(keys()).toEqual(["rotated/first"]));
    writeFileSync(tokenFile, second);
    await eventually(() => expect(keys()).toEqual(["rotated/second"]));
  });

  test("auto_encrypt says that its token is refused, and goes on once it is given a good one", async () => {
    const node = newNode();
    const recovery = randomUUID();
    const [weak, good] = await Promise.all([
      cluster.token(READ_SERVICES),
      cluster.token(write("node", node.name)),
    ]);
    const config = {
      cert_file: "",
      key_file: "",
      auto_encrypt: { tls: true },
      acl: { tokens: { agent: weak, agent_recovery: recovery } },
    };
    const { http } = await cluster.startAgent(node, config, { token: recovery });
    const status = () => http.get("/v1/tsagent/status", { token: recovery });
    await eventually(async () =>
      expect((await status()).reason).toMatch(/auto_encrypt has no certificate yet: Permission denied/),
    );
    await http.put("/v1/agent/token/agent", { Token: good }, { token: recovery });
    await eventually(async () => expect((await status()).node.sync.state).toBe("synced"));
  });
});

describe.concurrent("credentials", () => {
  test("are read again on SIGHUP: a CA, a certificate and a token file", async () => {
    const node = newNode();
    const recovery = randomUUID();
    const stale = cluster.authority.issue("client.dc1.consul", { days: [-2, -1] });
    const [caFile, tokenFile] = [new Authority().caFile, fileOf(randomUUID(), "token")];
    const config = {
      ...cluster.clientConfig(stale),
      ca_file: caFile,
      acl_agent_master_token: recovery,
      tsagent: { token_files: { default: tokenFile } },
    };
    const { http, process } = await cluster.startAgent(node, config, {
      args: ["--service", "renewed"],
      token: recovery,
    });
    const reloadUntil = (expected: string) => {
      process.signal("SIGHUP");
      return eventually(async () =>
        expect((await http.request("GET", "/v1/tsagent/ready", { token: recovery })).text).toMatch(expected),
      );
    };

    await reloadUntil("not signed by the configured CA");
    copyFileSync(cluster.authority.caFile, caFile);
    await reloadUntil("our certificate, which expired");
    const fresh = cluster.authority.issue("client.dc1.consul");
    copyFileSync(fresh.certFile, stale.certFile);
    copyFileSync(fresh.keyFile, stale.keyFile);
    await reloadUntil("TOKEN_NOT_FOUND");
    writeFileSync(tokenFile, await cluster.token(write("service", "renewed")));
    process.signal("SIGHUP");
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual(["renewed"]));
  });

  test.each(MODES)("work from the library $mode, with all three protections", async ({ inline }) => {
    const { ip, name } = newNode();
    const service = `embedded-${name}`;
    const [agentToken, token, discovery] = await Promise.all(
      ["agent", "service", "discovery"].map((policy) =>
        cluster.token(...documentedRules(policy, name, service)),
      ),
    );
    const agent = await embed({
      inline,
      node: name,
      bind: ip,
      join: [cluster.server.address],
      encrypt: { file: fileOf(cluster.key, "key") },
      tls: { caFile: cluster.authority.caFile, verifyServerHostname: true, autoEncrypt: true },
      acl: { tokens: { agent: { file: fileOf(agentToken, "token") }, default: discovery } },
    });
    await (await agent.register({ name: service, token })).synced();
    expect(await agent.discover(service)).toHaveLength(1);
    await expect((await agent.register({ name: "forbidden" })).synced()).rejects.toMatchObject({
      code: "PERMISSION_DENIED",
    });
    await agent.leave();
    await eventually(async () => expect(await cluster.server.node(name)).toBeNull());
  });
});

describe.concurrent("the documented policy", () => {
  const node = newNode();
  let url: string;
  beforeAll(async () => {
    const { root, http } = await cluster.startAgent(node, { acl: { tokens: { agent: cluster.rootToken } } });
    await root.put("/v1/agent/service/register", { Name: "documented" });
    await eventually(async () => expect(await cluster.server.passing("documented")).toEqual([node.name]));
    url = http.url;
  });

  const jobs: Record<string, (api: Api) => Promise<unknown>> = {
    async service(api) {
      await api.put("/v1/agent/service/register", { Name: "documented", ID: "second", Check: { TTL: "1h" } });
      await api.put("/v1/agent/check/pass/service:second");
      await api.put("/v1/agent/service/deregister/second");
    },
    discovery: async (api) => expect(await api.get("/v1/health/service/documented?passing")).not.toEqual([]),
    async lock(api) {
      const { ID } = await api.put("/v1/session/create", { TTL: "30s" });
      expect(await api.put(`/v1/kv/locks/job?acquire=${ID}`, "mine")).toBe(true);
      await api.put(`/v1/session/renew/${ID}`);
      await api.put(`/v1/session/destroy/${ID}`);
    },
    async monitoring(api) {
      for (const path of ["agent/self", "agent/metrics", "tsagent/status"]) await api.get(`/v1/${path}`);
    },
    async operator(api) {
      await api.put("/v1/agent/token/agent", { Token: cluster.rootToken });
      await api.put("/v1/agent/reload");
    },
  };

  test.each(Object.keys(jobs))("%s does its job, and needs each of its rules", async (policy) => {
    const rules = documentedRules(policy, node.name, "documented");
    const doJob = async (granted: string[]) => jobs[policy](new Api(url, await cluster.token(...granted)));
    for (const dropped of rules) {
      await expect(doJob(rules.filter((rule) => rule !== dropped))).rejects.toThrow(
        /answered 403|to not deeply equal/,
      );
    }
    await doJob(rules);
  });
});

test("no token or key shows in logs, errors, agent/self, status or metrics", async () => {
  const node = newNode();
  const names = ["agent", "default", "registration", "own", "caller", "later"];
  const tokens = Object.fromEntries(
    await Promise.all(
      names.map(async (name) => [
        name,
        await cluster.token(write("service", name), write("agent", node.name)),
      ]),
    ),
  );
  const [recovery, unknown, spareKey] = [randomUUID(), randomUUID(), newKey()];
  const pair = cluster.authority.issue("client.dc1.consul");
  const config = {
    ...cluster.clientConfig(pair),
    data_dir: tempDir(),
    log_level: "debug",
    tsagent: { encrypt_keys: [spareKey], token_files: { agent: fileOf(tokens.agent, "token") } },
    acl: { tokens: { agent_recovery: recovery, config_file_service_registration: tokens.registration } },
    services: [{ name: "own", token: tokens.own }, { name: "refused" }, { name: "unknown", token: unknown }],
    checks: [{ name: "refused", ttl: "1h", token: tokens.own }],
  };
  const { http, root, process } = await cluster.startAgent(node, config, {
    env: { CONSUL_HTTP_TOKEN: tokens.default },
  });
  const shown: string[] = [];
  const show = async (...request: Parameters<Api["request"]>) => {
    const { status, headers, text } = await root.request(...request);
    shown.push(JSON.stringify(headers), text);
    return status;
  };

  await http.put(
    "/v1/agent/service/register",
    { Name: "caller", Check: { TTL: "1h" } },
    { token: tokens.caller },
  );
  await root.put("/v1/agent/token/default", { Token: tokens.later });
  await eventually(async () =>
    Object.values(await syncStates(root)).every(({ state }) => state !== "pending"),
  );
  const failures = [
    await show("GET", `/v1/agent/self?token=${unknown}`, { token: "" }),
    await show("GET", "/v1/kv/denied", { token: "", headers: { Authorization: `Bearer ${tokens.caller}` } }),
    await show("GET", `/v1/nowhere?token=${tokens.caller}`),
    await show("GET", `/v1/health/service/own?wait=soon&token=${tokens.caller}`),
    await show("PUT", "/v1/agent/token/agent", { body: `{"Token": ${tokens.later}}` }),
    await show("PUT", "/v1/agent/token/agent", { body: { Token: [tokens.later] } }),
    await show("PUT", "/v1/agent/service/register", { body: { Name: "", Token: tokens.caller } }),
    await show("PUT", "/v1/operator/keyring", { body: { Key: spareKey }, token: tokens.caller }),
  ];
  expect(failures.filter((status) => status < 400)).toEqual([]);
  const pages = "self services service/own checks members host metrics metrics?format=prometheus";
  for (const path of [...pages.split(" ").map((page) => `agent/${page}`), "tsagent/status"]) {
    expect(await show("GET", `/v1/${path}`), path).toBe(200);
  }
  await show("GET", "/v1/tsagent/ready");
  await root.put("/v1/agent/reload");
  const ip = newIp();
  const commands = await Promise.all([
    runCli(["status"], { env: { CONSUL_HTTP_ADDR: http.url, CONSUL_HTTP_TOKEN: recovery } }),
    runCli(["doctor", cluster.server.address, "--bind", ip, "--config-file", fileOf(config)]),
    runCli(["validate", fileOf(config)]),
    runCli(["validate", fileOf(`{"acl": {"tokens": {"agent": ${tokens.agent}}}}`)]),
    runCli(["validate", fileOf(`acl_token = ${tokens.agent}`, "config.hcl")]),
    runCli(["validate", fileOf({ encrypt: `${spareKey}!` })]),
    runCli(["validate", fileOf({ acl: { tokens: tokens.agent } })]),
    runCli(["join", cluster.server.address, "--bind", ip, `--tokn=${tokens.agent}`]),
    runCli(["join", cluster.server.address, "--bind", ip, "--token-file", tokens.agent]),
    runCli(["join", cluster.server.address, "--bind", ip, "--encrypt-file", spareKey]),
  ]);
  await process.stop();

  const everything = [process.output, ...commands.map(({ output }) => output), ...shown].join("\n");
  expect(everything).toMatch(/\[DEBUG\]/);
  expect(everything).toContain("ACL not found");
  const keys = [cluster.key, spareKey].flatMap((key) => [key, Buffer.from(key, "base64").toString("hex")]);
  const privateKey = readFileSync(pair.keyFile, "utf8").split("\n")[1];
  const secrets = [
    ...Object.values<string>(tokens),
    cluster.rootToken,
    recovery,
    unknown,
    ...keys,
    privateKey,
  ];
  // A parser's error may quote just the start of a value.
  const leaks = everything
    .split("\n")
    .filter((line) => secrets.some((secret) => line.includes(secret.slice(0, 8))));
  expect(leaks).toEqual([]);
});
