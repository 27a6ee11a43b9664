import { describe, expect, onTestFinished, test, vi } from "vitest";
import { initialAddress } from "../../../src/agent/membership/advertise.js";
import { Pool } from "../../../src/gossip/pool.js";
import { ModelServer } from "../../sim/server.js";
import { createContext } from "../../../src/runtime/context.js";
import { TsagentError } from "../../../src/runtime/errors.js";
import { JOIN_NAME, type SimAgent, World } from "../../sim/world.js";

const WEB = { services: [{ name: "web", port: 80 }] };

async function setUp({ servers = 3, agents = 2 } = {}) {
  const world = new World(1);
  await world.startServers(servers);
  const members = await world.startAgents(agents);
  const { network } = world;
  const stateOf = ({ agent }: SimAgent) => agent.membership.state;
  const joins = (member: SimAgent, withinMs: number) =>
    network.until(() => expect(stateOf(member)).toEqual({ phase: "member" }), withinMs, 10);
  return { world, network, members, us: members[0], stateOf, joins };
}

const warningsOf = ({ log }: SimAgent) =>
  log.filter(({ level }) => level === "warn").map(({ fields }) => fields.error);

test("a member that stands aside stays failed, whoever dials it, until it starts again", async () => {
  const { network, members, us, joins } = await setUp();
  const [ours, theirs] = members.map(({ agent }) => agent.membership);
  const statusOfUs = () => theirs.member(us.name)?.status;
  await network.run(5_000);
  ours.standAside(new TsagentError("LOGIN_FAILED", "no token"));
  await network.until(() => expect(statusOfUs()).toBe("failed"), 60_000);

  const joining = Promise.allSettled([theirs.join(us.host.ip), ours.join(members[1].host.ip)]);
  // Long enough for several rounds of reconnecting, and for the pool to forget our last incarnation.
  for (let second = 0; second < 300; second++) {
    await network.run(1_000);
    expect(statusOfUs()).toBe("failed");
  }
  expect(await joining).toMatchObject([
    { reason: { message: expect.stringContaining("staying out of the pool") } },
    { reason: { message: expect.stringContaining("staying out of the pool") } },
  ]);

  ours.start();
  await joins(us, 5_000);
  await network.until(() => expect(statusOfUs()).toBe("alive"), 5_000);
});

describe("our name", () => {
  test.each([
    ["the same node ID", undefined],
    ["a new node ID", "11111111-2222-3333-4444-555555555555"],
  ])(
    "a restart at the same address with %s is in at once, without the old services",
    async (_name, nodeId) => {
      const { world, network, us, joins } = await setUp();
      us.host.crash();
      const again = await world.startAgent(us.name, { ip: us.host.ip, nodeId, services: [{ name: "api" }] });
      await joins(again, 1_000);
      await network.until(() => expect(world.servicesOf(us.name)).toEqual(["api"]), 1_000);
      expect(again.agent.context.counters.get("gossip_takeovers")).toBe(nodeId ? 1 : 0);
    },
  );

  test.each([0, 1_000, 20_000])(
    "a restart at a new address after %i ms takes over within 5 s",
    async (downMs) => {
      const { world, us, members, joins } = await setUp();
      us.host.crash();
      await world.network.run(downMs);
      const again = await world.startAgent(us.name);
      await joins(again, 5_000);
      await world.network.run(1_000);
      expect(members[1].agent.membership.member(us.name)).toMatchObject({
        host: again.host.ip,
        status: "alive",
      });
    },
  );

  test("once a record without lifelines has failed, it says that it waits, and then joins", async () => {
    const { world, network, stateOf, joins } = await setUp();
    const us = await world.startAgent("plain", { disableLifelines: true });
    await joins(us, 1_000);
    us.host.crash();
    await network.until(() => world.leader.statusOf(us.name) === "failed", 60_000);
    const again = await world.startAgent(us.name);
    await network.run(20_000);
    expect(stateOf(again).problem?.message).toContain("waiting out the 30 s");
    await joins(again, 20_000);
  });

  test.each([
    ["is alive", () => {}],
    ["is paused for a moment", ({ us }) => us.host.pause()],
    [
      "is out of our reach alone",
      ({ network, us }, ip) => network.block((from, to) => from === ip && to === us.host.ip),
    ],
    [
      "seems dead only because our UDP and our path to it are blocked",
      ({ network, us }, ip) =>
        network.block((from, to, protocol) => from === ip && (protocol === "udp" || to === us.host.ip)),
    ],
  ])("a holder that %s is left alone", async (_name, arrange) => {
    const scene = await setUp();
    const { world, network, us, stateOf } = scene;
    const ip = world.newIp();
    arrange(scene, ip);
    const twin = await world.startAgent(us.name, { ip });
    await network.run(2_800);
    us.host.resume();
    await network.run(20_000);

    expect(stateOf(twin)).toMatchObject({ phase: "joining", problem: { code: "NAME_CONFLICT" } });
    expect(stateOf(twin).problem!.message).toContain(us.host.ip);
    await network.finish(twin.agent.leave());
    await network.run(1_000);
    expect(world.leader.statusOf(us.name)).toBe("alive");
    expect(world.servicesOf(us.name)).toEqual(["web"]);
  });

  test("a name that differs only in case is a conflict, because the catalog ignores case", async () => {
    const { world, network, us, stateOf } = await setUp();
    const twin = await world.startAgent(us.name.toUpperCase());
    await network.until(() => stateOf(twin).problem?.code === "NAME_CONFLICT", 1_000);
  });

  test("of two that start under one name at once, through one server, the other is never a member", async () => {
    const { world, network } = await setUp({ servers: 1 });
    const twins = await Promise.all([world.startAgent("twin"), world.startAgent("twin")]);
    const admitted = new Set();
    for (const { agent, host } of twins)
      agent.membership.stateChanged.on(({ phase }) => phase === "member" && admitted.add(host.ip));
    await network.run(30_000);
    expect([...admitted]).toEqual([world.leader.pool.members.get("twin")?.node.host]);
  });

  test("of two that start under one name at once, each listed by its own server, exactly one keeps it", async () => {
    const { world, network, stateOf, joins } = await setUp();
    const [first, second] = world.servers.map(({ host }) => host.ip);
    const [apart, ip] = [world.newIp(), world.newIp()];
    const heal = network.partition([second, apart]);
    const twins = [
      await world.startAgent("twin", { ip, join: [first] }),
      await world.startAgent("twin", { ip: apart, join: [second] }),
    ];
    for (const twin of twins) await joins(twin, 1_000);
    heal();
    await network.run(240_000);
    const winners = twins.filter((twin) => stateOf(twin).phase === "member");
    expect(winners).toHaveLength(1);
    expect(world.servers.map(({ pool }) => pool.members.get("twin")?.node.host)).toEqual(
      Array(3).fill(winners[0].host.ip),
    );
  });

  test.each(["wakes", "is told to leave as it wakes"])(
    "one that was replaced while paused, and %s, yields",
    async (fate) => {
      const { world, network, us, stateOf, joins } = await setUp();
      us.host.pause();
      const successor = await world.startAgent(us.name, { services: [{ name: "api" }] });
      await joins(successor, 90_000);
      await network.run(5_000);

      us.host.resume();
      await network.run(0);
      if (fate !== "wakes") await network.finish(us.agent.leave());
      await network.run(10_000);

      expect(stateOf(us).problem?.code).toBe(fate === "wakes" ? "NAME_CONFLICT" : undefined);
      expect(successor.agent.context.counters.get("gossip_refutations")).toBe(0);
      expect(world.servicesOf(us.name)).toEqual(["api"]);
    },
  );

  test("after being forced out and pruned while paused, we come back with our services", async () => {
    const { world, network, us, members } = await setUp();
    us.host.pause();
    await network.run(60_000);
    members[1].agent.membership.forceLeave(us.name, true);
    await network.until(() => world.leader.statusOf(us.name) === undefined, 2_000);
    us.host.resume();
    await network.until(() => expect(world.servicesOf(us.name)).toEqual(["web"]), 5_000);
  });
});

describe("what a join costs its peers", () => {
  const pushPullsIn = ({ servers }: World) =>
    servers.reduce((sum, { context }) => sum + context.counters.get("gossip_push_pulls_answered"), 0);

  test("is one push/pull, even if that takes longer than the head start of an address", async () => {
    const { world, network, joins } = await setUp({ agents: 0 });
    const before = pushPullsIn(world);
    for (const { host } of world.servers) host.pause();
    const us = await world.startAgent("us");
    await network.run(500);
    for (const { host } of world.servers) host.resume();
    await joins(us, 100);
    await network.run(2_000);
    expect(pushPullsIn(world) - before).toBe(1);
  });

  test("a peer that accepts and keeps silent holds the others up for a second", async () => {
    const { world, joins } = await setUp({ agents: 0 });
    world.servers[0].host.pause();
    await joins(await world.startAgent("us", { join: world.servers.map(({ host }) => host.ip) }), 1_200);
  });

  test("without UDP, push/pulls get us in", async () => {
    const { world, network, stateOf } = await setUp({ agents: 0 });
    const ip = world.newIp();
    network.block((from, to, protocol) => protocol === "udp" && [from, to].includes(ip));
    const us = await world.startAgent("us", { ip });
    await network.until(() => stateOf(us).phase === "member", 1_000);
    expect(world.leader.statusOf("us")).toBe("alive");
  });
});

describe("finding the pool", () => {
  test("a pool that lists 200,000 departed members is joined", async () => {
    const { world, joins } = await setUp({ servers: 1, agents: 0 });
    const { serf } = world.leader.pool;
    const gone = Array.from({ length: 200_000 }, (_, at) => `checkout-service-7d9f8b6c5d-${at}`);
    const state = serf.localState(false);
    for (const [at, name] of gone.entries()) state.StatusLTimes.set(name, BigInt(at));
    vi.spyOn(serf, "localState").mockReturnValue({ ...state, LeftMembers: gone });

    const us = await world.startAgent("us");

    await joins(us, 5_000);
    expect(us.agent.membership.size).toBe(2);
  });

  test("a name with 22 silent addresses among 25 is joined within 2 s", async () => {
    const { world, joins } = await setUp();
    const ips = [...Array.from({ length: 22 }, () => world.newIp()), ...(await world.resolve())];
    world.resolve = async () => ips;
    await joins(await world.startAgent("late"), 2_000);
  });

  test("a name that first does not resolve, then is dead, then lives, is resolved afresh each time", async () => {
    const { world, network, joins } = await setUp();
    const live = world.resolve;
    world.resolve = () => Promise.reject(Object.assign(new Error(), { code: "ENOTFOUND" }));
    const early = await world.startAgent("early");
    await network.run(20_000);
    world.resolve = async () => ["10.9.9.9"];
    await network.run(20_000);
    world.resolve = live;

    await joins(early, 8_000);
    expect(warningsOf(early)).toEqual([
      `cannot resolve "${JOIN_NAME}": ENOTFOUND`,
      "10.9.9.9:8301: no answer",
    ]);
  });

  test("an agent that dials itself does not take that for a pool", async () => {
    const { world, network, stateOf } = await setUp();
    const ip = world.newIp();
    const lonely = await world.startAgent("lonely", { ip, join: [ip], advertise: "10.9.9.9" });
    await network.run(1_000);
    expect(stateOf(lonely)).toMatchObject({
      phase: "joining",
      problem: { message: expect.stringContaining("itself") },
    });
  });

  test("with retryMax it gives up, and says why", async () => {
    const { world, network } = await setUp();
    const { agent } = await world.startAgent("quitter", { join: ["10.9.9.9"], retryMax: 3 });
    expect((await network.finish(agent.stopped))?.message).toMatch(/after 3 attempts.*10\.9\.9\.9/);
  });

  test("with nobody to join it is alone, until it is told of a peer or one dials it", async () => {
    const { world, network, stateOf, joins } = await setUp();
    const [told, dialled] = [
      await world.startAgent("told", { join: [] }),
      await world.startAgent("dialled", { join: [] }),
    ];
    expect(stateOf(told)).toEqual({ phase: "alone" });
    await expect(network.finish(told.agent.membership.join("10.9.9.9"))).rejects.toMatchObject({
      code: "JOIN_FAILED",
    });

    await network.finish(told.agent.membership.join(JOIN_NAME));
    await network.finish(told.agent.membership.join(dialled.host.ip));

    await joins(dialled, 2_000);
    await network.until(() => world.serfHealth("dialled") === "passing", 20);
  });

  test("an agent of another datacenter cannot join through us", async () => {
    const { world, network, us, stateOf } = await setUp();
    const stranger = await world.startAgent("stranger", { datacenter: "dc2", join: [us.host.ip] });
    await network.until(() => stateOf(stranger).problem?.code === "JOIN_REFUSED", 1_000);
    expect(us.agent.membership.member("stranger")).toBeUndefined();
  });

  test("when every server is replaced, two agents that still see each other are back within 30 s", async () => {
    const { world, network, members } = await setUp();
    for (const { host } of world.servers) host.crash();
    await world.startServers(3, "new");

    await network.until(() => members.every(({ name }) => world.servicesOf(name).length === 1), 30_000);

    await network.run(120_000);
    expect(
      members[0].agent.membership
        .servers()
        .map(({ name }) => name)
        .sort(),
    ).toEqual(["new-1", "new-2", "new-3"]);
    // A leader would try to add the old servers to Raft.
    expect(world.leader.statusOf("server-1")).toBeUndefined();
  });

  test("a failed server's address that has passed to another pool does not merge the two", async () => {
    const { world, network, us } = await setUp({ servers: 1, agents: 1 });
    world.resolve = async () => [];
    world.leader.host.crash();
    await network.run(20_000);
    const host = network.addHost(world.leader.host.ip);
    const stranger = new ModelServer(
      createContext({ clock: host.clock, random: world.random }),
      host,
      "stranger",
    );
    stranger.found();

    await network.run(120_000);

    expect(stranger.statusOf(us.name)).toBeUndefined();
  });
});

test("a key that is added while we run gets us into a pool that refused the old one", async () => {
  const [old, current] = [1, 2].map((fill) => Buffer.alloc(16, fill).toString("base64"));
  const world = new World(1, [current]);
  await world.startServers(1);
  const { membership } = (await world.startAgent("behind", { encrypt: [old], retryIntervalMs: 600_000 }))
    .agent;
  await world.network.run(120_000);
  expect(membership.state.problem?.code).toBe("KEY_MISMATCH");

  await membership.changeKeys({ install: [current], remove: [old] });

  await world.network.until(() => membership.state.phase === "member", 1_000);
  expect(membership.keys()).toEqual([current, old]);
});

describe("blocked UDP", () => {
  test.each([
    ["inbound", (ip) => (_from, to, protocol) => protocol === "udp" && to === ip, "no UDP reaches us"],
    ["outbound", (ip) => (from, _to, protocol) => protocol === "udp" && from === ip, "ours does not get out"],
  ])("%s: we stay alive, accuse nobody, and name the direction once", async (_name, blockFor, words) => {
    const { world, network, us, joins } = await setUp();
    const heal = network.block(blockFor(us.host.ip));
    await network.run(120_000);

    expect(warningsOf(us)).toEqual([expect.stringContaining(words)]);
    expect(world.serfHealth(us.name)).toBe("passing");
    expect(us.agent.context.counters.get("gossip_suspicions_raised")).toBe(0);
    heal();
    await joins(us, 3_000);
  });
});

describe("leaving", () => {
  test("takes some tens of milliseconds, and leaves no timer", async () => {
    const { world, network, us } = await setUp();
    const start = network.clock.now();
    await network.finish(us.agent.leave());
    expect(network.clock.now() - start).toBeLessThan(60);
    expect(world.servers.map((server) => server.statusOf(us.name))).toEqual(["left", "left", "left"]);
    expect(us.host.timers).toBe(0);
  });

  test("with every peer silent, ends within 1.5 s and warns", async () => {
    const { network, us } = await setUp();
    network.partition([us.host.ip]);
    await network.finish(us.agent.membership.leave(), 1_500);
    expect(us.log.at(-1)?.message).toContain("no member acknowledged");
  });

  test.each([0, 2, 4, 6, 8, 10, 15, 20])("%i ms into start-up, leaves no ghost", async (ms) => {
    const { world, network } = await setUp({ agents: 0 });
    const { agent } = await world.startAgent("brief", WEB);
    await network.run(ms);
    await network.finish(agent.leave(), 1_500);
    await network.run(30_000);
    for (const server of world.servers) expect([undefined, "left"]).toContain(server.statusOf("brief"));
    expect(world.catalog.nodes.has("brief")).toBe(false);
  });

  test("halfway through reading a long member list, still tells the servers", async () => {
    const { world, network, us: client } = await setUp({ agents: 1 });
    const { merge } = Pool.prototype;
    const halfway = vi.spyOn(Pool.prototype, "merge").mockImplementation(async function (state) {
      if (this.swim.self.name !== "brief") return merge.call(this, state);
      await merge.call(this, { records: state.records.filter(({ node }) => node.name === client.name) });
      await new Promise(() => {});
    });
    onTestFinished(() => halfway.mockRestore());
    const { agent } = await world.startAgent("brief");
    await network.until(() => agent.membership.member(client.name) !== undefined, 1_000, 1);
    // The only member that it knows so far cannot pass the news on.
    client.host.crash();
    await network.finish(agent.leave(), 1_500);
    expect(world.servers.map((server) => server.statusOf("brief"))).toEqual(["left", "left", "left"]);
  });

  test("closing ends a leave or a join that is under way", async () => {
    const { network, us } = await setUp();
    const { membership } = us.agent;
    network.partition([us.host.ip]);
    const joining = membership.join(JOIN_NAME).catch((error) => error);
    const leaving = membership.leave();
    await membership.close();
    await leaving;
    expect(await joining).toMatchObject({ code: "CLOSED" });
  });
});

describe("the advertised address", () => {
  test.each([
    [{ advertise: "10.0.0.1:9000", bind: "0.0.0.0" }, "10.0.0.1", 9000],
    [{ advertise: "FD00:0::1" }, "fd00::1", 8301],
    [{ bind: "10.0.0.2" }, "10.0.0.2", 8301],
  ])("%o gives %s", (options, host, port) => {
    expect(initialAddress(options, 8301)).toMatchObject({ host, port, guessed: false });
  });

  test.each(["0.0.0.0", "example.test"])("%s is refused", (advertise) => {
    expect(() => initialAddress({ advertise }, 8301)).toThrow(`cannot advertise "${advertise}"`);
  });

  test("is the source of the route to the pool, when nobody has chosen it", async () => {
    const { world, joins } = await setUp();
    const roamer = await world.startAgent("roamer", { bind: undefined });
    await joins(roamer, 1_000);
    expect(world.leader.pool.members.get("roamer")?.node.host).toBe(roamer.host.ip);
    expect(roamer.log).toContainEqual(expect.objectContaining({ message: "advertising" }));
  });
});
