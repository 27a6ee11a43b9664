import { expect, test } from "vitest";
import { Invariants } from "./invariants.js";
import { type SimAgent, World } from "./world.js";

const SEEDS = [1, 2, 3];
const MINUTE_MS = 60_000;

async function poolOfTen(seed: number) {
  const world = new World(seed);
  await world.startServers(3);
  const members = await world.startAgents(7);
  const invariants = new Invariants(world);
  /** The members that any server has seen fail. */
  const failures = new Set<string>();
  for (const { pool } of world.servers) {
    pool.members.events.on(({ type, entry }) => type === "failed" && failures.add(entry.node.name));
  }
  const comesToRest = async () => {
    await world.network.until(() => invariants.checkAtRest(), 3 * MINUTE_MS, 1_000);
    await world.network.run(MINUTE_MS);
    invariants.checkAlways();
  };
  return { world, network: world.network, members, invariants, failures, comesToRest };
}

const counted = ({ agent }: SimAgent, counter: string) => agent.context.counters.get(`gossip_${counter}`);
const accusationsBy = (member: SimAgent) =>
  counted(member, "suspicions_raised") + counted(member, "deaths_declared");

test("B6: through 500 joins and leaves, queues stay short and drain, and nothing is left behind", async () => {
  const world = new World(1);
  const { network } = world;
  await world.startServers(1);
  const [{ agent, host }] = await world.startAgents(2);
  const invariants = new Invariants(world);
  const timersAtRest = host.timers;
  let longestQueue = 0;

  for (let round = 0; round < 500; round++) {
    const visitor = await world.startAgent(`visitor-${round}`, { advertiseReconnectTimeoutMs: MINUTE_MS });
    await network.until(() => visitor.agent.membership.state.phase === "member", 5_000, 10);
    invariants.expectCleanLeave(visitor);
    await network.finish(visitor.agent.leave());
    await network.run(300);
    const { member_queue, intent_queue } = agent.membership.stats();
    longestQueue = Math.max(longestQueue, Number(member_queue), Number(intent_queue));
  }
  await network.run(2 * MINUTE_MS);

  invariants.checkAlways();
  invariants.checkAtRest();
  expect(longestQueue).toBeLessThan(20);
  expect(agent.membership.size).toBe(3);
  expect(host.timers).toBeLessThanOrEqual(timersAtRest + 1);
});

test.each(SEEDS)("C4: reaching only one server for minutes, we harm nobody (seed %i)", async (seed) => {
  const { world, network, members, invariants, failures, comesToRest } = await poolOfTen(seed);
  const [us] = members;
  const reachable = [us.host.ip, world.servers[seed % 3].host.ip];
  invariants.trouble(us.name, 4 * MINUTE_MS);

  const heal = network.block(
    (from, to) =>
      (from === us.host.ip || to === us.host.ip) && !(reachable.includes(from) && reachable.includes(to)),
  );
  await network.run(4 * MINUTE_MS);
  heal();
  await comesToRest();

  expect(accusationsBy(us)).toBe(0);
  expect([...failures].filter((name) => name !== us.name)).toEqual([]);
});

test.each(SEEDS)(
  "C5: after a 20 s pause we accuse nobody, and are back within 2 s (seed %i)",
  async (seed) => {
    const { world, network, members, invariants, failures, comesToRest } = await poolOfTen(seed);
    const [us] = members;
    invariants.trouble(us.name, 20_000);
    // With a probe under way, whose ack will be waiting when its timer fires.
    const probes = counted(us, "probes");
    await network.until(() => counted(us, "probes") > probes, 2_000, 0.1);

    us.host.pause();
    await network.run(20_000);
    expect(world.serfHealth(us.name)).toBe("critical");
    us.host.resume();

    await network.until(() => world.serfHealth(us.name) === "passing", 2_000);
    await comesToRest();
    expect(accusationsBy(us)).toBe(0);
    expect([...failures]).toEqual([us.name]);
  },
);

test.each(SEEDS)(
  "C5: waking, we bring back nobody who left and was forgotten meanwhile (seed %i)",
  async (seed) => {
    const { world, network, members, invariants, comesToRest } = await poolOfTen(seed);
    const [us, leaver] = members;
    invariants.trouble(us.name, 3 * MINUTE_MS);
    const heal = network.partition([us.host.ip]);
    us.host.pause();
    invariants.expectCleanLeave(leaver);
    await network.finish(leaver.agent.leave());
    await network.run(2 * MINUTE_MS);

    heal();
    us.host.resume();

    await comesToRest();
    expect(world.servers.map((server) => server.statusOf(leaver.name))).toEqual(["left", "left", "left"]);
  },
);

test.each(SEEDS)("C6: losing a tenth of all packets kills nobody (seed %i)", async (seed) => {
  const { network, failures, comesToRest } = await poolOfTen(seed);
  Object.assign(network, { loss: 0.1, duplication: 0.05, maxDelayMs: 50 });
  await network.run(5 * MINUTE_MS);
  network.heal();
  await comesToRest();
  expect([...failures]).toEqual([]);
});

test.each([5, 8, 12, 20, 90])(
  "C6: clients cut off together for %i s come back, and blame nobody",
  async (seconds) => {
    const { network, members, invariants, failures, comesToRest } = await poolOfTen(seconds);
    const island = members.slice(0, 4);
    for (const { name } of island) invariants.trouble(name, seconds * 1_000);

    const heal = network.partition(island.map(({ host }) => host.ip));
    await network.run(seconds * 1_000);
    heal();
    await comesToRest();

    expect(island.map(accusationsBy)).toEqual([0, 0, 0, 0]);
    expect(island.map(({ name }) => name)).toEqual(expect.arrayContaining([...failures]));
  },
);
