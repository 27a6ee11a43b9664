import { describe, expect, test } from "vitest";
import {
  eventually,
  Network,
  proxiedRpc,
  startCluster,
  startServer,
  startTsagent,
} from "../../support/index.js";
import { catalogShows, registerWithTtl, setStatus, startServing } from "../../support/scenario.js";

const localStatus = async (agent, service) =>
  (await agent.http.get("/v1/agent/checks"))[`service:${service}`].Status;

describe.concurrent("servers", () => {
  test("D1 starts before the servers, with a name that is first unknown, then dead, then live", async () => {
    const network = await Network.create();
    const [host, deadHost, serverHost] = await network.addHosts(3);
    await deadHost.filter({ incoming: ["tcp dport 8301 counter"] });
    const agent = await startTsagent({ host, join: ["consul.test"] });

    await agent.process.waitForOutput(/resolve.*consul\.test|consul\.test.*resolve/);
    await registerWithTtl(agent, "web");
    expect(await localStatus(agent, "web")).toBe("critical");

    network.setNames({ "consul.test": [deadHost.ip] });
    await eventually(async () => (await deadHost.countedPackets()) > 0);
    await setStatus(agent, "web", "passing");
    expect(await localStatus(agent, "web")).toBe("passing");

    const server = await startServer({ host: serverHost });
    network.setNames({ "consul.test": [server.ip] });
    await agent.process.whileRunning(async () => expect(await server.passing("web")).toEqual([agent.name]));
  });

  test("D2 restores services and check states after every server is replaced by an empty one", async () => {
    const network = await Network.create();
    const [oldHosts, newHosts] = [await network.addHosts(3), await network.addHosts(3)];
    const startServers = async (hosts) => {
      const servers = await startCluster(3, (index) => ({ host: hosts[index] }));
      network.setNames({ "consul.test": servers.map(({ ip }) => ip) });
      return servers;
    };
    const oldServers = await startServers(oldHosts);
    const statuses = ["passing", "warning"];
    const agents = await Promise.all(
      statuses.map(async (status) => {
        const agent = await startServing(oldServers[0], {
          host: await network.addHost(),
          join: ["consul.test"],
        });
        await registerWithTtl(agent, "web");
        await setStatus(agent, "web", status, `reported ${status}`);
        await catalogShows(oldServers[0], agent, "web", status);
        return agent;
      }),
    );

    // Machines that are gone do not even refuse connections.
    await Promise.all(oldHosts.map((host) => host.filter({ incoming: ["drop"] })));
    await Promise.all(oldServers.map((server) => server.kill()));
    const [server] = await startServers(newHosts);

    for (const [index, agent] of agents.entries()) {
      await agent.process.whileRunning(async () => {
        expect(await server.http.get(`/v1/health/node/${agent.name}`)).toMatchObject([
          { CheckID: "serfHealth", Status: "passing" },
          { CheckID: "service:web", Status: statuses[index], Output: `reported ${statuses[index]}` },
        ]);
      }, 120_000);
    }
  });

  test("D3 answers locally and writes elsewhere while a server swallows its RPC bytes", async () => {
    const proxied = await Promise.all([proxiedRpc(), proxiedRpc(), proxiedRpc()]);
    const servers = await startCluster(3, (index) => proxied[index].options);
    const agent = await startServing(servers[0]);

    // Which server the agent uses is its own choice, so each gets a turn at swallowing.
    for (const [index, { proxy }] of proxied.entries()) {
      proxy.victims.add(agent.ip);
      proxy.swallowing = true;
      const service = `web-${index}`;
      await registerWithTtl(agent, service);
      await setStatus(agent, service, "passing");
      expect(await localStatus(agent, service)).toBe("passing");
      await catalogShows(servers[index], agent, service, "passing", 90_000);
      expect(await servers[0].memberStatus(servers[index].name)).toBe("alive");
      proxy.swallowing = false;
    }

    expect(proxied.some(({ proxy }) => proxy.swallowedBytes > 0)).toBe(true);
  });
});
