import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { fileOf, folderOf } from "../config/samples.js";
import { Authority } from "../rpc/tls/authority.js";
import {
  Api,
  type Consul,
  defer,
  eventually,
  nameAt,
  newIp,
  runCli,
  spawnCli,
  spawnTsagent,
  startServer,
  startTsagent,
  tempDir,
} from "../support/index.js";
import { catalogShows, hasLeft, stopsCleanly } from "../support/scenario.js";

let server: Consul;
beforeAll(async () => {
  server = await startServer();
});

/** `tsagent agent` on an address of its own, as a start script for Consul would run it. */
async function startAsConsul(args: string[]) {
  const ip = newIp();
  const name = nameAt("agent", ip);
  const process = spawnCli([
    "agent",
    "-node",
    name,
    `-bind=${ip}`,
    "-client",
    ip,
    "-retry-join",
    server.address,
    ...args,
  ]);
  await process.waitForOutput("agent running");
  const services = async () => Object.keys((await server.node(name)).Services).sort();
  return { ip, name, process, services, http: new Api(`http://${ip}:8500`) };
}

describe.concurrent("join", () => {
  test("serves from flags, variables and a file; members, status and leave work on it", async () => {
    const agent = await startTsagent({
      join: [server.address],
      args: [
        "--service",
        "flagged:8080",
        "--ttl",
        "1h",
        "--config-file",
        fileOf("a.json", { service: { name: "filed" } }),
      ],
      env: { TSAGENT_NODE_META: "rack:4,row:b", TSAGENT_LOG_JSON: "true" },
    });
    await catalogShows(server, agent, "flagged", "critical");
    await agent.http.put("/v1/agent/check/pass/service:flagged");
    await catalogShows(server, agent, "flagged", "passing");
    await eventually(async () => expect(await server.passing("filed")).toEqual([agent.name]));
    expect((await server.node(agent.name)).Node.Meta).toMatchObject({ rack: "4", row: "b" });

    const env = { CONSUL_HTTP_ADDR: `${agent.ip}:8500` };
    const { stdout: members } = await runCli(["members"], { env });
    expect(members).toMatch(
      new RegExp(`^${server.name} +${server.address} +alive +server +consul [\\d.]+ +dc1$`, "m"),
    );
    expect(members).toMatch(new RegExp(`^${agent.name} +${agent.address} +alive +client +tsagent `, "m"));
    await eventually(async () => {
      const stdout = expect.stringMatching(/^Ready +yes$[^]*^service:flagged +passing +synced$/m);
      expect(await runCli(["status"], { env })).toMatchObject({ code: 0, stdout });
    });

    expect(await runCli(["leave"], { env })).toMatchObject({ code: 0, stdout: "Graceful leave complete\n" });
    const { code, stdout } = await agent.process.exited;
    expect(code).toBe(0);
    expect(
      stdout
        .trimEnd()
        .split("\n")
        .map((line) => JSON.parse(line)["@message"]),
    ).toContain("agent running");
    await hasLeft(server, agent.name);
    expect(await runCli(["status"], { env })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("nothing is there"),
    });
  });

  test("B3: any number of signals gives one complete leave", async () => {
    const agent = await startTsagent({ join: [server.address], args: ["--service", "signalled"] });
    await eventually(async () => expect(await server.passing("signalled")).toEqual([agent.name]));
    let sent = 0;
    const timer = setInterval(() => agent.process.signal(sent++ % 2 ? "SIGINT" : "SIGTERM"), 1);
    const exit = await agent.process.exited.finally(() => clearInterval(timer));
    expect(exit).toMatchObject({ code: 0, signal: null });
    expect(exit.stdout.match(/ stopping: /g)).toHaveLength(1);
    await hasLeft(server, agent.name);
  });

  test("B2: a signal during start-up ends in exit 0, with nothing left behind", async () => {
    // The notice about this key is logged before any socket is bound.
    const agent = spawnTsagent({
      join: [server.address],
      args: ["--service", "brief", "--hcl", "ui = true"],
    });
    await new Promise((resolve) => agent.process.process.stdout.once("data", resolve));
    await stopsCleanly(agent.process);
    await eventually(async () => {
      expect(["none", "left"]).toContain(await server.memberStatus(agent.name));
      expect(await server.node(agent.name)).toBeNull();
    });
  });

  test("status says why an agent is not ready, and --retry-max ends it with that reason", async () => {
    const nobody = newIp();
    const waiting = await startTsagent({ join: [nobody] });
    await eventually(async () => {
      const stdout = expect.stringMatching(new RegExp(`^Ready +no: .*${nobody}`, "m"));
      expect(await runCli(["status", "-http-addr", waiting.http.url])).toMatchObject({ code: 2, stdout });
    });
    await stopsCleanly(waiting.process, "SIGINT");
    const limited = spawnTsagent({ join: [nobody], args: ["--retry-max", "2", "--retry-interval", "100ms"] });
    expect(await limited.process.exited).toMatchObject({ code: 1, stderr: expect.stringContaining(nobody) });
  });

  test("an HTTP port that is taken is named, and nothing is left in the catalog", async () => {
    const ip = newIp();
    const holder = createServer();
    await new Promise((resolve) => holder.listen(8500, ip, resolve));
    defer(() => holder.close());
    const agent = spawnTsagent({ join: [server.address], ip, args: ["--service", "unborn"] });
    expect(await agent.process.exited).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/8500.*--http-port/),
    });
    await eventually(async () => expect(await server.node(agent.name)).toBeNull());
  });
});

describe.concurrent("agent", () => {
  test("G1: a reload applies a good configuration whole, and none of a bad one", async () => {
    const folder = folderOf({ "a.hcl": 'service { name = "old" } service { name = "kept" } ui = true' });
    const pidFile = join(tempDir(), "pid");
    const agent = await startAsConsul(["-config-dir", folder, "-data-dir", tempDir(), "-pid-file", pidFile]);
    const write = (name, text) => writeFileSync(join(folder, name), text);
    await eventually(async () => expect(await agent.services()).toEqual(["kept", "old"]));
    expect(agent.process.output.match(/ignoring settings.*keys=ui/g)).toHaveLength(1);
    expect(readFileSync(pidFile, "utf8")).toBe(String(agent.process.pid));

    write(
      "a.hcl",
      'service { name = "new" } service { name = "kept" } node_meta { a = "b" } log_level = "debug"',
    );
    write("b.json", '{"service": {"name": "x"}\n "check": {}}');
    agent.process.signal("SIGHUP");
    await agent.process.waitForOutput(/reload failed.*b\.json:1:26: a comma is missing/);
    write("b.json", '{"check": {"name": "x", "ttl": "1s", "service_id": "absent"}}');
    expect(await agent.http.request("PUT", "/v1/agent/reload")).toMatchObject({
      status: 500,
      text: expect.stringContaining("absent"),
    });
    expect(Object.keys(await agent.http.get("/v1/agent/services")).sort()).toEqual(["kept", "old"]);

    write("b.json", '{"domain": "other"}');
    agent.process.signal("SIGHUP");
    await eventually(async () => {
      expect(await agent.services()).toEqual(["kept", "new"]);
      expect((await server.node(agent.name)).Node.Meta.a).toBe("b");
    });
    await agent.process.waitForOutput("need a restart: settings=domain");
    agent.process.signal("SIGUSR1");
    await agent.process.waitForOutput("counters");
    await stopsCleanly(agent.process);
    expect(existsSync(pidFile)).toBe(false);
  });

  test("auto_reload_config notices a new file, and leave_on_terminate = false does not leave", async () => {
    const folder = folderOf({ "a.hcl": "auto_reload_config = true leave_on_terminate = false" });
    const agent = await startAsConsul(["-config-dir", folder]);
    writeFileSync(join(folder, "b.hcl"), 'service { name = "noticed" }');
    await eventually(async () => expect(await agent.services()).toEqual(["noticed"]));
    expect((await agent.process.stop()).code).toBe(1);
    expect(["alive", "failed"]).toContain(await server.memberStatus(agent.name));
    expect(await agent.services()).toEqual(["noticed"]);
  });

  test("the commands reach it through a Unix socket, and over HTTPS with a client certificate", async () => {
    const [authority, socket] = [new Authority(), join(tempDir(), "api.sock")];
    const [own, client] = [authority.issue("agent.example"), authority.issue("client")];
    const config = fileOf("tls.json", {
      addresses: { http: `unix://${socket}` },
      unix_sockets: { mode: "0660", group: String(process.getgid()) },
      ports: { https: 8501 },
      tls: {
        https: {
          ca_file: authority.caFile,
          cert_file: own.certFile,
          key_file: own.keyFile,
          verify_incoming: true,
        },
      },
    });
    const agent = await startAsConsul(["-config-file", config]);
    const listed = { code: 0, stdout: expect.stringContaining(agent.name) };
    expect(statSync(socket).mode & 0o777).toBe(0o660);
    expect(await runCli(["members"], { env: { CONSUL_HTTP_ADDR: `unix://${socket}` } })).toMatchObject(
      listed,
    );

    const env = {
      CONSUL_HTTP_ADDR: `${agent.ip}:8501`,
      CONSUL_HTTP_SSL: "true",
      CONSUL_TLS_SERVER_NAME: "agent.example",
    };
    const trust = ["--ca-file", authority.caFile];
    const present = ["--client-cert", client.certFile, "--client-key", client.keyFile];
    const [both, ...partial] = await Promise.all(
      [[...trust, ...present], trust, present].map((flags) => runCli(["members", ...flags], { env })),
    );
    expect(both).toMatchObject(listed);
    for (const exit of partial)
      expect(exit).toMatchObject({ code: 1, stderr: expect.stringContaining("certificate") });
  });
});
