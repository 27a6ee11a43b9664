import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { Membership, type MembershipOptions } from "../../src/agent/membership/membership.js";
import { Messenger } from "../../src/gossip/messenger.js";
import { Sockets } from "../../src/gossip/sockets.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { messages } from "../../src/gossip/wire/messages.js";
import { createNode } from "../../src/gossip/wire/node.js";
import { createContext } from "../../src/runtime/context.js";
import {
  type Consul,
  consulIsAtLeast,
  defer,
  eventually,
  nameAt,
  newIp,
  startGoClient,
  startServer,
  startUdpProxy,
} from "../support/index.js";
import { linesOf } from "../support/scenario.js";

const KEY = Buffer.alloc(32, 0xa1).toString("base64");
const OTHER_KEY = Buffer.alloc(16, 0xb2).toString("base64");

async function start(server: Consul, options: Partial<MembershipOptions> = {}) {
  const bind = options.bind ?? newIp();
  const context = createContext();
  const sockets = await Sockets.bind(context, bind, 8301);
  const defaults = {
    node: nameAt("ts", bind),
    nodeId: randomUUID(),
    datacenter: "dc1",
    join: [server.address],
  };
  const membership = await Membership.open(
    context,
    { ...defaults, bind, ...options },
    { transport: sockets },
  );
  defer(() => membership.close());
  membership.start();
  return {
    membership,
    sockets,
    counters: context.counters,
    name: membership.self.name,
    address: `${bind}:8301`,
  };
}

async function join(server: Consul, options?: Partial<MembershipOptions>) {
  const us = await start(server, options);
  await eventually(async () => {
    expect(us.membership.state).toEqual({ phase: "member" });
    expect(await server.checks(us.name)).toEqual({ serfHealth: "passing" });
  });
  return us;
}

async function refusalOf(server: Consul, options: Partial<MembershipOptions>) {
  const { membership, name } = await start(server, options);
  await eventually(() => membership.state.problem !== undefined);
  const { phase, problem } = membership.state;
  expect(phase).toBe("joining");
  await membership.leave();
  return { problem: problem!, name };
}

/** To the gossip ports of peers that log at `debug`. Each push/pull is one. */
async function connectionsFrom({ address }: Membership, peers: Consul[]) {
  const count = () =>
    peers.flatMap(({ log }) => log.split(`Stream connection from=${address.host}:`).slice(1)).length;
  await eventually(() => count() > 0);
  return count();
}

const servers = {} as Record<"plain" | "encrypted", Consul>;
beforeAll(async () => {
  [servers.plain, servers.encrypted] = await Promise.all([
    startServer(),
    startServer({ config: { encrypt: KEY } }),
  ]);
});

describe.concurrent("a real pool", () => {
  test.for(["plain", "encrypted"] as const)(
    "%s: we join, bring a Go client in, stay alive and leave",
    async (kind) => {
      const server = servers[kind];
      const encrypt = kind === "encrypted" ? KEY : undefined;
      const { membership, name, address, counters } = await join(server, { keys: encrypt ? [encrypt] : [] });
      expect(membership.servers()).toEqual([
        {
          name: server.name,
          host: server.ip,
          port: 8300,
          gossipPort: 8301,
          useTls: false,
          streams: consulIsAtLeast("1.10.0"),
        },
      ]);
      expect((await server.member(name)).Tags).toMatchObject({ role: "node", dc: "dc1", rc_tm: "15m0s" });

      const client = await startGoClient({ join: [address], config: { encrypt } });
      expect(await client.memberStatus(server.name)).toBe("alive");
      await eventually(() => counters.get("gossip_probes") >= 4 && membership.coordinate().Vec[0] !== 0);
      await eventually(() =>
        expect(membership.member(client.name)).toMatchObject({ host: client.ip, status: "alive" }),
      );

      await membership.leave();
      await membership.close();
      for (const peer of [server, client]) {
        await eventually(async () => (await peer.memberStatus(name)) === "left");
      }
      await eventually(async () => (await server.node(name)) === null);
      expect(
        linesOf(client.log, /\[(ERR|WARN).*(decod|decrypt|decompress|checksum|coordinate from)/i),
      ).toEqual([]);
    },
  );

  test("each join asks for the pool's state once, as Consul's client does, and leaves its query clock alone", async () => {
    const config = { log_level: "debug" };
    const server = await startServer({ config });
    const other = await startGoClient({ join: [server.address], config });
    const queryTime = async () => Number((await server.http.get("/v1/agent/self")).Stats.serf_lan.query_time);
    const timeBefore = await queryTime();
    const peers = [server, other];
    // An answer that misses the probe timeout, as on a busy machine, is rightly made up for over TCP.
    const gossip = { probeTimeoutMs: 30_000, probeIntervalMs: 60_000 };

    for (let round = 0; round < 6; round++) {
      const addresses = peers.map(({ address }) => address);
      const { membership } = await join(server, {
        join: round % 2 ? addresses.reverse() : addresses,
        gossip,
      });
      expect(await connectionsFrom(membership, peers)).toBe(1);
    }

    // One join in 256 advances it, as does the first.
    expect((await queryTime()) - timeBefore).toBeLessThan(4);
    expect(linesOf(server.log, /\[(ERR|WARN).*quer/i)).toEqual([]);
  });

  test("a server that has restarted, and ignores queries from before that, is asked for its state once", async () => {
    const server = await startServer({ config: { log_level: "debug" } });
    await (await join(server)).membership.leave();
    const snapshot = `${server.dataDir}/serf/local.snapshot`;
    // Serf writes it out only when something happens.
    await eventually(async () => {
      await server.http.put("/v1/event/fire/flush", "");
      expect(readFileSync(snapshot, "utf8")).toContain("query-clock: 1");
    });
    await server.kill();
    await server.start();
    await server.ready();

    const { membership } = await join(server);

    expect(await connectionsFrom(membership, [server])).toBe(1);
    expect((await server.http.get("/v1/agent/self")).Stats.serf_lan.query_time).toBe("3");
  });

  test("our own probe finds a killed member", async () => {
    // The Go members never probe, and their own suspicions would run for hours.
    const config = { gossip_lan: { probe_interval: "1h" } };
    const server = await startServer({ config });
    const victim = await startGoClient({ join: [server.address], config });
    const { membership, counters } = await join(server);

    await victim.kill();

    await eventually(async () => (await server.memberStatus(victim.name)) === "failed");
    expect(counters.get("gossip_deaths_declared")).toBe(1);
    expect(membership.member(victim.name)?.status).toBe("failed");
    await eventually(() => membership.forceLeave(victim.name));
    await eventually(async () => (await server.memberStatus(victim.name)) === "left");
  });

  test("we carry pings, events, queries and answers to a member that the server cannot reach", async () => {
    const config = { encrypt: KEY, log_level: "debug", gossip_lan: { suspicion_mult: 60 } };
    const server = await startServer({ config });
    const { address, counters, membership } = await join(server, { keys: [KEY] });
    const events: string[] = [];
    membership.userEvents.on(({ name }) => events.push(name));
    const [ip, front] = [newIp(), newIp()];
    const proxy = await startUdpProxy({ host: front, port: 8301 }, { host: ip, port: 8301 });
    proxy.victims.add(server.ip);
    proxy.swallowing = true;
    const hidden = await startGoClient({ ip, join: [address], config: { ...config, advertise_addr: front } });

    await eventually(() => {
      const missed = linesOf(server.log, new RegExp(`Failed (UDP )?ping: ${hidden.name}`));
      const suspected = linesOf(server.log, new RegExp(`Suspect ${hidden.name} has failed`));
      expect(missed.length - suspected.length).toBeGreaterThanOrEqual(3);
    });
    expect(counters.get("gossip_pings_relayed")).toBeGreaterThan(0);

    await server.http.put("/v1/event/fire/deploy", "v2");
    await eventually(async () => (await hidden.http.get("/v1/event/list?name=deploy")).length === 1);
    expect(events.filter((name) => name === "consul:event:deploy")).toHaveLength(1);

    await eventually(async () => {
      const pools = await server.http.get("/v1/operator/keyring?relay-factor=2");
      expect(pools.find(({ WAN }) => !WAN).Keys).toEqual({ [KEY]: 3 });
      expect(counters.get("gossip_responses_relayed")).toBeGreaterThan(0);
    });
  });

  test("`consul keyring` rotates our key, and each step is stored", async () => {
    const server = await startServer({ config: { encrypt: KEY } });
    const saved: string[][] = [];
    const { membership, name } = await join(server, {
      keys: [KEY],
      saveKeys: async (keys) => void saved.push(keys),
    });

    for (const step of [`-install=${OTHER_KEY}`, `-use=${OTHER_KEY}`, `-remove=${KEY}`]) {
      await eventually(async () => expect(await server.cli(["keyring", step])).toMatchObject({ code: 0 }));
    }

    expect([...new Set(saved.map(String))]).toEqual(
      [[KEY, OTHER_KEY], [OTHER_KEY, KEY], [OTHER_KEY]].map(String),
    );
    await membership.leave();
    await eventually(async () => (await server.memberStatus(name)) === "left");
  });

  test("we vote when two Go clients claim one name", async () => {
    const server = await startServer();
    const { membership } = await join(server);
    const holder = await startGoClient({ join: [server.address] });
    await eventually(() => membership.member(holder.name) !== undefined);

    await startGoClient({ name: holder.name, join: [holder.address], ready: false });

    await eventually(() => expect(holder.log).toContain("majority in name conflict resolution [2 / 2]"));
  });

  test("a pool that is turning encryption on takes us at each stage", async () => {
    const config = { encrypt: KEY, encrypt_verify_incoming: false, encrypt_verify_outgoing: false };
    await join(servers.plain, { keys: [KEY], encryptVerifyIncoming: false, encryptVerifyOutgoing: false });
    await join(await startServer({ config }), { keys: [KEY], encryptVerifyIncoming: false });
  });

  test("a stale primary key gives way to the one that the pool accepts", async () => {
    const { membership } = await join(servers.encrypted, { keys: [OTHER_KEY, KEY] });
    expect(membership.keys()).toEqual([KEY, OTHER_KEY]);
    await membership.leave();
  });

  test("we come back after being pruned while alive", async () => {
    // A server of its own, because Go holds its member list locked for 8 s while it prunes.
    const server = await startServer();
    const { name, counters } = await join(server);
    // With nobody else in the pool, the server would not broadcast it.
    await join(server);

    await server.http.put(`/v1/agent/force-leave/${name}?prune`);

    await eventually(
      async () => {
        expect(counters.get("gossip_takeovers")).toBeGreaterThan(0);
        expect(await server.memberStatus(name)).toBe("alive");
        expect(await server.checks(name)).toEqual({ serfHealth: "passing" });
      },
      { timeoutMs: 100_000 },
    );
  });

  test("a leave gets through over TCP when our UDP does not", async () => {
    const server = await startServer();
    const { membership, sockets, name } = await join(server);
    sockets.send = () => {};

    await membership.leave();

    await eventually(async () => (await server.memberStatus(name)) === "left");
    expect(server.log).not.toContain(`EventMemberFailed: ${name}`);
  });

  test("Go reads our compression through several resets of its table", async () => {
    const context = createContext();
    const sockets = await Sockets.bind(context, newIp(), 0);
    defer(() => sockets.close());
    // Members that have left and that it never knew, so that the server keeps nothing.
    const records = Array.from({ length: 2_000 }, () => ({
      node: createNode(randomUUID(), { host: "127.0.0.1", port: 1 }, { id: randomUUID() }),
      incarnation: 1,
      state: "left" as const,
    }));

    const messenger = new Messenger(context, sockets, new Envelope());
    const reply = await messenger.pushPull({ host: servers.plain.ip, port: 8301 }, { join: false, records });

    expect(reply.records.map(({ node }) => node.name)).toContain(servers.plain.name);
  });

  test("Go reads every part of a datagram that we compressed", async () => {
    const context = createContext();
    const sockets = await Sockets.bind(context, newIp(), 0);
    defer(() => sockets.close());
    const messenger = new Messenger(context, sockets, new Envelope());
    const acked = new Set();
    messenger.listen({
      packet: (parts) => parts.forEach(({ kind, body }) => kind === "ack" && acked.add(body.SeqNo)),
    });
    const pings = Array.from({ length: 30 }, (_, SeqNo) =>
      messages.encode("ping", { SeqNo, Node: servers.plain.name }),
    );

    messenger.send({ host: servers.plain.ip, port: 8301 }, ...pings);

    await eventually(() => expect(acked.size).toBe(pings.length));
    expect(context.counters.get("gossip_bytes_sent")).toBeLessThan(Buffer.concat(pings).length / 1.5);
  });
});

describe.concurrent("a join that would be refused", () => {
  test.for([
    [
      "the wrong datacenter",
      "plain",
      { datacenter: "dc2" },
      "JOIN_REFUSED",
      /in datacenter "dc1" and we are in "dc2"/,
    ],
    ["a key that the pool lacks", "plain", { keys: [KEY] }, "KEY_MISMATCH", /the peer does not encrypt/],
    ["no key", "encrypted", {}, "KEY_MISMATCH", /we have no key/],
    ["the wrong key", "encrypted", { keys: [OTHER_KEY] }, "KEY_MISMATCH", /key that we do not have/],
  ] as const)("%s is explained, and the pool never hears of us", async ([, kind, options, code, message]) => {
    const { problem, name } = await refusalOf(servers[kind], options);
    expect(problem).toMatchObject({ code, message: expect.stringMatching(message) });
    expect(servers[kind].log).not.toContain(`${name} `);
  });

  test("another member's node ID is explained", async () => {
    const { Tags } = await servers.plain.member(servers.plain.name);
    const { problem } = await refusalOf(servers.plain, { nodeId: Tags.id });
    expect(problem.message).toContain(`"${servers.plain.name}" has our node ID`);
  });

  test("a living member's name is explained, and that member never hears of it", async () => {
    const holder = await startGoClient({ join: [servers.plain.address] });
    const { problem } = await refusalOf(servers.plain, { node: holder.name });
    expect(problem).toMatchObject({
      code: "NAME_CONFLICT",
      message: expect.stringContaining(holder.address),
    });
    expect(await servers.plain.member(holder.name)).toMatchObject({ Addr: holder.ip, Status: 1 });
    expect(linesOf(holder.log, /conflict/i)).toEqual([]);
  });
});
