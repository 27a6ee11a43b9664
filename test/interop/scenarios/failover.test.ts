import { expect, test } from "vitest";
import { eventually, startCluster } from "../../support/index.js";
import { catalogShows, registerWithTtl, setStatus, startServing } from "../../support/scenario.js";

test("health keeps reaching the catalog as each of three servers dies, and ends with the agent", async () => {
  const servers = await startCluster(3);
  const agent = await startServing(servers[0]);
  await registerWithTtl(agent, "web");

  for (const [index, server] of servers.entries()) {
    const survivor = servers[(index + 1) % 3];
    await server.kill();
    for (const status of ["warning", "passing"]) {
      await setStatus(agent, "web", status);
      await catalogShows(survivor, agent, "web", status);
    }
    await server.start();
    await server.ready();
  }

  expect(await servers[0].passing("web")).toEqual([agent.name]);
  await agent.process.kill();
  await eventually(async () => expect(await servers[0].passing("web")).toEqual([]), { timeoutMs: 90_000 });
  expect(await servers[0].checks(agent.name)).toEqual({ serfHealth: "critical", "service:web": "passing" });
}, 240_000);
