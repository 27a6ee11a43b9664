import { describe, expect, test } from "vitest";
import { eventually, Network, startCluster, startTsagent } from "../support/index.js";

const db = (Node: string) => ({ Node, Address: "127.0.9.1", Service: { Service: "db" } });
const nodesOf = ({ json }) => json.map(({ Node }) => Node.Node).join();

describe.concurrent("the server that holds our queries is cut off from the others", () => {
  test.each(["leader", "follower"])(
    "as the %s, cached and blocking reads get the majority's answer",
    async (role) => {
      const network = await Network.create();
      const [host, ...hosts] = await network.addHosts(4);
      const servers = await startCluster(3, (index) => ({ host: hosts[index] }));
      const leaderIp = (await servers[0].http.get("/v1/status/leader")).split(":")[0];
      const victim = servers.find(({ ip }) => (ip === leaderIp) === (role === "leader"));
      const others = servers.filter((server) => server !== victim);
      await others[0].http.put("/v1/catalog/register", db("old"));
      await others[0].http.put("/v1/kv/k", "old");
      // The others refuse the agent until it has settled on the victim.
      await host.filter({ outgoing: [`ip daddr != ${victim.ip} tcp dport 8300 reject with tcp reset`] });
      const { http } = await startTsagent({ host, join: [victim.address] });
      const cached = () => http.request("GET", "/v1/health/service/db?cached");
      await eventually(async () => expect(nodesOf(await cached())).toBe("old"));
      const index = (await http.request("GET", "/v1/kv/k")).headers["x-consul-index"];
      await host.heal();
      const untilNew = async () => {
        for (;;)
          if ((await http.request("GET", `/v1/kv/k?raw&stale&index=${index}`)).text === "new") return "new";
      };
      const key = untilNew();

      const dropOthers = others.map(({ ip }) => `ip saddr ${ip} drop`);
      const victimHost = hosts[servers.indexOf(victim)];
      await victimHost.filter({
        incoming: dropOthers,
        outgoing: dropOthers.map((rule) => rule.replace("saddr", "daddr")),
      });
      const write = (path: string, body) =>
        eventually(() => others[0].http.put(path, body, { signal: AbortSignal.timeout(2_000) }));
      await write("/v1/catalog/register", db("new"));
      await write("/v1/catalog/deregister", { Node: "old" });
      await write("/v1/kv/k", "new");

      await eventually(async () => {
        const reply = await cached();
        expect([nodesOf(reply), reply.headers.age]).toEqual(["new", "0"]);
      });
      expect(await key).toBe("new");
    },
  );
});
