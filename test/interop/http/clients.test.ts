import { once } from "node:events";
import { writeFileSync } from "node:fs";
import NpmConsul from "consul";
import { beforeAll, describe, expect, test } from "vitest";
import {
  type Consul,
  CONSUL_BIN,
  defer,
  eventually,
  type ProcessOptions,
  runConsul,
  spawnProcess,
  startServer,
} from "../../support/index.js";
import { hasLeft } from "../../support/scenario.js";
import { startOurs } from "./pair.js";

let server: Consul;
let agent: Awaited<ReturnType<typeof startOurs>>;
beforeAll(async () => {
  server = await startServer();
  agent = await startOurs(server);
});

const throughUs = () => ({ env: { CONSUL_HTTP_ADDR: agent.http.url } });
const argsOf = (command: string | string[]) => (typeof command === "string" ? command.split(" ") : command);
const start = (command: string | string[]) => spawnProcess(CONSUL_BIN, argsOf(command), throughUs());

async function consul(command: string | string[], options?: ProcessOptions) {
  const { code, stdout, output } = await runConsul(argsOf(command), { ...throughUs(), ...options });
  expect(code, output).toBe(0);
  return stdout;
}

describe.concurrent("the real consul command", () => {
  test("members, info and operator raft", async () => {
    expect(await consul("members")).toMatch(
      new RegExp(`${agent.name} +${agent.address} +alive +client +1.16.4`),
    );
    expect(await consul("info")).toMatch(/known_servers = 1\n.*members = 2\n/s);
    expect(await consul("operator raft list-peers")).toMatch(new RegExp(`${server.name} .* leader`));
  });

  test("services, catalog and maint", async () => {
    await consul("services register -name=shop -port=80 -tag=v1 -meta=team=a");
    await eventually(async () => expect(await consul("catalog services -tags")).toMatch(/shop +v1/));
    expect(await consul("catalog nodes -service=shop")).toContain(agent.name);
    expect(await consul("catalog datacenters")).toBe("dc1\n");
    await consul("maint -enable -service=shop -reason=upgrade");
    expect(await consul("maint")).toMatch(/shop\n +Reason: upgrade/);
    await eventually(async () => expect(await server.passing("shop")).toEqual([]));
    await consul("maint -disable -service=shop");
    await eventually(async () => expect(await server.passing("shop")).toEqual([agent.name]));
    await consul("services deregister -id=shop");
    await eventually(async () => expect(await consul("catalog services")).not.toContain("shop"));
  });

  test("kv", async () => {
    await consul("kv put -flags=18446744073709551615 -base64 cli/bytes AP+A");
    const exported = await consul("kv export cli/");
    expect(exported).toMatch(/"flags": 18446744073709551615,\s+"value": "AP\+A"/);
    await consul("kv delete -recurse cli/");
    expect(await consul("kv get -keys cli/")).toBe("");
    await consul("kv import -", { input: exported });
    expect((await server.cli(["kv", "export", "cli/"])).stdout).toBe(exported);
  });

  test.each([1, 2])("lock admits %i at a time, and hands over", async (limit) => {
    const lock = (word: string) =>
      start(["lock", `-n=${limit}`, `locks/${limit}`, `echo ${word}; exec sleep 100`]);
    const holders = Array.from({ length: limit }, () => lock("holding"));
    await Promise.all(holders.map((holder) => holder.waitForOutput(/holding/)));
    const waiter = lock("taken");
    const sessionsOfLock = async () =>
      (await server.http.get("/v1/session/list")).filter(({ Name }) => Name.includes(`locks/${limit}`));
    await eventually(async () => expect(await sessionsOfLock()).toHaveLength(limit + 1));
    expect(waiter.output).toBe("");
    await holders[0].stop();
    await waiter.waitForOutput(/taken/);
    await Promise.all([...holders, waiter].map((each) => each.stop()));
  });

  test("watch and event", async () => {
    const [key, events] = [
      start("watch -type=key -key=watched cat"),
      start("watch -type=event -name=deploy cat"),
    ];
    await Promise.all([key.waitForOutput(/null/), events.waitForOutput(/\[\]/)]);
    await server.http.put("/v1/kv/watched", "new");
    await key.waitForOutput(new RegExp(btoa("new")));
    for (const payload of ["one", "two"]) {
      await consul(`event -name=deploy ${payload}`);
      await events.waitForOutput(new RegExp(btoa(payload)));
    }
    // The command finds where it left off by working out our index.
    expect(events.output.split(btoa("one"))).toHaveLength(2);
  });

  test("rtt", async () => {
    // Agents publish their coordinates only every 15 to 30 s, so the test does it for them.
    for (const { name, http } of [agent, server]) {
      await agent.http.put("/v1/coordinate/update", {
        Node: name,
        Coord: (await http.get("/v1/agent/self")).Coord,
      });
    }
    await eventually(() => agent.http.get(`/v1/coordinate/node/${server.name}`));
    expect(await consul(`rtt ${server.name}`)).toMatch(/rtt: [\d.]+ ms/);
  });

  test("reload and monitor", async () => {
    const monitor = start("monitor -log-level=debug");
    writeFileSync(agent.configFile, JSON.stringify({ service: { name: "reloaded" } }));
    await eventually(async () => {
      await consul("reload");
      expect(monitor.output).toContain("configuration reloaded");
    });
    await eventually(async () => expect(await server.passing("reloaded")).toEqual([agent.name]));
    writeFileSync(agent.configFile, "{");
    const failed = await runConsul(["reload"], throughUs());
    expect(failed).toMatchObject({ code: 1, output: expect.stringContaining("agent.json") });
  });
});

describe.concurrent("the npm consul client", () => {
  const connect = () => new NpmConsul({ host: agent.ip, port: 8500 });

  test("registers, heartbeats and watches", async () => {
    const client = connect();
    await client.agent.service.register({ name: "api", port: 80, check: { ttl: "1h" } });
    const watch = client.watch({ method: client.health.service, options: { service: "api", passing: true } });
    defer(() => watch.end());
    expect((await once(watch, "change"))[0]).toEqual([]);
    const changed = once(watch, "change");
    await client.agent.check.pass({ id: "service:api", note: "up" });
    const [[instance]] = await changed;
    expect(instance).toMatchObject({ Node: { Node: agent.name }, Service: { Port: 80 } });
    expect(instance.Checks).toContainEqual(expect.objectContaining({ Status: "passing", Output: "up" }));
  });

  test("locks", async () => {
    const client = connect();
    const first = await client.session.create({ lockdelay: "0s" });
    const second = await client.session.create({ ttl: "30s" });
    const acquire = async ({ ID }) =>
      (await client.kv.set({ key: "npm/leader", value: ID, acquire: ID })) === true;
    expect([await acquire(first), await acquire(second)]).toEqual([true, false]);
    await client.session.renew(second.ID);
    await client.session.destroy(first.ID);
    await eventually(() => acquire(second));
    expect(await client.kv.get("npm/leader")).toMatchObject({ Session: second.ID, Value: second.ID });
  });
});

test("consul leave", async () => {
  expect(await consul("leave")).toContain("Graceful leave complete");
  expect(await agent.process.exited).toMatchObject({ code: 0 });
  await hasLeft(server, agent.name);
});
