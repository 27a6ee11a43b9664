import { constants, existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { isRunning, serve } from "../checks/targets.js";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import {
  type Consul,
  eventually,
  newIp,
  spawnProcess,
  startServer,
  tempDir,
  throughout,
} from "../support/index.js";
import { runArguments, spawnRun } from "./run-command.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

const run = (flags: string[], command?: string[]) => spawnRun(server.address, flags, command);
const listed = async (node: string) => Object.keys((await server.node(node))?.Services ?? {}).sort();
const isPassing = async (service: string) => (await server.passing(service)).length > 0;
const hasLeft = (node: string) =>
  eventually(async () => (await server.memberStatus(node)) === "left" && (await server.node(node)) === null);

/** Runs the fixture as a service, and waits until both are up. */
async function runService(service: string, flags: string[] = []) {
  const agent = run(["--service", service, ...flags]);
  await agent.process.waitForOutput("started\n");
  await agent.process.whileRunning(async () => (await listed(agent.name)).includes(service));
  return agent;
}

function setInstance(service: string, id: string, Status: string, Output = "") {
  const Service = { ID: id, Service: service, Port: 5432, Tags: ["$(touch spliced)", "'; `x`"] };
  const Check = { CheckID: id, Name: id, ServiceID: id, Status, Output };
  return server.http.put("/v1/catalog/register", {
    Node: `${service}-host`,
    Address: "10.0.0.1",
    Service,
    Check,
  });
}

describe.concurrent("the command's life", () => {
  test.each([
    ["exit 0", 0],
    ["exit 7", 7],
    ["kill SIGKILL", 137],
  ])("after %j the service is out of the catalog, and the status is %i", async (order, status) => {
    const agent = await runService(`ends-${status}`, ["--drain", "1h"]);
    await eventually(() => isPassing(`ends-${status}`));
    agent.order(order);
    expect(await agent.process.exited).toMatchObject({
      code: status,
      stdout: "started\n",
      stderr: expect.stringContaining("the command has ended"),
    });
    await hasLeft(agent.name);
  });

  test("its arguments and streams are its own: the same pipes, still blocking once we have used sockets", async () => {
    const script =
      'read -r line; printf "%s|" "$line" "$@"; grep -h flags /proc/$$/fdinfo/[012]; echo own >&2';
    const { args, name } = runArguments(
      server.address,
      [],
      ["sh", "-c", script, "sh", "--join", "-x", "a b", "$HOME"],
    );
    const agent = spawnProcess(process.execPath, [TSAGENT_BIN, ...args]);
    await eventually(async () => (await server.checks(name)).serfHealth === "passing");
    agent.process.stdin.write("typed\n");
    const { code, stdout, stderr } = await agent.exited;
    expect(stdout).toMatch(/^typed\|--join\|-x\|a b\|\$HOME\|flags/);
    const nonBlocking = [...stdout.matchAll(/flags:\s+(\d+)/g)].map(
      ([, octal]) => parseInt(octal, 8) & constants.O_NONBLOCK,
    );
    expect([code, nonBlocking, stderr]).toEqual([0, [0, 0, 0], expect.stringContaining("own\n")]);
  });

  test.each([
    ["no-such-program", 127, "executable file not found"],
    ["/etc/passwd", 126, "permission denied"],
  ])("%s cannot start, and is never listed", async (program, code, reason) => {
    const agent = run(["--service", `unstarted-${code}`], [program]);
    expect(await agent.process.exited).toMatchObject({ code, stderr: expect.stringContaining(reason) });
    expect(await listed(agent.name)).toEqual([]);
  });

  test("it starts while Consul is down, and is listed when Consul comes", async () => {
    const ip = newIp();
    const agent = spawnRun(ip, ["--service", "early", "--retry-interval", "500ms"]);
    await agent.process.waitForOutput("started\n");
    const late = await startServer({ ip });
    await eventually(async () => expect(await late.passing("early")).toEqual([agent.name]));
  });

  test("when --retry-max gives up, it is stopped and the status is 1", async () => {
    const { code, stderr } = await spawnRun(newIp(), ["--retry-max", "1"], ["sleep", "60"]).process.exited;
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^tsagent: .*join/m)]);
  });
});

describe.concurrent("checks", () => {
  test("--ttl and --check-cmd must both pass", async () => {
    const flag = join(tempDir(), "ready");
    const agent = await runService("both", [
      "--ttl",
      "1m",
      "--check-cmd",
      `test -e ${flag} || exit 2`,
      "--check-interval",
      "1s",
    ]);
    await agent.http.put("/v1/agent/check/pass/service:both");
    await eventually(async () =>
      expect(await server.checks(agent.name)).toMatchObject({
        "service:both": "passing",
        "service:both:script": "critical",
      }),
    );
    expect(await isPassing("both")).toBe(false);
    writeFileSync(flag, "");
    await eventually(() => isPassing("both"));
    await agent.http.put("/v1/agent/check/fail/service:both");
    await eventually(async () => !(await isPassing("both")));
  });

  test("the heartbeats of an earlier command do not vouch for the next", async () => {
    const flags = ["--ttl", "1h", "--data-dir", tempDir()];
    const first = await runService("restarted", flags);
    await first.http.put("/v1/agent/check/pass/service:restarted");
    first.order("exit 1");
    await first.process.exited;

    const next = await runService("restarted", flags);
    expect(await server.checks(next.name)).toMatchObject({ "service:restarted": "critical" });
  });

  test("a check that starts passing and has failed is still critical for the next command", async () => {
    const config = join(tempDir(), "hopeful.json");
    writeFileSync(
      config,
      JSON.stringify({ service: { name: "hopeful", check: { ttl: "1h", status: "passing" } } }),
    );
    const flags = ["--config-file", config, "--data-dir", tempDir()];
    const first = await runService("beside-hopeful", flags);
    await first.http.put("/v1/agent/check/fail/service:hopeful");
    first.order("exit 1");
    await first.process.exited;

    const next = await runService("beside-hopeful", flags);
    expect((await next.http.get("/v1/agent/checks"))["service:hopeful"].Status).toBe("critical");
  });

  test("--check-http and --check-tcp follow their target", async () => {
    let status = 200;
    const target = createServer((_request, response) => response.writeHead(status).end());
    const address = await serve(target);
    const agent = await runService("probed", [
      "--check-http",
      `http://${address}/`,
      "--check-tcp",
      address,
      "--check-interval",
      "1s",
    ]);
    const reach = (http: string, tcp: string) =>
      eventually(async () =>
        expect(await server.checks(agent.name)).toMatchObject({
          "service:probed:http": http,
          "service:probed:tcp": tcp,
        }),
      );
    await reach("passing", "passing");
    status = 500;
    await reach("critical", "passing");
    target.close();
    await reach("critical", "critical");
  });

  test("--check-cmd lets in no script from a config file", async () => {
    const hcl = 'check { name = "other" args = ["true"] interval = "1s" }';
    const exit = await run(["--service", "scripted", "--check-cmd", "true", "--hcl", hcl]).process.exited;
    expect(exit).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("Scripts are disabled"),
    });
  });
});

describe.concurrent("signals", () => {
  test("SIGTERM takes every service out, and the command hears nothing during the drain", async () => {
    const agent = await runService("drained", ["--drain", "1h"]);
    await agent.http.put("/v1/agent/service/register", { Name: "self-registered" });
    await eventually(async () => (await listed(agent.name)).length === 2);
    agent.process.signal("SIGTERM");
    await eventually(async () => (await listed(agent.name)).length === 0);
    agent.process.signal("SIGTERM");
    await throughout(1_000, () => expect(agent.process.stdout).toBe("started\n"));
    agent.order("exit 0");
    expect((await agent.process.exited).code).toBe(0);
  });

  test.each(["SIGTERM", "SIGINT", "agent/leave"])(
    "after %s and the drain, it is signalled and still has its agent",
    async (cause) => {
      const service = `stopped-${cause.slice(-3)}`;
      const agent = await runService(service, ["--drain", "100ms", "--stop-timeout", "1h"]);
      if (cause === "agent/leave") await agent.http.put("/v1/agent/leave");
      else agent.process.signal(cause);
      await agent.process.waitForOutput(cause === "SIGINT" ? "got SIGINT" : "got SIGTERM");

      expect(await server.memberStatus(agent.name)).toBe("alive");
      await eventually(async () => expect(await agent.http.get(`/v1/health/service/${service}`)).toEqual([]));
      agent.order("exit 3");
      expect((await agent.process.exited).code).toBe(3);
      await hasLeft(agent.name);
    },
  );

  test("a command that will not stop is killed with its children", async () => {
    const agent = await runService("stubborn", ["--drain", "0s", "--stop-timeout", "200ms"]);
    agent.order("spawn");
    await agent.process.waitForOutput("spawned");
    const { code, stdout, stderr } = await agent.process.stop();
    expect([code, stderr]).toEqual([137, expect.stringContaining("did not stop in time")]);
    await eventually(() => !isRunning(Number(/spawned (\d+)/.exec(stdout)![1])));
    await hasLeft(agent.name);
  });

  test("other signals are passed on, and change nothing", async () => {
    const agent = await runService("signalled", ["--drain", "1h", "--drain-signal", "quit"]);
    for (const signal of ["SIGHUP", "SIGUSR1", "SIGUSR2"] as const) {
      agent.process.signal(signal);
      await agent.process.waitForOutput(`got ${signal}`);
    }
    await agent.http.put("/v1/agent/reload");
    await throughout(500, async () => expect(await listed(agent.name)).toEqual(["signalled"]));
    expect(agent.process.stderr).not.toContain("Debugger");
  });
});

describe.concurrent("other services", () => {
  test("--wait-for holds the command and its listing until all are healthy, and --on-change runs first", async () => {
    const seen = join(tempDir(), "seen");
    await setInstance("queue", "queue-1", "passing");
    await setInstance("db", "db-1", "critical");
    const agent = run(
      [
        "--service",
        "waiting",
        "--hcl",
        'service { name = "filed" }',
        "--wait-for",
        "db",
        "--wait-for",
        "queue",
        "--watch",
        "db",
        "--on-change",
        `sleep 0.2; cat > ${seen}`,
      ],
      ["sh", "-c", `cat ${seen}; read -r _`],
    );
    await eventually(async () => (await server.checks(agent.name)).serfHealth === "passing");
    await throughout(1_000, async () =>
      expect([agent.process.stdout, await listed(agent.name)]).toEqual(["", []]),
    );

    await setInstance("db", "db-1", "passing");
    await agent.process.waitForOutput('"db-1"');
    await eventually(async () => expect(await listed(agent.name)).toEqual(["filed", "waiting"]));
  });

  test("the wait ends with --wait-timeout, or with a signal", async () => {
    const [timed, signalled] = [
      run(["--wait-for", "absent", "--wait-timeout", "300ms"]),
      run(["--wait-for", "absent"]),
    ];
    expect(await timed.process.exited).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("no healthy instance of absent after 300ms"),
    });
    await signalled.process.waitForOutput("holding the command");
    expect(await signalled.process.stop()).toMatchObject({ code: 143, stdout: "" });
  });

  test("SIGQUIT, which some images stop on, also ends the wait", async () => {
    const agent = run(["--wait-for", "absent", "--wait-timeout", "20s"]);
    await agent.process.waitForOutput("holding the command");
    agent.process.signal("SIGQUIT");
    expect(await agent.process.exited).toMatchObject({ code: 131, stdout: "" });
  });

  test("--on-change gets the healthy instances on stdin, only when they change, and can signal the command", async () => {
    const folder = tempDir();
    const handler = `cd ${folder}; cat >> "$TSAGENT_CHANGED_SERVICE"; [ -z "$TSAGENT_COMMAND_PID" ] || kill -HUP "$TSAGENT_COMMAND_PID"`;
    const runs = () =>
      readFileSync(join(folder, "cache"), "utf8")
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line));
    const reach = (...sets: string[][]) =>
      eventually(() =>
        expect(runs().map((instances) => instances.map(({ Service }) => Service.ID))).toEqual(sets),
      );
    const agent = run(
      ["--watch", "cache", "--on-change", handler],
      ["sh", "-c", 'trap "echo reloaded" HUP; while read -r _ || [ -e /proc/$PPID ]; do :; done'],
    );
    await reach([]);
    await setInstance("cache", "a", "passing");
    await reach([], ["a"]);
    await setInstance("cache", "a", "passing", "only the output");
    await setInstance("cache", "b", "critical");
    await throughout(500, () => runs().length === 2);
    await setInstance("cache", "b", "passing");
    await reach([], ["a"], ["a", "b"]);
    expect(runs().at(-1)).toMatchObject(await server.http.get("/v1/health/service/cache?passing"));
    await setInstance("cache", "a", "warning");
    await reach([], ["a"], ["a", "b"], ["b"]);

    await agent.process.waitForOutput("reloaded");
    expect(existsSync(join(folder, "spliced"))).toBe(false);
  });
});
