import { Agent } from "../agent/agent.js";
import type { ServiceDefinition } from "../catalog/definitions.js";
import type { Codec } from "../gossip/wire/codec.js";
import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf } from "../runtime/errors.js";
import { randomInt } from "../runtime/random.js";
import type { TrackedNode, Instance, Ledger } from "./ledger.js";
import type { Observer } from "./observer.js";
import { agentOptions, type Plan, type Target, watchedBy } from "./plan.js";
import { watchService } from "./service-watch.js";

/** Long enough that a TTL runs out only if the generator has stopped for good. */
const TTL_SLACK_MS = 60_000;
/** Random draws in search of a node or an instance that is not busy. */
const DRAWS = 32;
const checkIdOf = (service: string): string => `service:${service}`;

interface LoadNode {
  readonly tracked: TrackedNode;
  /** Resolves once `agent` is set, or `failure`. */
  starting?: Promise<void>;
  agent?: Agent;
  failure?: string;
  leaving?: Promise<void>;
  /** Undoes its heartbeats and watchers. Empty until the catalog has it passing. */
  readonly cancels: Cancel[];
}

export interface FleetOptions {
  plan: Plan;
  target: Target;
  runName: string;
  addresses: string[];
  ledger: Ledger;
  observer: Observer;
  codec: Codec;
}

/** The nodes that make the load. Each has a slot, which fixes its address, port and watches, and passes to its successor. */
export class Fleet {
  started = 0;
  readonly #context: Context;
  readonly #options: FleetOptions;
  readonly #serviceNames: string[];
  readonly #slots: LoadNode[] = [];
  #closed = false;

  constructor(context: Context, options: FleetOptions) {
    this.#context = context;
    this.#options = options;
    this.#serviceNames = Array.from(
      { length: options.plan.services },
      (_, index) => `${options.runName}-service-${index + 1}`,
    );
  }

  get size(): number {
    return this.#slots.length;
  }

  get serving(): number {
    return this.#slots.filter(({ tracked }) => tracked.phase === "serving").length;
  }

  get replacing(): boolean {
    return this.#slots.some(({ leaving }) => leaving !== undefined);
  }

  grow(): void {
    this.#start(this.#slots.length);
  }

  /** Why some node will not come up, if it has been refused or is past the deadline. */
  stuck(): string | undefined {
    const overdueBefore = this.#context.clock.now() - this.#options.plan.deadlineMs;
    for (const { tracked, agent, failure } of this.#slots) {
      if (tracked.phase === "serving") continue;
      const refusal = agent?.local.backlog
        .changes()
        .find((change) => change.kind !== "node" && change.refusal);
      const cause = failure ?? refusal?.refusal?.message;
      if (cause) return cause;
      if (tracked.since >= overdueBefore) continue;
      const why = agent?.notReadyReason() ?? "the servers do not show it; the token must be able to read it";
      return `${tracked.name} was not passing by the deadline: ${why}`;
    }
    return undefined;
  }

  /** Changes the status of a random instance. False if all are waiting for an earlier change. */
  flip(): boolean {
    const { ledger } = this.#options;
    for (let draw = 0; draw < DRAWS; draw++) {
      const { tracked, agent } = this.#pick(this.#slots);
      const instance = this.#pick(tracked.instances);
      if (tracked.phase !== "serving" || !ledger.canFlip(instance)) continue;
      ledger.flip(instance);
      this.#heartbeat(agent!, instance);
      return true;
    }
    return false;
  }

  /** Has a random node leave, and one with a new name take its slot. False if all are already coming or going. */
  replace(): boolean {
    for (let draw = 0; draw < DRAWS; draw++) {
      const slot = randomInt(this.#context.random, this.#slots.length);
      const node = this.#slots[slot]!;
      if (node.leaving || (node.tracked.phase !== "serving" && !node.failure)) continue;
      void this.#leave(node).then(() => {
        if (!this.#closed) this.#start(slot);
      });
      return true;
    }
    return false;
  }

  /** Has every node leave, `atOnce` at a time. */
  async close(atOnce: number): Promise<void> {
    this.#closed = true;
    // Watchers stop first, or each departure would wake them all with the whole list.
    for (const node of this.#slots) stopWork(node);
    const queue = this.#slots.values();
    const work = async (): Promise<void> => {
      for (const node of queue) await this.#leave(node);
    };
    await Promise.all(Array.from({ length: atOnce }, work));
  }

  #start(slot: number): void {
    const { plan, target, runName, addresses, ledger, observer, codec } = this.#options;
    this.started++;
    const tracked = ledger.track(`${runName}-${this.started}`, this.#serviceNames.map(checkIdOf));
    const node: LoadNode = { tracked, cancels: [] };
    this.#slots[slot] = node;
    const ttlMs = 2 * plan.heartbeatMs + plan.deadlineMs + TTL_SLACK_MS;
    const options = agentOptions(target, {
      node: tracked.name,
      bind: addresses[slot % addresses.length],
      port: target.firstPort ? target.firstPort + 1 + slot : 0,
      services: this.#serviceNames.map((name): ServiceDefinition => ({
        name,
        checks: [{ status: "passing", probe: { kind: "ttl", ttlMs } }],
      })),
    });
    node.starting = Agent.start(options, { ...this.#context, network: { codec } }).then(
      (agent) => void (node.agent = agent),
      (error: unknown) => {
        node.failure = messageOf(error);
        this.#context.log.error({ reason: node.failure }, "a node could not start");
      },
    );
    observer.follow(tracked, () => {
      if (tracked.phase === "serving" && node.cancels.length === 0 && !this.#closed)
        this.#startWork(node, slot);
    });
  }

  #startWork({ tracked, agent, cancels }: LoadNode, slot: number): void {
    const { plan } = this.#options;
    const beat = (): void => tracked.instances.forEach((instance) => this.#heartbeat(agent!, instance));
    cancels.push(repeat(this.#context.clock, () => plan.heartbeatMs, beat));
    for (const index of watchedBy(slot, plan)) cancels.push(this.#watch(agent!, this.#serviceNames[index]!));
  }

  #watch(agent: Agent, service: string): Cancel {
    const { ledger } = this.#options;
    const watcher = ledger.addWatcher(checkIdOf(service));
    const stop = watchService(agent, service, watcher, (listed) => ledger.sawService(watcher, listed));
    return () => {
      stop();
      ledger.removeWatcher(watcher);
    };
  }

  #heartbeat(agent: Agent, { checkId, result }: Instance): void {
    agent.registry
      .updateCheck(checkId, result)
      .catch((error: unknown) => this.#context.log.error({ reason: messageOf(error) }, "a heartbeat failed"));
  }

  #leave(node: LoadNode): Promise<void> {
    node.leaving ??= (async () => {
      stopWork(node);
      this.#options.ledger.beginLeave(node.tracked);
      await node.starting;
      await node.agent?.leave();
    })();
    return node.leaving;
  }

  #pick<Item>(items: Item[]): Item {
    return items[randomInt(this.#context.random, items.length)]!;
  }
}

function stopWork({ cancels }: LoadNode): void {
  for (const stop of cancels.splice(0)) stop();
}
