import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { Api, eventually, newIp, runCli, spawnCli, startServer, tempDir } from "../support/index.js";
import { hasLeft, stopsCleanly } from "../support/scenario.js";

const example = readFileSync(new URL("../../examples/containerpilot.json5", import.meta.url), "utf8");
const [job] = runInNewContext(`(${example})`).jobs;

// ContainerPilot itself is not run: these are the requests that it makes.
test("ContainerPilot's pattern: register once, heartbeat, poll, and carry on over agent restarts", async () => {
  const server = await startServer();
  const ip = newIp();
  const http = new Api(`http://${ip}:8500`);
  const args = job.exec.slice(1).map((arg) => arg.replace("consul.internal", server.address));
  args.push(`-data-dir=${tempDir()}`, "-node=pilot", `-bind=${ip}`, `-client=${ip}`);
  const startJob = async () => {
    const agent = spawnCli(args);
    const env = { CONSUL_HTTP_ADDR: http.url };
    await agent.whileRunning(async () => (await runCli(job.health.exec.slice(1), { env })).code === 0);
    return agent;
  };
  const heartbeat = (Status: string) =>
    http.put("/v1/agent/check/update/service:web-pilot", { Status, Output: "ok" });
  const pollShows = (ids: string[]) =>
    eventually(async () => {
      const instances = await http.get("/v1/health/service/web?passing=1&tag=blue&dc=dc1");
      expect(instances.map(({ Service }) => Service.ID)).toEqual(ids);
    });

  let agent = await startJob();
  await http.put("/v1/agent/service/register", {
    ID: "web-pilot",
    Name: "web",
    Tags: ["blue"],
    Port: 80,
    Address: ip,
    EnableTagOverride: false,
    Check: {
      TTL: "600s",
      Status: "passing",
      Notes: "TTL for web set by containerpilot",
      DeregisterCriticalServiceAfter: "90m",
    },
    Checks: null,
  });
  await pollShows(["web-pilot"]);

  for (const end of [() => agent.kill(), () => stopsCleanly(agent).then(() => hasLeft(server, "pilot"))]) {
    await end();
    agent = await startJob();
    await heartbeat("critical");
    await pollShows([]);
    await heartbeat("passing");
    await pollShows(["web-pilot"]);
  }

  await http.put("/v1/agent/service/deregister/web-pilot");
  await pollShows([]);
});
