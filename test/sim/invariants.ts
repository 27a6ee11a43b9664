import { isDeepStrictEqual } from "node:util";
import { MAX_HELD_LIFELINES, MAX_QUEUED_BROADCASTS, OWN_LIFELINES } from "../../src/gossip/limits.js";
import type { Host } from "./network.js";
import type { SimAgent, World } from "./world.js";

export type Invariant =
  "convergence" | "no false death" | "catalog" | "leave" | "queues" | "no errors" | "current views";

export class Violation extends Error {
  constructor(
    readonly invariant: Invariant,
    detail: string,
  ) {
    super(`${invariant}: ${detail}`);
  }
}

/** An accusation made during a fault can run its course this long after the fault has ended. */
const AFTERMATH_MS = 45_000;
const RECOVERY_MS = 8_000;
const QUEUES = ["member_queue", "intent_queue", "event_queue", "query_queue"];

/** Watches a world for what must never happen, and says whether it has come to rest as it should. */
export class Invariants {
  readonly #world: World;
  readonly #troubledUntil = new Map<string, number>();
  readonly #faults = new Map<string, number>();
  readonly #leftCleanly = new Set<SimAgent>();
  #violation: Violation | undefined;

  constructor(world: World) {
    this.#world = world;
    for (const { name, pool } of world.servers) {
      pool.members.events.on(({ type, entry }) => type === "failed" && this.#sawFail(name, entry.node.name));
    }
    world.agents.forEach((member) => this.#watch(member));
    world.started.on((member) => this.#watch(member));
    world.wrote.on(({ name, agent }) => {
      const { phase } = agent.membership.state;
      if (phase === "leaving" || phase === "left")
        this.#violate("leave", `${name} wrote to the catalog while ${phase}`);
    });
  }

  /** A fault touches this member for `durationMs`, so it may be taken for dead, and may take others for dead. */
  trouble(name: string, durationMs: number) {
    const until = this.#world.network.clock.now() + durationMs + AFTERMATH_MS;
    this.#troubledUntil.set(name, Math.max(until, this.#troubledUntil.get(name) ?? 0));
    this.#faults.set(name, (this.#faults.get(name) ?? 0) + 1);
  }

  isHealthy(name: string) {
    return this.#world.network.clock.now() >= (this.#troubledUntil.get(name) ?? 0);
  }

  /** The member is about to leave, and nothing is in its way. */
  expectCleanLeave(member: SimAgent) {
    this.#leftCleanly.add(member);
  }

  /** The member's only fault has ended. Unless it meets another, it must refute its death without delay. */
  expectBackSoon(member: SimAgent) {
    const world = this.#world;
    const faults = this.#faults.get(member.name);
    world.network.clock.after(RECOVERY_MS, () => {
      if (!world.running.includes(member) || this.#faults.get(member.name) !== faults) return;
      const status = world.leader.statusOf(member.name);
      if (status !== "alive")
        this.#violate("convergence", `${member.name} is running again but still ${status}`);
    });
  }

  /** Throws the first violation so far. */
  checkAlways() {
    for (const { name, agent } of this.#world.running) {
      const stats = agent.membership.stats();
      const long = QUEUES.find((queue) => Number(stats[queue]) > MAX_QUEUED_BROADCASTS + 2);
      if (long) this.#violate("queues", `${name} has ${stats[long]} in its ${long}`);
      if (Number(stats.lifelines) > OWN_LIFELINES || Number(stats.lifelines_held) > MAX_HELD_LIFELINES)
        this.#violate("queues", `${name} has too many lifelines`);
      for (const counter of ["gossip_malformed", "gossip_handler_errors", "gossip_undecryptable"]) {
        if (agent.context.counters.get(counter) > 0) this.#violate("no errors", `${name} counted ${counter}`);
      }
    }
    if (this.#violation) throw this.#violation;
  }

  /** Throws unless the world has come to rest. */
  checkAtRest() {
    const world = this.#world;
    const servers = world.servers.filter(({ host }) => host.running);
    const place = ({ name, host }: { name: string; host: Host }) => `${name}@${host.ip}`;
    const expected = [...servers, ...world.running].map(place).sort();
    const checkView = (viewer: string, alive: { name: string; host: string }[]) => {
      const view = alive.map(({ name, host }) => `${name}@${host}`).sort();
      if (isDeepStrictEqual(view, expected)) return;
      const missing = expected.filter((entry) => !view.includes(entry));
      const extra = view.filter((entry) => !expected.includes(entry));
      throw new Violation("convergence", `${viewer} lacks [${missing}] and has [${extra}] too`);
    };

    for (const { name, pool } of servers) {
      const alive = pool.members.all().filter(({ status }) => status === "alive");
      checkView(name, [pool.swim.self, ...alive.map(({ node }) => node)]);
    }
    for (const { name, agent } of world.running) {
      const { state } = agent.membership;
      if (state.phase !== "member" || state.problem) {
        throw new Violation("convergence", `${name} is ${state.phase}: ${state.problem?.message}`);
      }
      checkView(
        name,
        agent.membership.members().filter(({ status }) => status === "alive"),
      );
    }
    for (const member of world.running) {
      const stats = member.agent.membership.stats();
      const undrained = QUEUES.find((queue) => stats[queue] !== "0");
      if (undrained) throw new Violation("queues", `${member.name}'s ${undrained} does not drain`);
      this.#checkCatalog(member);
    }
    for (const member of world.agents) this.#checkGone(member);
  }

  #checkCatalog({ name, agent: { local } }: SimAgent) {
    const entry = this.#world.catalog.nodes.get(name);
    const held = {
      services: Object.fromEntries([...(entry?.services ?? [])].map(([id, { Port }]) => [id, Port])),
      checks: Object.fromEntries([...(entry?.checks ?? [])].map(([id, { Status }]) => [id, Status])),
    };
    const wanted = {
      services: Object.fromEntries([...local.services].map(([id, { entry }]) => [id, entry.Port])),
      checks: {
        serfHealth: "passing",
        ...Object.fromEntries([...local.checks].map(([id, { entry }]) => [id, entry.Status])),
      },
    };
    if (isDeepStrictEqual(held, wanted)) return;
    throw new Violation(
      "catalog",
      `${name} has ${JSON.stringify(wanted)}, the catalog ${JSON.stringify(held)}`,
    );
  }

  #checkGone(member: SimAgent) {
    const world = this.#world;
    const { name, host, agent } = member;
    if (host.running && agent.membership.state.phase === "left" && host.timers > 0) {
      throw new Violation("leave", `${name} left ${host.timers} timers behind`);
    }
    if (world.running.includes(member) || world.agents.findLast((other) => other.name === name) !== member)
      return;
    if (!world.catalog.nodes.has(name)) return;
    if (this.#leftCleanly.has(member)) throw new Violation("leave", `${name} is still in the catalog`);
    if (world.serfHealth(name) !== "critical")
      throw new Violation("catalog", `${name} is gone but not critical`);
  }

  #watch({ name, agent }: SimAgent) {
    // A lifeline's verdict is counted just before it takes effect, and no fault excuses a wrong one.
    let verdicts = 0;
    agent.membership.memberEvents.on(({ member }) => {
      const before = verdicts;
      verdicts = agent.context.counters.get("gossip_crashes_declared");
      const hasCrashed = ({ name, host }: SimAgent) => name === member.name && !host.running;
      if (verdicts > before && !this.#world.agents.some(hasCrashed))
        this.#violate("no false death", `${name} declared that ${member.name} has crashed`);
    });
    agent.membership.memberEvents.on(
      (event) => event.type === "failed" && this.#sawFail(name, event.member.name),
    );
  }

  #sawFail(observer: string, subject: string) {
    if (!this.isHealthy(observer) || !this.isHealthy(subject)) return;
    const { running, servers, agents } = this.#world;
    if ([...running, ...servers].some(({ name, host }) => name === subject && host.running)) {
      this.#violate("no false death", `${observer} holds ${subject} to have failed`);
    } else if (this.#leftCleanly.has(agents.findLast(({ name }) => name === subject)!)) {
      this.#violate("leave", `${observer} holds ${subject}, which left, to have failed`);
    }
  }

  #violate(invariant: Invariant, detail: string) {
    this.#world.note(`VIOLATION ${invariant}: ${detail}`);
    this.#violation ??= new Violation(invariant, detail);
  }
}
