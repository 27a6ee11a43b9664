import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, beforeEach, describe, expect, test } from "vitest";
import { lines, runDoctor } from "../interop/doctor-report.js";
import { fileOf, newKey, newNode } from "../interop/secured-cluster.js";
import { answerWhere, collect, collectWorkers, embed } from "../library/embed.js";
import { Authority } from "../rpc/tls/authority.js";
import { recordingLogger } from "../support/context.js";
import {
  Api,
  eventually,
  newIp,
  proxiedRpc,
  startTcpProxy,
  spawnCli,
  startTsagent,
  tempDir,
  throughout,
} from "../support/index.js";
import { JwtCluster } from "./jwt-cluster.js";

const AUTO_ENCRYPT = { auto_encrypt: { allow_tls: true } };

let cluster: JwtCluster;
let encrypting: JwtCluster;
beforeAll(async () => {
  [cluster, encrypting] = await Promise.all([JwtCluster.start(), JwtCluster.start({ config: AUTO_ENCRYPT })]);
});

type Node = ReturnType<typeof newNode>;
const loginFlags = (path: string) => ["--login-method", "platform", "--login-bearer-file", path];
const isReady = (agent) => eventually(() => agent.http.get("/v1/tsagent/ready"));

function autoConfigFlags(from: JwtCluster, path: string, changes = {}) {
  const auto_config = { enabled: true, intro_token_file: path, server_addresses: [from.server.ip] };
  return ["--config-file", fileOf({ ca_file: from.authority.caFile, auto_config, ...changes })];
}

function autoEncryptFlags(from: JwtCluster) {
  const config = { ca_file: from.authority.caFile, encrypt: from.key, auto_encrypt: { tls: true } };
  return ["--join", from.server.address, "--config-file", fileOf(config)];
}

/** An application that holds only a JWT and a CA. */
function embedWithJwt(from: JwtCluster, { ip, name }: Node, path: string, options = {}) {
  return embed({
    node: name,
    bind: ip,
    tls: { caFile: from.authority.caFile },
    autoConfig: { introTokenFile: path, serverAddresses: from.servers.map((server) => server.ip) },
    acl: { login: { method: "platform", bearerFile: path } },
    ...options,
  });
}

test("a new worker carries on with its predecessor's credentials, and needs no JWT", async () => {
  const workers = collectWorkers();
  const node = newNode();
  const jwt = cluster.mount(cluster.jwt(node.name));
  const agent = await embedWithJwt(cluster, node, jwt.path);
  const web = await agent.register({ name: "web-worker", check: { ttl: "1h" } });
  await web.pass();
  await web.synced();
  const watch = agent.watch("web-worker");
  await answerWhere(watch, ({ instances }) => instances.length === 1);
  const held = () =>
    Promise.all([cluster.tokensOf(node.name, "login"), cluster.tokensOf(node.name, "Auto Config")]);
  const before = await held();
  const lock = await agent.lock("locks/worker", { ttl: "10s" });
  jwt.replace(cluster.expiredJwt(node.name));

  await workers[0].terminate();
  await web.fail();
  await answerWhere(watch, ({ instances, stale }) => instances.length === 0 && !stale);
  await throughout(12_000, () => !lock.signal.aborted);
  expect(await held()).toEqual(before);
  await agent.leave();
  expect(await cluster.tokensOf(node.name, "login")).toEqual([]);
});

describe.concurrent("with only a JWT and a CA", () => {
  test("an application keeps a watch, a lock and its health through three renewals", async () => {
    const own = await JwtCluster.start({ size: 3 });
    const node = newNode();
    const jwt = own.mount(own.jwt(node.name));
    const logger = recordingLogger();
    const agent = await embedWithJwt(own, node, jwt.path, { logger, logLevel: "debug" });
    const problems = collect(agent, "problem");
    const web = await agent.register({ name: "web", check: { ttl: "1h" } });
    await web.pass();
    await web.synced();
    const lock = await agent.lock("locks/leader", { ttl: "10s" });
    const watch = agent.watch("web");
    await answerWhere(watch, ({ instances }) => instances.length === 1);
    const nextAnswer = watch.next();
    let wasDisturbed = false;
    void nextAnswer.then(() => (wasDisturbed = true));
    const health = () => own.server.http.get(`/v1/health/node/${node.name}`);
    const healthBefore = await health();

    const secrets = new Map<string, string>();
    const deadline = performance.now() + 3 * 60_000;
    while (secrets.size < 4 || (await own.tokensOf(node.name, "login")).length > 1) {
      expect(performance.now()).toBeLessThan(deadline);
      const live = await own.tokensOf(node.name, "login");
      expect(live.length).toBeLessThan(3);
      for (const id of live) if (!secrets.has(id)) secrets.set(id, await own.secretOf(id));
      await throughout(500, async () => (await agent.discover("web")).length === 1, { intervalMs: 20 });
      expect(await agent.status()).toMatchObject({ ready: true });
    }

    expect([wasDisturbed, lock.signal.aborted, problems]).toEqual([false, false, []]);
    expect(await health()).toEqual(healthBefore);
    expect((await agent.kv.get("locks/leader")).session).toBeDefined();
    await web.fail();
    expect((await nextAnswer).value).toMatchObject({ instances: [], stale: false });
    await lock.release();
    await agent.leave();
    expect(await own.tokensOf(node.name, "login")).toEqual([]);
    expect(await own.tokensOf(node.name, "Auto Config")).toHaveLength(1);
    const log = JSON.stringify(logger.lines);
    for (const secret of [...secrets.values(), own.key, readFileSync(jwt.path, "utf8").trim()])
      expect(log).not.toContain(secret);
  });

  test("callers of HTTP see neither a gap nor an error at a renewal", async () => {
    const node = newNode();
    const { path } = cluster.mount(cluster.jwt(node.name));
    const args = [
      ...autoConfigFlags(cluster, path),
      ...loginFlags(path),
      "--service",
      "web-http",
      "--ttl",
      "1h",
    ];
    const { http, process } = await startTsagent({ ...node, join: [], args });
    await isReady({ http });
    const beat = () => http.put("/v1/agent/check/pass/service:web-http");
    await beat();
    await eventually(async () => (await cluster.server.passing("web-http")).length === 1);
    const [first] = await cluster.tokensOf(node.name, "login");
    const url = "/v1/health/service/web-http?passing";
    await eventually(async () => (await http.get(`${url}&cached`)).length === 1);
    const index = (await http.request("GET", url)).headers["x-consul-index"];
    const blocked = http.get(`${url}&index=${index}&wait=55s`);
    while ((await cluster.tokensOf(node.name, "login")).includes(first)) {
      await throughout(
        500,
        async () => {
          for (const answer of await Promise.all([http.get(url), http.get(`${url}&cached`)]))
            expect(answer).toHaveLength(1);
          await beat();
        },
        { intervalMs: 50 },
      );
    }
    expect(await blocked).toHaveLength(1);
    expect(process.output).toContain("logged in again");
    expect(process.output).not.toMatch(/warn|error/i);
  });

  test("an outage that outlasts the token is explained, and loses no answer", async () => {
    const own = await JwtCluster.start();
    const node = newNode();
    const agent = await embedWithJwt(own, node, own.mount(own.jwt(node.name)).path);
    const web = await agent.register({ name: "web" });
    await web.synced();
    const hasAnswer = async () => (await agent.discover("web", { allowStale: true })).length === 1;
    await eventually(hasAnswer);
    await own.server.kill();
    await throughout(62_000, hasAnswer);
    expect((await agent.status()).reason).toMatch(/server|cannot connect|cannot log in/);
    await own.server.start();
    for (const deadline = performance.now() + 60_000; !(await agent.status()).ready;) {
      expect(performance.now()).toBeLessThan(deadline);
      await throughout(200, hasAnswer, { intervalMs: 10 });
    }
    await answerWhere(agent.watch("web"), ({ instances, stale }) => instances.length === 1 && !stale);
    expect(await own.tokensOf(node.name, "Auto Config")).toHaveLength(1);
  });

  test("a bad JWT is explained, and the next one in the file is used", async () => {
    const node = newNode();
    const [intro, bearer] = [
      cluster.mount(cluster.jwt("another")),
      cluster.mount(cluster.expiredJwt(node.name)),
    ];
    const login = { method: "platform", bearerFile: bearer.path };
    const agent = await embedWithJwt(cluster, node, intro.path, { acl: { login }, http: { host: node.ip } });
    const problems = collect(agent, "problem");
    const says = (reason: RegExp) =>
      eventually(async () => expect((await agent.status()).reason).toMatch(reason));
    await says(/^auto_config failed: .*claim assertion/);
    expect((await new Api(agent.httpAddress).request("GET", "/v1/tsagent/ready")).text).toMatch(
      /auto_config failed/,
    );
    intro.replace(cluster.jwt(node.name));
    await says(/^cannot log in: .*the JWT expired on/);
    // As the anonymous token, this would find nothing and say nothing.
    await expect(agent.kv.list("locks/")).rejects.toMatchObject({
      code: "NO_SERVERS",
      message: expect.stringContaining("cannot log in"),
    });
    const found = agent.watch("web-late");
    const web = await agent.register({ name: "web-late" });
    bearer.replace(cluster.jwt(node.name));
    await web.synced();
    await answerWhere(found, ({ instances, stale }) => instances.length === 1 && !stale);
    expect(problems.map(({ code }) => code)).toContain("LOGIN_FAILED");
    await eventually(async () => (await agent.status()).ready);
  });

  test("deleted tokens are replaced", async () => {
    const node = newNode();
    const agent = await embedWithJwt(cluster, node, cluster.mount(cluster.jwt(node.name)).path);
    await agent.kv.put("locks/deleted", "1");
    const ids = [
      ...(await cluster.tokensOf(node.name, "login")),
      ...(await cluster.tokensOf(node.name, "Auto Config")),
    ];
    for (const id of ids) await cluster.server.http.delete(`/v1/acl/token/${id}`);
    await eventually(() => agent.kv.put("locks/deleted", "2"), { timeoutMs: 20_000 });
    await eventually(async () => (await cluster.tokensOf(node.name, "Auto Config")).length === 1, {
      timeoutMs: 60_000,
    });
    await eventually(async () => (await agent.status()).ready);
  });

  test("a restart needs no JWT, and neither does a new certificate; a key that was missed does", async () => {
    const own = await JwtCluster.start();
    const [node, dataDir] = [newNode(), tempDir()];
    const jwt = own.mount(own.jwt(node.name));
    const args = [...autoConfigFlags(own, jwt.path), "--data-dir", dataDir];
    const start = () => startTsagent({ ...node, join: [], args });
    const stop = async ({ process }) => {
      process.process.kill("SIGTERM");
      await process.exited;
    };
    const stored = () => readFileSync(join(dataDir, "tsagent", "auto-config.state"), "utf8");
    const first = await start();
    await isReady(first);
    expect((await first.http.request("GET", "/v1/agent/self")).status).toBe(403);
    await stop(first);

    jwt.replace(own.expiredJwt(node.name));
    const second = await start();
    await isReady(second);
    const before = stored();
    const ca = await own.server.http.get("/v1/connect/ca/configuration");
    const Config = { ...ca.Config, PrivateKeyType: "ec", PrivateKeyBits: 384 };
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-384" });
    const PrivateKey = privateKey.export({ type: "sec1", format: "pem" });
    await own.server.http.put("/v1/connect/ca/configuration", {
      Provider: "consul",
      Config: { ...Config, PrivateKey },
    });
    await second.process.waitForOutput("auto_config renewed the certificate");
    await eventually(() => stored() !== before);
    await second.http.put("/v1/kv/locks/renewed", "1", { token: own.rootToken });
    await stop(second);
    expect(await own.tokensOf(node.name, "Auto Config")).toHaveLength(1);

    const key = newKey();
    for (const step of [`-install=${key}`, `-use=${key}`, `-remove=${own.key}`])
      await eventually(async () => (await own.server.cli(["keyring", step])).code === 0);
    jwt.replace(own.jwt(node.name));
    await isReady(await start());
    await eventually(() => stored().includes(key) && !stored().includes(own.key));
  });

  test("a stored certificate that the servers refuse is replaced", async () => {
    const [node, dataDir] = [newNode(), tempDir()];
    const start = async (from: JwtCluster) => {
      const args = [...autoConfigFlags(from, from.mount(from.jwt(node.name)).path), "--data-dir", dataDir];
      const agent = await startTsagent({ ...node, join: [from.server.address], args });
      await isReady(agent);
      await agent.process.stop();
    };
    const old = await JwtCluster.start();
    await start(old);
    await old.server.kill();
    const rebuilt = await JwtCluster.start({ config: { encrypt: old.key } });
    await start(rebuilt);
    expect(await rebuilt.tokensOf(node.name, "Auto Config")).toHaveLength(1);
  });

  test("run lists its command, and hands it neither the JWT nor a token", async () => {
    const { ip, name } = newNode();
    const jwt = cluster.jwt(name);
    const hcl = `ca_file = "${cluster.authority.caFile}" auto_config { enabled = true }`;
    const flags = ["--node", name, "--bind", ip, "--client", ip, "--join", cluster.server.ip, "--hcl", hcl];
    const command = ["sh", "-c", "env; exec sleep 600"];
    const run = spawnCli(
      [
        "run",
        ...flags,
        ...loginFlags(cluster.mount(jwt).path),
        "--service",
        "web-run",
        "--log-level",
        "debug",
        "--",
        ...command,
      ],
      { env: { CONSUL_INTRO_TOKEN: jwt } },
    );
    await run.whileRunning(async () => (await cluster.server.passing("web-run")).includes(name));
    const ids = [
      ...(await cluster.tokensOf(name, "login")),
      ...(await cluster.tokensOf(name, "Auto Config")),
    ];
    const secrets = await Promise.all(ids.map((id) => cluster.secretOf(id)));
    run.process.kill("SIGTERM");
    await run.exited;
    expect(run.output).toContain("PATH=");
    for (const secret of [jwt, ...secrets]) expect(run.output).not.toContain(secret);
    expect(await cluster.tokensOf(name, "login")).toEqual([]);
  });
});

describe.concurrent("with a JWT that has expired, and no token from a login left", () => {
  const withOwnCertificate = () => {
    const { certFile, keyFile } = cluster.authority.issue("client.dc1.consul");
    const tls = { caFile: cluster.authority.caFile, certFile, keyFile };
    return { autoConfig: undefined, join: cluster.server.address, encrypt: cluster.key, tls };
  };

  test.each([
    { through: "gossip", options: withOwnCertificate, member: "failed" },
    { through: "auto_config's token", options: () => ({}), member: "alive" },
  ])("a service that fails is taken out through $through, and comes back", async ({ options, member }) => {
    const node = newNode();
    const jwt = cluster.mount(cluster.jwt(node.name));
    const agent = await embedWithJwt(cluster, node, jwt.path, options());
    const name = `web-${node.name}`;
    const isPassing = async () => (await cluster.server.passing(name)).length === 1;
    const web = await agent.register({ name, check: { ttl: "1h" } });
    await web.pass();
    await web.synced();
    jwt.replace(cluster.expiredJwt(node.name));
    for (const id of await cluster.tokensOf(node.name, "login"))
      await cluster.server.http.delete(`/v1/acl/token/${id}`);
    await agent.kv.get("locks/any").catch(() => {});
    await eventually(async () => expect((await agent.status()).reason).toMatch(/the JWT expired on/));
    expect(await agent.status()).toMatchObject({ membership: { phase: "member" } });

    await web.fail();
    await eventually(async () => !(await isPassing()), { timeoutMs: 60_000 });
    // A server does this by itself every 30 s, to a member that has failed.
    await cluster.server.http.request("PUT", `/v1/agent/join/${node.ip}`);
    await throughout(3_000, async () => (await cluster.server.memberStatus(node.name)) === member);
    expect(await isPassing()).toBe(false);

    await web.pass();
    jwt.replace(cluster.jwt(node.name));
    await eventually(isPassing);
    await eventually(async () => (await agent.status()).ready);
  });
});

describe("a restart with a refused login does not leave an earlier run's service passing", () => {
  // In a pool that other tests have left dead members in, a suspicion lasts several times as long.
  let cluster: JwtCluster;
  beforeEach(async () => {
    cluster = await JwtCluster.start();
  });
  const ownTls = () => {
    const { certFile, keyFile } = cluster.authority.issue("client.dc1.consul");
    return { caFile: cluster.authority.caFile, certFile, keyFile };
  };
  async function staysOutUntilLogin({ name }: Node, jwt) {
    const isPassing = async () => (await cluster.server.passing(`web-${name}`)).length === 1;
    await eventually(async () => (await cluster.server.checks(name)).serfHealth === "critical");
    await throughout(2_000, async () => !(await isPassing()));
    jwt.replace(cluster.jwt(name));
    await eventually(async () =>
      expect(await cluster.server.checks(name)).toEqual({
        serfHealth: "passing",
        [`service:web-${name}`]: "critical",
      }),
    );
  }

  test("of the process, while a node with no earlier run stays a member", async () => {
    const [node, fresh] = [newNode(), newNode()];
    const jwt = cluster.mount(cluster.jwt(node.name));
    const start = (who: Node, path: string) => {
      const { caFile: ca_file, certFile: cert_file, keyFile: key_file } = ownTls();
      const config = fileOf({ ca_file, cert_file, key_file, verify_outgoing: true, encrypt: cluster.key });
      const service = ["--service", `web-${who.name}`, "--ttl", "1h"];
      const args = ["--config-file", config, ...loginFlags(path), ...service];
      return startTsagent({ ...who, join: [cluster.server.address], args });
    };
    const first = await start(node, jwt.path);
    await eventually(() => first.http.put(`/v1/agent/check/pass/service:web-${node.name}`));
    await eventually(async () => (await cluster.server.passing(`web-${node.name}`)).length === 1);
    jwt.replace(cluster.expiredJwt(node.name));
    await first.process.kill();

    const agents = await Promise.all([
      start(node, jwt.path),
      start(fresh, cluster.mount(cluster.expiredJwt(fresh.name)).path),
    ]);

    for (const { process } of agents) await eventually(() => process.output.includes("the JWT expired"));
    await staysOutUntilLogin(node, jwt);
    expect(await cluster.server.memberStatus(fresh.name)).toBe("alive");
    expect(agents.map(({ process }) => process.output.includes("an earlier run may"))).toEqual([true, false]);
  });

  test("of the worker", async () => {
    const workers = collectWorkers();
    const node = newNode();
    const jwt = cluster.mount(cluster.jwt(node.name));
    const options = {
      autoConfig: undefined,
      join: cluster.server.address,
      encrypt: cluster.key,
      tls: ownTls(),
    };
    const agent = await embedWithJwt(cluster, node, jwt.path, options);
    const web = await agent.register({ name: `web-${node.name}`, check: { ttl: "1h" } });
    await web.pass();
    await web.synced();
    jwt.replace(cluster.expiredJwt(node.name));
    for (const id of await cluster.tokensOf(node.name, "login"))
      await cluster.server.http.delete(`/v1/acl/token/${id}`);
    await web.fail();
    const saysWhy = (why: RegExp) =>
      eventually(async () => expect((await agent.status()).membership.reason).toMatch(why));
    await saysWhy(/a service has failed/);

    await workers[0].terminate();

    await saysWhy(/an earlier run/);
    await staysOutUntilLogin(node, jwt);
  });
});

describe.concurrent("auto_config leaves few tokens behind", () => {
  /** Three addresses of one server stand in for three servers, which would all forward to the leader. */
  async function threeWaysTo({ server }: JwtCluster) {
    const others = [newIp(), newIp()];
    for (const host of others) await startTcpProxy({ host, port: 8300 }, { host: server.ip, port: 8300 });
    return [server.ip, ...others];
  }

  test.each([
    { servers: "sign nothing", connect: { enabled: false }, reason: /need connect.enabled/ },
    {
      servers: "are at their limit for signing",
      connect: { enabled: true, ca_config: { csr_max_per_second: 0.001 } },
      reason: /Rate limit reached/,
    },
  ])("when the servers $servers", async ({ connect, reason }) => {
    const own = await JwtCluster.start({ config: { connect } });
    const serverAddresses = await threeWaysTo(own);
    const start = (node: Node) =>
      embedWithJwt(own, node, "", {
        acl: {},
        autoConfig: { introToken: own.jwt(node.name), serverAddresses },
      });
    // This uses up the one certificate that a limit allows at once.
    await start(newNode()).then((first) =>
      eventually(async () => expect((await first.status()).reason ?? "").not.toMatch(/under way/)),
    );
    const node = newNode();
    const startedAt = performance.now();
    const agent = await start(node);
    await eventually(async () => expect((await agent.status()).reason).toMatch(reason));
    await throughout(4_000, async () => {
      const { length } = await own.tokensOf(node.name, "Auto Config");
      expect(length).toBeLessThanOrEqual(1 + (performance.now() - startedAt) / 5_000);
    });
  });

  test("when a server hangs up once during the TLS handshake", async () => {
    const { proxy, options } = await proxiedRpc();
    const own = await JwtCluster.start(options);
    const node = newNode();
    const { path } = own.mount(own.jwt(node.name));
    const agent = await startTsagent({ ...node, join: [], args: autoConfigFlags(own, path) });
    await isReady(agent);
    proxy.swallowing = true;
    proxy.dropConnections();
    // More than the byte that announces TLS.
    await eventually(() => proxy.swallowedBytes > 100);
    proxy.swallowing = false;
    proxy.dropConnections();
    await throughout(6_000, async () => (await own.tokensOf(node.name, "Auto Config")).length === 1);
    await isReady(agent);
  });
});

describe.concurrent("a login under auto_encrypt", () => {
  const start = (from: JwtCluster, ...args: string[]) => {
    const node = newNode();
    const flags = [...autoEncryptFlags(from), ...loginFlags(from.mount(from.jwt(node.name)).path)];
    return startTsagent({ ...node, join: [], args: [...flags, "--service", `web-${node.name}`, ...args] });
  };

  test("goes through the HTTPS API when the servers demand a certificate", async () => {
    const agent = await start(encrypting, "--login-address", encrypting.server.ip);
    await isReady(agent);
    expect(await encrypting.server.passing(`web-${agent.name}`)).toEqual([agent.name]);
    expect(agent.process.output).not.toMatch(/Permission denied|got no certificate/);
  });

  test("says that it needs that address", async () => {
    const { http } = await start(encrypting);
    await eventually(async () =>
      expect((await http.request("GET", "/v1/tsagent/ready")).text).toMatch(
        /cannot log in: .*set --login-address/,
      ),
    );
  });

  test("needs none if the servers do not", async () => {
    await isReady(
      await start(await JwtCluster.start({ config: { ...AUTO_ENCRYPT, verify_incoming_rpc: false } })),
    );
  });
});

describe.concurrent("doctor", () => {
  const CLEAN = { faults: [], warnings: [], skipped: [] };
  const doctor = ({ ip, name }: Node, ...args: string[]) =>
    runDoctor(["--node", name, "--bind", ip, ...args]);

  test("passes a whole run line, names each read that is missing, and logs out", async () => {
    const node = newNode();
    const { path } = cluster.mount(cluster.jwt(node.name));
    const line = [
      "--node",
      node.name,
      "--bind",
      node.ip,
      ...autoConfigFlags(cluster, path),
      ...loginFlags(path),
    ];
    const command = ["--", "./api", "--json"];
    const allowed = ["--service", "web:80", "--check-tcp", ":80", "--wait-for", "web-db"];
    for (const start of [[], ["/usr/local/bin/tsagent", "run"]])
      expect(await runDoctor([...start, ...line, ...allowed, ...command])).toEqual(CLEAN);

    const template = fileOf(
      `{% if kv["locks/a"] %}{{ kv["app/size"] }}{% endif %}{{ kv_prefix["flags/"] | size }}{{ services.web | size }}
       {% assign which = "x" %}{{ services[which] | size }}`,
      "api.liquid",
    );
    const reads = [
      "--wait-for",
      "db",
      "--watch",
      "cache",
      "--on-change",
      "true",
      "--template",
      `${template}:${template}.out`,
    ];
    const watches = ["--hcl", 'watches = [{ type = "key", key = "motd", args = ["true"] }]'];
    const { faults, warnings } = await runDoctor(["run", ...line, ...reads, ...watches, "./api", "--flag"]);
    expect(faults.map((fault) => /login: (.*) \{ policy = "read" \}$/.exec(fault)[1])).toEqual([
      'key "motd"',
      'service "db"',
      'service "cache"',
      'key "app/size"',
      'key_prefix "flags/"',
    ]);
    expect(warnings).toEqual(lines(/api.liquid:2 works out a name/));
    expect(await cluster.tokensOf(node.name, "login")).toEqual([]);
  });

  test.each([
    ["another node's JWT", () => cluster.jwt("another"), {}, /claim assertion -> give a fresh JWT/],
    ["an expired JWT", (name) => cluster.expiredJwt(name), {}, /the JWT expired on .* -> give a fresh JWT/],
    ["an empty file", () => "", {}, /intro_token_file: the file is empty -> give the path/],
    ["the wrong datacenter", (name) => cluster.jwt(name), { datacenter: "east" }, /another datacenter/],
    ["the wrong CA", (name) => cluster.jwt(name), { ca_file: new Authority().caFile }, /not signed by/],
  ])("finds %s for auto_config", async (_fault, jwtFor, changes, expected) => {
    const node = newNode();
    const { faults } = await doctor(
      node,
      ...autoConfigFlags(cluster, cluster.mount(jwtFor(node.name)).path, changes),
    );
    expect(faults).toEqual(lines(`^auto-config: .*${expected.source}`));
  });

  test.each([
    ["no address", {}, () => [], /set --login-address/],
    ["a closed port", {}, () => ["--login-address", newIp()], /ECONNREFUSED -> give the servers' HTTPS API/],
    ["the plain HTTP port", {}, (ip) => ["--login-address", `${ip}:8500`], /TLS handshake failed/],
    [
      "an unknown method",
      {},
      (ip) => ["--login-address", ip, "--login-method", "none"],
      /-> correct --login-method/,
    ],
    ["no binding", { role: "none" }, (ip) => ["--login-address", ip], /-> add a binding rule/],
    [
      "another issuer",
      { iss: "other" },
      (ip) => ["--login-address", ip],
      /-> give a fresh JWT with the issuer/,
    ],
  ])("finds %s for a login", async (_fault, claims, argsFor, expected) => {
    const node = newNode();
    const { path } = encrypting.mount(encrypting.jwt(node.name, claims));
    const flags = [...autoEncryptFlags(encrypting), ...loginFlags(path), ...argsFor(encrypting.server.ip)];
    expect((await doctor(node, ...flags)).faults).toEqual(lines(`^login: .*${expected.source}`));
  });
});
