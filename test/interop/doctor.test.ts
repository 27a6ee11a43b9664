import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { Authority } from "../rpc/tls/authority.js";
import {
  type Consul,
  defer,
  eventually,
  newIp,
  proxiedRpc,
  runCli,
  startGoClient,
  startServer,
  startTsagent,
  startUdpProxy,
  tempDir,
} from "../support/index.js";
import { lines, runDoctor } from "./doctor-report.js";
import { documentedRules, fileOf, newKey, newNode, SecuredCluster } from "./secured-cluster.js";

let server: Consul;
let cluster: SecuredCluster;
beforeAll(async () => {
  [server, cluster] = await Promise.all([startServer(), SecuredCluster.start()]);
});

const doctor = (...args: string[]) => runDoctor(["--node", "patient", "--bind", newIp(), ...args]);
const CLEAN = { faults: [], warnings: [], skipped: [] };

test("a healthy pool passes every check, and neither it nor the catalog notices", async () => {
  const traces = async () => {
    const { Stats } = await server.http.get("/v1/agent/self");
    return [
      await server.http.get("/v1/agent/members"),
      Stats.serf_lan.member_time,
      Stats.serf_lan.query_time,
      await server.node("patient"),
    ];
  };
  const [before, logged] = [await traces(), server.log.length];
  const dataDir = tempDir();
  expect(await doctor(server.address, "--service", "web:80", "--data-dir", dataDir)).toEqual(CLEAN);
  expect(await traces()).toEqual(before);
  expect(server.log.slice(logged)).not.toMatch(/patient|\[(WARN|ERROR)\].*(memberlist|serf|rpc|yamux)/);
  expect(readdirSync(dataDir)).toEqual([]);
});

describe.concurrent("doctor, on gossip and RPC", () => {
  test("finds a closed port, and prints the fix under it", async () => {
    const { code, stdout } = await runCli(["doctor", newIp(), "--bind", newIp()]);
    expect(stdout).toMatch(
      /^FAULT +tcp +cannot connect to .*: connection refused\n +fix: check that an agent runs there/m,
    );
    expect([code, stdout.split("\n").at(-2)]).toEqual([1, "1 fault, 0 warnings"]);
  });

  test("only warns of a dead address beside a live one", async () => {
    expect(await doctor(newIp(), server.address)).toEqual({ ...CLEAN, warnings: lines(/^tcp: .*refused/) });
  });

  test("finds the RPC port given for gossip", async () => {
    expect((await doctor(`${server.ip}:8300`)).faults).toEqual(lines(/^tcp: .*its gossip port \(8301\)/));
  });

  test("tells a missing, a wrong and a needless key apart", async () => {
    const secured = cluster.server.address;
    expect((await doctor(secured)).faults).toEqual(lines(/^key: .*we have no key -> give the pool's key/));
    expect((await doctor(secured, "--encrypt", newKey())).faults).toEqual(
      lines(/^key: .*key that we do not have/),
    );
    expect((await doctor(server.address, "--encrypt", newKey())).faults).toEqual(
      lines(/^key: .*-> remove our key/),
    );
  });

  test("finds the wrong datacenter", async () => {
    const { faults } = await doctor(server.address, "--datacenter", "east");
    expect(faults).toEqual(lines(/^datacenter: .*we are in "east" -> pass --datacenter dc1/));
  });

  test("finds a pool with no server", async () => {
    const client = await startGoClient();
    expect((await doctor(client.address)).faults).toEqual(lines(/^datacenter: .*no server/));
  });

  test("finds a name, or a node ID, that another member holds", async () => {
    const held = `is held by a living member at ${server.address}`;
    expect((await doctor(server.address, "--node", server.name.toUpperCase())).faults).toEqual(lines(held));
    expect((await doctor(server.address, "--node", server.name)).faults).toEqual(lines(held));
    const { id } = (await server.member(server.name)).Tags;
    expect((await doctor(server.address, "--node-id", id)).faults).toEqual(lines(/^name: .*has our node ID/));
  });

  test("works beside the running agent, and only warns of its name once it has crashed", async () => {
    const own = await startServer();
    const agent = await startTsagent({ join: [own.address] });
    await eventually(() => agent.http.get("/v1/tsagent/ready"));
    expect(await doctor(own.address, "--node", agent.name, "--bind", agent.ip)).toEqual(CLEAN);
    await agent.process.kill();
    expect(await doctor(own.address, "--node", agent.name)).toEqual({
      ...CLEAN,
      warnings: lines(`^name: .* at ${agent.address}`),
    });
  });

  test("finds a gossip port that is taken, and still examines the rest", async () => {
    const ip = newIp();
    const stranger = createServer((socket) => socket.destroy()).listen(8301, ip);
    defer(() => stranger.close());
    await once(stranger, "listening");
    const { faults, skipped } = await doctor(server.address, "--bind", ip);
    expect(faults).toEqual(lines(/^port: gossip port 8301 is in use/));
    expect(skipped).toEqual(["udp-in", "udp-out", "advertise"]);
  });

  test("finds an advertised address that leads nowhere, and one that is mapped for UDP alone", async () => {
    const [ip, mapped] = [newIp(), newIp()];
    const examine = () => doctor(server.address, "--bind", ip, "--advertise", `${mapped}:18301`);
    expect((await examine()).faults).toEqual(lines(`^advertise: .*cannot reach us at ${mapped}:18301`));
    await startUdpProxy({ host: mapped, port: 18301 }, { host: ip, port: 8301 });
    expect(await examine()).toEqual({ ...CLEAN, warnings: lines(/^advertise: .*-> map TCP as well/) });
  });

  test("finds an RPC port that swallows bytes", async () => {
    const { proxy, options } = await proxiedRpc();
    const deaf = await startServer({ ...options, ready: false });
    proxy.swallowing = true;
    expect((await doctor(deaf.address)).faults).toEqual(
      lines(`^rpc: .*no answer.* -> allow TCP .* ${deaf.ip}:8300`),
    );
  });

  test("finds servers without a leader", async () => {
    const waiting = await startServer({ config: { bootstrap_expect: 3 }, ready: false });
    expect((await doctor(waiting.address)).faults).toEqual(lines(/^leader: the servers have no leader/));
  });
});

describe.concurrent("doctor, on certificates and tokens", () => {
  function secured(changes: object, ...args: string[]) {
    const base = {
      ...cluster.clientConfig(),
      acl: { enabled: true, tokens: { default: cluster.rootToken } },
    };
    return doctor(
      cluster.server.address,
      "--config-file",
      fileOf(base),
      "--config-file",
      fileOf(changes),
      ...args,
    );
  }
  const NO_PAIR = { cert_file: "", key_file: "" };

  test("passes the documented policies, with auto_encrypt and a keyring from Consul's data directory", async () => {
    const { name } = newNode();
    const [agent, service] = await Promise.all(
      ["agent", "service"].map((policy) => cluster.token(...documentedRules(policy, name, "web"))),
    );
    const dataDir = tempDir();
    mkdirSync(join(dataDir, "serf"));
    writeFileSync(join(dataDir, "serf", "local.keyring"), JSON.stringify([newKey(), cluster.key]));
    const acl = { tokens: { agent, config_file_service_registration: service } };
    const config = { ...NO_PAIR, auto_encrypt: { tls: true }, acl, encrypt: "", data_dir: dataDir };
    expect(await secured(config, "--node", name, "--service", "web")).toEqual(CLEAN);
  });

  test.each([
    ["no TLS", () => ({ ...NO_PAIR, ca_file: "", verify_server_hostname: false }), [/^tls: .*requires TLS/]],
    [
      "the wrong CA",
      () => ({ ca_file: new Authority().caFile }),
      [/^tls: .*not signed by the configured CA/],
    ],
    ["the wrong domain", () => ({ domain: "example" }), [/^tls: .*not server.dc1.example/]],
    ["no certificate", () => NO_PAIR, [/^tls: .*requires a client certificate/]],
    ["a missing file", () => ({ key_file: "/nowhere.pem" }), [/^certificates: cannot read key_file/]],
    [
      "an expired certificate",
      () => cluster.clientConfig(cluster.authority.issue("client.dc1.consul", { days: [-2, -1] })),
      [/^certificates: our certificate expired on/, /^tls: .*refused our certificate/],
    ],
    [
      "an unknown token",
      () => ({ acl_token: randomUUID() }),
      [/^tokens: the servers do not know the default token/],
    ],
  ])("finds %s", async (_fault, changes, expected) => {
    expect((await secured(changes())).faults).toEqual(lines(...expected));
  });

  test("warns of a certificate near its end, unverified names and an unguarded API", async () => {
    const ageing = cluster.clientConfig(cluster.authority.issue("client.dc1.consul", { days: [-30, 1] }));
    const changes = {
      ...ageing,
      verify_server_hostname: false,
      verify_outgoing: true,
      acl: { enabled: false },
    };
    const warnings = lines(
      /^certificates: .*expires soon/,
      /^tls: .*set verify_server_hostname/,
      /^tokens: .*set acl.enabled/,
    );
    expect(await secured(changes)).toEqual({ ...CLEAN, warnings });
  });

  test("prints each missing rule, and those rules are the cure", async () => {
    const examine = async (...rules: string[]) => {
      const token = await cluster.token('key "unrelated" { policy = "read" }', ...rules);
      const { faults, warnings } = await secured({ acl_agent_token: token, service: { name: "web", token } });
      return [...faults, ...warnings].map((line) => line.split(/-> add to a policy of .*?: /)[1]);
    };
    const missing = await examine();
    expect(missing).toEqual([
      'node "patient" { policy = "write" }',
      'service "web" { policy = "write" }',
      'service "web" { policy = "read" }',
    ]);
    expect(await examine(...missing)).toEqual([]);
  });

  test("prints the rule that auto_encrypt needs", async () => {
    const { faults } = await secured({
      ...NO_PAIR,
      auto_encrypt: { tls: true },
      acl_agent_token: await cluster.token('node "patient" { policy = "read" }'),
    });
    expect(faults).toEqual(lines(/^tokens: auto_encrypt .*node "patient" \{ policy = "write" \}$/));
  });
});
