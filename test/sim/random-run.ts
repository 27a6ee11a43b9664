import { randomInt, shuffle } from "../../src/runtime/random.js";
import { Invariants } from "./invariants.js";
import { type SimAgent, World } from "./world.js";

const KEY = Buffer.alloc(32, 7).toString("base64");
const STEPS = 12;
/** Long enough for a name to be freed (30 s), and then for a few rounds of push/pull and anti-entropy. */
const SETTLE_MS = 300_000;

/** One seed's story: a small pool, a series of random faults and changes, and then calm. */
class RandomRun {
  readonly world: World;
  invariants!: Invariants;
  faultsEndAt = 0;
  #names = 0;

  constructor(seed: number) {
    this.world = new World(seed, seed % 10 === 0 ? [KEY] : []);
  }

  /** Listed once for each share of the odds. */
  readonly steps = [
    ...[this.weather, this.partition, this.oneWayBlock, this.pause, this.slowCatalog],
    ...[this.crash, this.crash, this.leave, this.leave, this.join, this.changeServices, this.changeServices],
    this.crashFollower,
    this.cutLifelines,
  ];

  between(low: number, high: number) {
    return low + randomInt(this.world.random, high - low + 1);
  }

  /** Up to `count` agents that can act, at random. */
  some(count: number) {
    return shuffle(
      this.world.random,
      this.world.running.filter(({ host }) => !host.paused),
    ).slice(0, count);
  }

  /** Starts a fault, marks whom it touches, and ends it later. */
  during(what: string, members: SimAgent[], maxMs: number, end: () => void) {
    const durationMs = this.between(maxMs / 100, maxMs);
    this.world.note(`> ${what} ${members.map(({ name }) => name)} for ${durationMs} ms`);
    for (const { name } of members) this.invariants.trouble(name, durationMs);
    const { clock } = this.world.network;
    clock.after(durationMs, end);
    this.faultsEndAt = Math.max(this.faultsEndAt, clock.now() + durationMs);
  }

  weather() {
    const { network, random } = this.world;
    Object.assign(network, {
      loss: random() * 0.1,
      duplication: random() * 0.2,
      maxDelayMs: 1 + random() * 100,
    });
    this.world.note(`> loss ${network.loss.toFixed(2)}, delay up to ${Math.round(network.maxDelayMs)} ms`);
  }

  partition() {
    const members = this.some(this.between(1, 3));
    this.world.network.rejects = this.between(0, 1) === 1;
    this.during(
      "partition",
      members,
      70_000,
      this.world.network.partition(members.map(({ host }) => host.ip)),
    );
  }

  oneWayBlock() {
    const members = this.some(1);
    const ip = members[0]?.host.ip;
    const leaderIp = this.world.leader.host.ip;
    const blocks = {
      "no UDP in": (_from, to, protocol) => protocol === "udp" && to === ip,
      "no UDP out": (from, _to, protocol) => protocol === "udp" && from === ip,
      "only the leader": (from, to) => (from === ip || to === ip) && from !== leaderIp && to !== leaderIp,
    };
    const [what, block] = Object.entries(blocks)[this.between(0, 2)];
    this.during(what, members, 70_000, this.world.network.block(block));
  }

  pause() {
    const [member] = this.some(1);
    if (!member) return;
    const wasHealthy = this.invariants.isHealthy(member.name);
    member.host.pause();
    this.during("pause", [member], [5_000, 30_000, 70_000][this.between(0, 2)], () => {
      if (wasHealthy) this.invariants.expectBackSoon(member);
      member.host.resume();
    });
  }

  slowCatalog() {
    this.world.rpcDelayMs = this.between(100, 7_000);
    this.during("slow RPC", [], 20_000, () => (this.world.rpcDelayMs = 0));
  }

  async crash() {
    const [member] = this.some(1);
    if (!member) return;
    const { name, host } = member;
    const next = ["stays down", "same address", "new address"][this.between(0, 2)];
    const downMs = this.between(0, 1) ? 100 : this.between(1_000, 20_000);
    this.world.note(`> crash ${name}, ${next} after ${downMs} ms`);
    this.invariants.trouble(name, downMs + 60_000);
    if (this.between(0, 3) === 0) host.vanish();
    else host.crash({ listenerLagMs: this.between(0, 30) });
    if (next === "stays down") return;
    await this.world.network.run(downMs);
    await this.join(name, next === "same address" ? host.ip : undefined);
  }

  /** It troubles nobody, so no member may be taken for dead because of it. */
  cutLifelines() {
    this.world.note("> a middlebox resets every lifeline");
    for (const line of this.world.network.lines) line.cut("broken");
  }

  crashFollower() {
    const { servers } = this.world;
    if (servers.length < 3 || !servers[2].host.running) return;
    this.world.note(`> crash ${servers[2].name}`);
    servers[2].host.crash();
  }

  async leave() {
    const { network } = this.world;
    const [member] = this.some(1);
    if (!member) return;
    await this.changeServices(member);
    await network.run(this.between(0, 20));
    this.world.note(`> leave ${member.name}`);
    // Loss and delay can let a death overtake its intent, which shows as a failure for a moment.
    const calm = network.loss === 0 && this.invariants.isHealthy(member.name);
    if (calm) this.invariants.expectCleanLeave(member);
    else this.invariants.trouble(member.name, 60_000);
    await network.finish(member.agent.leave(), 5_000);
    if (this.between(0, 2) === 0)
      await this.join(member.name, this.between(0, 1) ? member.host.ip : undefined);
  }

  async join(formerName?: string, ip?: string) {
    const name = formerName ?? `newcomer-${++this.#names}`;
    this.world.note(`> start ${name}`);
    // To a member that has yet to hear of its predecessor's leave, a successor looks like a failure.
    if (formerName) this.invariants.trouble(name, 30_000);
    await this.changeServices(await this.world.startAgent(name, { ip }));
  }

  async changeServices(member = this.some(1)[0]) {
    if (!member) return;
    const { registry, local } = member.agent;
    const name = `service-${this.between(1, 3)}`;
    if (local.services.has(name) && this.between(0, 1)) return void (await registry.deregisterService(name));
    const checks = [{ probe: { kind: "ttl" as const, ttlMs: this.between(1_000, 60_000) } }];
    await registry.registerService({ name, port: this.between(1, 9_999), checks }, "api");
    await registry.updateCheck(`service:${name}`, { status: "passing", output: "" });
  }
}

/** Throws a Violation, or returns the world as it came to rest. */
export async function runSeed(seed: number, trace?: (line: string) => void) {
  const run = new RandomRun(seed);
  const { world } = run;
  const { network } = world;
  world.trace = trace;
  await world.startServers(run.between(0, 2) === 0 ? 1 : 3);
  await world.startAgents(run.between(2, 7));
  const invariants = (run.invariants = new Invariants(world));

  for (let step = 0; step < STEPS; step++) {
    await run.steps[run.between(0, run.steps.length - 1)].call(run);
    await network.run(run.between(0, 8_000));
    invariants.checkAlways();
  }

  await network.run(Math.max(0, run.faultsEndAt - network.clock.now()));
  world.note("> calm");
  network.heal();
  await network.run(10_000);
  await network.until(() => invariants.checkAtRest(), SETTLE_MS, 5_000);
  invariants.checkAlways();
  return world;
}

export function replayHint(seed: number, error: unknown) {
  return `seed ${seed} failed: ${(error as Error).message}\nReplay it with: npm run sim -- --seed ${seed}`;
}
