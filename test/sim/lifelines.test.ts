import { describe, expect, test } from "vitest";
import { MAX_HELD_LIFELINES } from "../../src/gossip/limits.js";
import { Envelope } from "../../src/gossip/wire/envelope.js";
import { encodeLifelineStream } from "../../src/gossip/wire/lifeline-messages.js";
import { messages } from "../../src/gossip/wire/messages.js";
import { nodeToWire } from "../../src/gossip/wire/node.js";
import { Invariants } from "./invariants.js";
import { PORT } from "./network.js";
import { type SimAgent, World } from "./world.js";

const KEY = Buffer.alloc(32, 7).toString("base64");
/** Consul's own timers take more than four seconds. */
const QUICK_MS = 300;

const stat = ({ agent }: SimAgent, name: string) => Number(agent.membership.stats()[name]);

/** Three servers and three agents, so `member` has its lifelines with both `holders`. */
async function startPool({ seed = 1, keys = [] as string[] } = {}) {
  const world = new World(seed, keys);
  const { network } = world;
  await world.startServers(3);
  const [member, ...holders] = await world.startAgents(3);
  const allHaveLifelines = () =>
    network.until(() => world.running.every((each) => stat(each, "lifelines") === 2), 60_000);
  await allHaveLifelines();
  const invariants = new Invariants(world);
  const failures: string[] = [];
  for (const { pool } of world.servers) {
    pool.members.events.on(({ type, entry }) => type === "failed" && failures.push(entry.node.name));
  }
  const counted = (name: string) =>
    world.agents.reduce((sum, { agent }) => sum + agent.context.counters.get(`gossip_${name}`), 0);
  return {
    ...{ world, network, member, holders, invariants, counted, allHaveLifelines },
    lines: () => [...network.lines].filter((line) => line.member === member.host),
    timeToCritical: () => network.until(() => world.serfHealth(member.name) === "critical", 60_000, 5),
    /** Blocks all that passes between the member and `others`, with refusals. */
    reject(others: { host: { ip: string } }[], protocols = ["tcp", "udp"]) {
      const isPair = (a, b) => a === member.host.ip && others.some(({ host }) => host.ip === b);
      network.rejects = true;
      network.block(
        (from, to, protocol) => protocols.includes(protocol) && (isPair(from, to) || isPair(to, from)),
      );
    },
    /** The fault lasts this much longer. Nobody may have failed by then, or afterwards. */
    async nobodyFails(faultMs: number, end = () => {}) {
      await network.run(faultMs);
      network.heal();
      end();
      await network.run(40_000);
      expect({ failures, verdicts: counted("crashes_declared") }).toEqual({ failures: [], verdicts: 0 });
      invariants.checkAlways();
      await allHaveLifelines();
    },
  };
}

describe("a crash", () => {
  test.each([
    { how: "in plaintext", keys: [], listenerLagMs: 0 },
    { how: "with a key", keys: [KEY], listenerLagMs: 0 },
    { how: "when the listener outlives the lifeline", keys: [], listenerLagMs: 50 },
  ])("is known at once, $how", async ({ keys, listenerLagMs }) => {
    const { member, timeToCritical, world } = await startPool({ keys });
    member.host.crash({ listenerLagMs });
    expect(await timeToCritical()).toBeLessThan(QUICK_MS);
    expect(world.leader.statusOf(member.name)).toBe("failed");
    expect(world.servicesOf(member.name)).toEqual(["web"]);
  });

  test("is known at once when one holder dies with the member", async () => {
    const { member, holders, timeToCritical } = await startPool();
    for (const { host } of [member, holders[0]]) host.crash();
    expect(await timeToCritical()).toBeLessThan(QUICK_MS);
  });

  test("is known at once after all the first holders have been replaced", async () => {
    const { world, network, member, holders, timeToCritical, allHaveLifelines } = await startPool();
    for (const { agent, name } of holders) {
      await world.startAgent(`after-${name}`);
      await network.finish(agent.leave());
    }
    await network.run(1_000);
    await allHaveLifelines();
    member.host.crash();
    expect(await timeToCritical()).toBeLessThan(QUICK_MS);
  });

  test("of the whole host is left to Consul's timers", async () => {
    const { member, timeToCritical, counted } = await startPool();
    member.host.vanish();
    expect(await timeToCritical()).toBeGreaterThan(4_000);
    expect(counted("crashes_declared")).toBe(0);
  });

  test("is left to them by holders that reach no server", async () => {
    const { network, member, holders, timeToCritical, counted } = await startPool();
    network.partition([member, ...holders].map(({ host }) => host.ip));
    member.host.crash();
    await timeToCritical();
    expect(counted("crashes_declared")).toBe(0);
  });

  test.each([0, 20, 45, 55, 70, 200])(
    "with a restart in place after %i ms ends with the node passing",
    async (ms) => {
      const { world, network, member, holders, invariants } = await startPool({ seed: ms + 1 });
      invariants.trouble(member.name, 0);
      member.host.crash();
      await network.run(ms);
      await world.startAgent(member.name, { ip: member.host.ip });
      await network.run(500);
      for (let look = 0; look < 200; look++, await network.run(100)) {
        expect(world.serfHealth(member.name)).toBe("passing");
      }
      for (const { agent } of holders) expect(agent.membership.member(member.name)?.status).toBe("alive");
      invariants.checkAlways();
    },
  );

  test("is not declared by holders that wake to find a successor", async () => {
    const { world, network, member, holders, nobodyFails } = await startPool();
    for (const { host } of holders) host.pause();
    member.host.crash();
    await world.startAgent(member.name, { ip: member.host.ip });
    await network.run(1_000);
    for (const { host } of holders) host.resume();
    await nobodyFails(0);
  });

  test("is not declared by holders that hear of a successor during their verdict", async () => {
    const { world, network, member, holders, counted } = await startPool();
    const { swim, messenger } = world.leader.pool;
    const { node, incarnation } = swim.peers.get(member.name);
    member.host.crash();
    await network.run(25);
    const successor = { Node: member.name, Incarnation: incarnation + 1, ...nodeToWire(node) };
    for (const { host } of holders)
      messenger.send({ host: host.ip, port: PORT }, messages.encode("alive", successor));
    await network.run(QUICK_MS);
    expect([counted("lifelines_lost"), counted("crashes_declared")]).toEqual([2, 0]);
  });

  test("is not declared on a refusal from before a long pause", async () => {
    const { network, member, holders, lines, counted } = await startPool();
    member.host.crash();
    for (const line of lines()) line.cut("closed");
    for (const { host } of holders) host.pause();
    await network.run(4_100);
    for (const { host } of holders) host.resume();
    await network.run(QUICK_MS);
    expect([counted("stalls"), counted("crashes_declared")]).toEqual([2, 0]);
  });

  test("that shows only as a reset starts an ordinary probe at once", async () => {
    const { network, member, lines, counted } = await startPool();
    const before = counted("probes");
    member.host.vanish();
    for (const line of lines()) line.cut("broken");
    expect(counted("probes") - before).toBe(2);
    await network.run(1_300);
    expect(counted("suspicions_raised")).toBeGreaterThan(0);
    expect(counted("crashes_declared")).toBe(0);
  });
});

// Each test takes away all the evidence for the member's life but one piece.
describe("no false death", () => {
  test("from a reset, even if a firewall then rejects everything for a while", async () => {
    const { world, lines, reject, holders, nobodyFails, counted } = await startPool();
    reject([...holders, ...world.servers]);
    for (const line of lines()) line.cut("broken");
    expect(counted("lifelines_lost")).toBe(2);
    await nobodyFails(2_000);
  });

  test("from a proxy that stops, taking the lifelines and the port with it", async () => {
    const { world, member, lines, reject, holders, nobodyFails, allHaveLifelines } = await startPool();
    member.host.proxied = true;
    for (const line of lines()) line.cut("broken");
    await allHaveLifelines();
    reject([...holders, ...world.servers]);
    for (const line of lines()) line.cut("closed");
    await nobodyFails(2_000);
  });

  test("from a forged close and a firewall that rejects TCP", async () => {
    const { world, lines, reject, holders, nobodyFails } = await startPool();
    reject([...holders, ...world.servers], ["tcp"]);
    for (const line of lines()) line.cut("closed");
    await nobodyFails(20_000);
  });

  test("from a forged close and a firewall that rejects only the holders", async () => {
    const { lines, reject, holders, nobodyFails } = await startPool();
    reject(holders);
    for (const line of lines()) line.cut("closed");
    await nobodyFails(2_000);
  });

  test.each([false, true])("from a forged close while it is paused (accept queue full: %s)", async (full) => {
    const { member, lines, nobodyFails } = await startPool();
    member.host.pause();
    member.host.backlogged = full;
    for (const line of lines()) line.cut("closed");
    await nobodyFails(2_500, () => {
      member.host.backlogged = false;
      member.host.resume();
    });
  });

  test("from a forged close in a partition", async () => {
    const { network, member, lines, nobodyFails } = await startPool();
    network.partition([member.host.ip]);
    for (const line of lines()) line.cut("closed");
    await nobodyFails(2_000);
  });

  test("from a holder whose own firewall rejects all that it sends", async () => {
    const { network, holders, nobodyFails } = await startPool();
    const { host } = holders[0];
    network.rejects = true;
    network.partition([host.ip]);
    for (const line of network.lines) if (line.holder === host) line.cut("closed");
    await nobodyFails(2_000);
  });

  test.each([1, 3, 20, 52])("from holders that stall %i ms into their verdict", async (ms) => {
    const { network, lines, reject, holders, nobodyFails } = await startPool();
    reject(holders);
    for (const line of lines()) line.cut("closed");
    await network.run(ms);
    for (const { host } of holders) host.pause();
    await nobodyFails(900, () => holders.forEach(({ host }) => host.resume()));
  });

  test("from an agent that is stopped without a leave and started again, as the library's worker is", async () => {
    const { world, network, member, nobodyFails, counted } = await startPool();
    await member.agent.close();
    await network.run(800);
    await world.startAgent(member.name, { ip: member.host.ip });
    await nobodyFails(0);
    expect(counted("lifelines_lost")).toBe(0);
  });

  test("from a clean leave, after which the process ends", async () => {
    const { world, network, member, invariants, counted } = await startPool();
    invariants.expectCleanLeave(member);
    await network.finish(member.agent.leave());
    member.host.crash();
    await network.run(10_000);
    expect(world.leader.statusOf(member.name)).toBe("left");
    expect(counted("lifelines_lost")).toBe(0);
    expect([...network.lines]).toHaveLength(2);
    invariants.checkAlways();
  });
});

describe("a request", () => {
  /** Sends a frame from a host that is no member. Tells whether the holder kept the connection. */
  async function isHeld(world: World, holderIp: string, frame: Buffer) {
    let isOpen = true;
    const line = world.network
      .addHost(world.newIp())
      .dialLine(
        { host: holderIp, port: PORT },
        { connected: () => line.write(frame), closed: () => (isOpen = false) },
      );
    await world.network.run(3_000);
    return isOpen;
  }

  test.each([[[]], [[KEY]]])(
    "that is replayed is not held, and displaces nothing (keys: %j)",
    async (keys) => {
      const { world, lines, member, timeToCritical } = await startPool({ keys });
      const before = lines();
      for (const { holder, frame } of before) expect(await isHeld(world, holder.ip, frame)).toBe(false);
      expect(lines().every((line, at) => line === before[at])).toBe(true);
      member.host.crash();
      expect(await timeToCritical()).toBeLessThan(QUICK_MS);
    },
  );

  test("that is replayed while the member has a new one open is not held", async () => {
    const { world, network, member, lines } = await startPool({ keys: [KEY] });
    const before = lines();
    let asked = 0;
    member.host.dialLine = () => (asked++, { write() {}, release() {} });
    for (const line of before) line.cut("broken");
    await network.until(() => asked === 2, 5_000);
    expect(await isHeld(world, before[0].holder.ip, before[0].frame)).toBe(false);
  });

  test("that is replayed together with the member's confirmation is not held", async () => {
    const { world, network, member, lines, allHaveLifelines } = await startPool({ keys: [KEY] });
    const replies = new Map<string, Buffer>();
    network.tap = (from, to, protocol, bytes) => {
      if (from === member.host.ip && protocol === "tcp" && !replies.has(to)) replies.set(to, bytes);
    };
    for (const line of lines()) line.cut("broken");
    await allHaveLifelines();
    const [line] = lines();
    const confirmation = replies.get(line.holder.ip);
    member.host.listen({ ...member.host.handlers, stream: async () => confirmation });
    expect(await isHeld(world, line.holder.ip, line.frame)).toBe(false);
    expect(network.lines.has(line)).toBe(true);
  });

  test.each([
    { why: "in another tsagent's name", Node: "agent-1", keys: [] },
    { why: "in the name of a member without the tag", Node: "server-1", keys: [] },
    { why: "in a stranger's name", Node: "nobody", keys: [] },
    { why: "without the pool's key", Node: "agent-1", keys: [KEY] },
  ])("$why is not held", async ({ Node, keys }) => {
    const { world, holders } = await startPool({ keys });
    const request = encodeLifelineStream("hold", { Node, Holder: holders[0].name, Token: 1, Port: 40_000 });
    expect(await isHeld(world, holders[0].host.ip, new Envelope().sealFrame(request))).toBe(false);
    for (const { context } of world.servers) expect(context.counters.get("gossip_malformed")).toBe(0);
  });

  test("is neither made nor taken by an agent that has lifelines turned off", async () => {
    const { world, network } = await startPool();
    const { host, agent } = await world.startAgent("plain", { disableLifelines: true });
    await network.run(3_000);
    for (const line of network.lines) line.cut("broken");
    await network.run(10_000);
    expect(agent.membership.self.tags).not.toHaveProperty("ts_line");
    expect([...network.lines].filter((line) => line.member === host || line.holder === host)).toEqual([]);
  });

  test("past the cap is refused, and the member finds other holders", async () => {
    const { world, network, member, holders, counted, allHaveLifelines } = await startPool();
    const popular = [member, ...holders].map(({ host }) => host.ip);
    const isOpen = (ip) => popular.includes(ip) || world.servers.some(({ host }) => host.ip === ip);
    const heal = network.block((from, to, protocol) => protocol === "tcp" && !isOpen(from) && !isOpen(to));
    for (let index = 0; index < 12; index++) await world.startAgent(`newcomer-${index}`);
    await network.until(() => counted("lifelines_refused") > 3, 600_000, 1_000);
    expect(Math.max(...world.running.map((each) => stat(each, "lifelines_held")))).toBe(MAX_HELD_LIFELINES);
    heal();
    await allHaveLifelines();
  });
});
