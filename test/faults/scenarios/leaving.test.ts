import { createSocket } from "node:dgram";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { encode } from "../../../src/codec/msgpack.js";
import { defer, eventually, newIp, spawnTsagent, startServer, throughout } from "../../support/index.js";
import { hasLeft, isServing, repeat, startServing, stopsCleanly } from "../../support/scenario.js";

const USER_MESSAGE = 8;
const JOIN_INTENT = 1;
const USER_EVENT = 3;

describe.concurrent("leaving and dying", () => {
  test("B2 leaves with a full gossip queue", async () => {
    const server = await startServer();
    const agent = await startServing(server);
    const udp = createSocket("udp4");
    await once(udp.bind(0, newIp()), "listening");
    defer(() => udp.close());
    const send = (type, body) =>
      udp.send(Buffer.concat([Buffer.of(USER_MESSAGE, type), encode(body)]), 8301, agent.ip);

    let sent = 0;
    await eventually(
      async () => {
        for (const end = sent + 100; sent < end; sent++) {
          send(JOIN_INTENT, { LTime: 1000 + sent, Node: `other-${sent}` });
          send(USER_EVENT, {
            LTime: 1000 + sent,
            Name: `event-${sent}`,
            Payload: Buffer.alloc(100),
            CC: false,
          });
        }
        const { intent_queue, event_queue } = (await agent.http.get("/v1/agent/self")).Stats.serf_lan;
        expect(Math.min(intent_queue, event_queue)).toBeGreaterThan(4000);
      },
      { intervalMs: 20 },
    );

    await stopsCleanly(agent.process);
    await hasLeft(server, agent.name);
  });

  test("B2 leaves with every peer silent", async () => {
    const server = await startServer();
    const agent = await startServing(server);
    server.process.signal("SIGSTOP");

    await stopsCleanly(agent.process);

    server.process.signal("SIGCONT");
    await hasLeft(server, agent.name);
  });

  test("B2 leaves during start-up", async () => {
    const server = await startServer();
    const names: string[] = [];
    await repeat(30, 1, async (round) => {
      const agent = spawnTsagent({ join: [server.address], args: ["--service", "web:80"] });
      names.push(agent.name);
      await once(agent.process.process.stdout, "data");
      await sleep(round ** 2 / 8);
      await stopsCleanly(agent.process);
    });

    await eventually(async () => {
      for (const name of names) {
        expect(await server.memberStatus(name), name).toMatch(/left|none/);
        expect(await server.node(name)).toBeNull();
      }
    });
    expect(server.log).toContain("EventMemberLeave");
  });

  test.each([
    { what: "force-left", flags: [], status: "left", forgottenAfterMs: 0 },
    { what: "reaped", flags: ["-prune"], status: "none", forgottenAfterMs: 35_000 },
  ])("B5 comes back after being $what while paused", async ({ flags, status, forgottenAfterMs }) => {
    const server = await startServer();
    const agent = await startServing(server);
    agent.process.signal("SIGSTOP");
    await eventually(async () => expect(await server.memberStatus(agent.name)).toBe("failed"));
    expect(await server.cli(["force-leave", ...flags, agent.name])).toMatchObject({ code: 0 });
    await eventually(async () => {
      expect(await server.memberStatus(agent.name)).toBe(status);
      expect(await server.node(agent.name)).toBeNull();
    });
    // Memberlist goes on gossiping to a dead member for 30 s. After that, nobody tells it anything.
    await sleep(forgottenAfterMs);

    agent.process.signal("SIGCONT");

    await isServing(server, agent, 90_000);
    await throughout(5000, async () => expect(await server.memberStatus(agent.name)).toBe("alive"));
  });
});
