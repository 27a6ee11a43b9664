// When the services of `tsagent run` are in the catalog.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { type Consul, eventually, newIp, startServer, tempDir, throughout } from "../support/index.js";
import { spawnRun } from "./run-command.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

/** Any socket on a service's port counts, whatever its address, so each test has a port of its own. */
let lastPort = 20_000 + (process.pid % 500) * 20;
const newPort = () => ++lastPort;

async function run(flags: string[]) {
  const agent = spawnRun(server.address, flags);
  const listed = async () => Object.keys((await server.node(agent.name))?.Services ?? {}).sort();
  await agent.process.whileRunning(async () => (await server.checks(agent.name)).serfHealth === "passing");
  return {
    ...agent,
    lists: (...services: string[]) => eventually(async () => expect(await listed()).toEqual(services)),
    keepsListing: (...services: string[]) =>
      throughout(700, async () => expect(await listed()).toEqual(services)),
  };
}

describe.concurrent("a service with a port and no check", () => {
  test.each(["listen", "bind"])(
    "is listed once the command does %s there, and not for another port",
    async (order) => {
      const port = newPort();
      const agent = await run(["--service", `late:${port}`, "--service", "portless"]);
      await agent.process.waitForOutput(`before listing this service: service=late port=${port}`);
      agent.order(`${order} ${newPort()} ${agent.ip}`);
      await agent.lists("portless");
      await agent.keepsListing("portless");
      agent.order(`${order} ${port} ${agent.ip}`);
      await agent.lists("late", "portless");
    },
  );

  test("is listed at once with --list-at-start", async () => {
    const agent = await run(["--service", `eager:${newPort()}`, "--list-at-start"]);
    await agent.lists("eager");
  });

  test("at an outside address is listed once the command listens where a mapping could lead", async () => {
    // A name that is not ours is never looked up or dialled.
    const agent = await run([
      "--hcl",
      `service { name = "mapped" address = "outside.invalid" port = ${newPort()} }`,
    ]);
    agent.order(`listen ${newPort()} 127.0.0.1`);
    await agent.process.waitForOutput("listening on");
    await agent.keepsListing();
    agent.order(`listen ${newPort()} ${agent.ip}`);
    await agent.lists("mapped");
  });

  test("also waits when a reload adds it, and the others stay", async () => {
    const [file, port] = [join(tempDir(), "services.json"), newPort()];
    writeFileSync(file, "{}");
    const agent = await run(["--config-file", file, "--service", "first"]);
    await agent.lists("first");
    const checked = { name: "checked", port, check: { ttl: "1h" } };
    writeFileSync(file, JSON.stringify({ services: [{ name: "added", port }, checked] }));
    await agent.http.put("/v1/agent/reload");
    await agent.lists("checked", "first");
    await agent.keepsListing("checked", "first");
    agent.order(`listen ${port} ${agent.ip}`);
    await agent.lists("added", "checked", "first");
  });
});

test.concurrent(
  "nothing stored or registered is listed before the command starts, or passes on old heartbeats",
  async () => {
    const flags = ["--data-dir", tempDir()];
    const first = await run(flags);
    await first.process.waitForOutput("the command is running");
    await first.http.put("/v1/agent/service/register", { Name: "stored", Check: { TTL: "1h" } });
    await first.http.put("/v1/agent/check/pass/service:stored");
    await first.lists("stored");
    first.order("exit 0");
    await first.process.exited;

    const next = await run([...flags, "--wait-for", "gate"]);
    await next.http.put("/v1/agent/service/register", { Name: "early" });
    await next.keepsListing();
    await server.http.put("/v1/catalog/register", {
      Node: "gate",
      Address: newIp(),
      Service: { Service: "gate" },
    });
    await next.lists("early", "stored");
    expect(await server.checks(next.name)).toMatchObject({ "service:stored": "critical" });
  },
);

describe.concurrent("the stop signals of other images", () => {
  test.each(["SIGQUIT", "SIGWINCH", "SIGUSR1"] as const)(
    "%s is held until every service has drained",
    async (signal) => {
      const agent = await run(["--service", "held", "--drain", "1h"]);
      await agent.process.waitForOutput("started\n");
      await agent.http.put("/v1/agent/service/register", { Name: "own" });
      await agent.lists("held", "own");
      agent.process.signal(signal);
      await agent.lists();
      await agent.keepsListing();
      expect(agent.process.stdout).toBe("started\n");
      agent.order("exit 4");
      expect((await agent.process.exited).code).toBe(4);
    },
  );

  test("a command that outlives one is listed again with its heartbeats, unless it has closed its port", async () => {
    const port = newPort();
    const agent = await run([
      "--service",
      `java:${port}`,
      "--ttl",
      "1h",
      "--drain",
      "50ms",
      "--stop-timeout",
      "2s",
    ]);
    agent.order(`listen ${port} ${agent.ip}`);
    await agent.process.waitForOutput("listening on");
    await agent.http.put("/v1/agent/check/pass/service:java");
    await agent.lists("java");

    agent.process.signal("SIGQUIT");
    await agent.process.waitForOutput("got SIGQUIT");
    await agent.process.waitForOutput("has outlived the signal");
    await eventually(async () => expect(await server.passing("java")).toEqual([agent.name]));

    agent.process.signal("SIGUSR1");
    await agent.process.waitForOutput("got SIGUSR1");
    agent.order("close");
    await agent.process.waitForOutput(/(has outlived the signal.*){2}/s);
    await agent.keepsListing();
    agent.order("exit 0");
    expect((await agent.process.exited).code).toBe(0);
  });
});
