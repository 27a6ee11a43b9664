import { Agent } from "../agent/agent.js";
import type { ServiceDefinition } from "../catalog/definitions.js";
import { serviceQuery } from "../discovery/watches.js";
import type { Codec } from "../gossip/wire/codec.js";
import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf } from "../runtime/errors.js";
import { randomInt } from "../runtime/random.js";
import type { TrackedNode, Instance, Ledger } from "./ledger.js";
import { type Observer, whenCurrent } from "./observer.js";
import { agentOptions, type Names, type Plan, type Role, roleOf, type Target } from "./plan.js";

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
  /** Set once the catalog has it passing. */
  stopHeartbeats?: Cancel;
  readonly watchers: Cancel[];
}

export interface FleetOptions {
  plan: Plan;
  target: Target;
  names: Names;
  seat: number;
  addresses: string[];
  ledger: Ledger;
  observer: Observer;
  codec: Codec;
}

/** The nodes that make the load. Each has a slot, which fixes its address, port and role, and passes to its successor. */
export class Fleet {
  started = 0;
  readonly #context: Context;
  readonly #options: FleetOptions;
  readonly #places: { address: string; role: Role }[] = [];
  readonly #slots: LoadNode[] = [];
  /** The slots that a rolling deploy has yet to replace, the one under way first. */
  #deploying: number[] = [];
  #hasReplacedFirst = false;
  #deploys = 0;
  #crashesOwed = 0;
  #closed = false;

  constructor(context: Context, options: FleetOptions) {
    this.#context = context;
    this.#options = options;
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
    const { plan, seat, addresses } = this.#options;
    const connectionsOn = (address: string): number =>
      this.#places.reduce(
        (sum, place) => sum + (place.address === address ? 1 + Math.sign(place.role.watches.length) : 0),
        0,
      );
    const [address] = addresses.map((ip) => [ip, connectionsOn(ip)] as const).sort((a, b) => a[1] - b[1])[0]!;
    const slot = this.#slots.length;
    this.#places.push({ address, role: roleOf(slot, seat, plan) });
    this.#start(slot);
  }

  /** Why some node will not come up, if it has been refused or is past the deadline. */
  stuck(): string | undefined {
    const overdueBefore = this.#context.clock.now() - this.#options.plan.deadlineMs;
    for (const { tracked, agent, failure } of this.#slots) {
      if (tracked.phase !== "joining") continue;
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

  /** Has a random node leave or crash, and one with a new name take its slot. False if all are coming or going. */
  replace(): boolean {
    for (let draw = 0; draw < DRAWS; draw++) {
      const slot = randomInt(this.#context.random, this.#slots.length);
      if (!isSettled(this.#slots[slot]!)) continue;
      this.#crashesOwed += this.#options.plan.crashShare;
      const crashes = this.#crashesOwed >= 1;
      if (crashes) this.#crashesOwed--;
      this.#replace(slot, crashes);
      return true;
    }
    return false;
  }

  /** Starts a rolling deploy of the next service, unless one is still under way. */
  beginDeploy(): void {
    if (this.#deploying.length > 0) return;
    const offered = [...new Set(this.#places.flatMap(({ role }) => role.offers))];
    const service = offered[this.#deploys++ % offered.length]!;
    this.#deploying = [...this.#places.keys()].filter((slot) =>
      this.#places[slot]!.role.offers.includes(service),
    );
  }

  /** Replaces the deploy's next node once the last one's successor is passing. True if it did. */
  continueDeploy(): boolean {
    const [slot] = this.#deploying;
    const node = slot === undefined ? undefined : this.#slots[slot]!;
    if (!node || !isSettled(node)) return false;
    if (this.#hasReplacedFirst) {
      this.#deploying.shift();
      this.#hasReplacedFirst = false;
      return this.continueDeploy();
    }
    this.#hasReplacedFirst = true;
    this.#replace(slot!, false);
    return true;
  }

  /** Has every node leave, `atOnce` at a time and each after a `turn`. */
  async close(atOnce: number, turn: () => Promise<void>): Promise<void> {
    this.#closed = true;
    // Watchers stop first, or each departure would wake them all with the whole list.
    for (const node of this.#slots) stopWatching(node);
    const queue = this.#slots.values();
    const work = async (): Promise<void> => {
      for (const node of queue) {
        await turn();
        await this.#leave(node);
      }
    };
    await Promise.all(Array.from({ length: atOnce }, work));
  }

  #replace(slot: number, crashes: boolean): void {
    void this.#leave(this.#slots[slot]!, crashes).then(() => {
      if (!this.#closed) this.#start(slot);
    });
  }

  #serviceName(service: number): string {
    return `${this.#options.names.run}-service-${service + 1}`;
  }

  #start(slot: number): void {
    const { plan, target, names, ledger, observer, codec } = this.#options;
    const { address, role } = this.#places[slot]!;
    const offered = role.offers.map((service) => this.#serviceName(service));
    this.started++;
    const tracked = ledger.track(`${names.generator}-${this.started}`, offered.map(checkIdOf));
    const node: LoadNode = { tracked, watchers: [] };
    this.#slots[slot] = node;
    const ttlMs = 2 * plan.heartbeatMs + plan.deadlineMs + TTL_SLACK_MS;
    const options = agentOptions(target, {
      node: tracked.name,
      bind: address,
      port: target.firstPort ? target.firstPort + 1 + slot : 0,
      services: offered.map((name): ServiceDefinition => ({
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
      if (tracked.phase === "serving" && !node.stopHeartbeats) this.#startWork(node, role);
      if (tracked.hasCrashed && tracked.phase === "leaving") observer.forceOut(tracked.name);
    });
  }

  #startWork(node: LoadNode, { watches }: Role): void {
    const { tracked, agent, watchers } = node;
    const { plan } = this.#options;
    const beat = (): void => tracked.instances.forEach((instance) => this.#heartbeat(agent!, instance));
    node.stopHeartbeats = repeat(this.#context.clock, () => plan.heartbeatMs, beat);
    if (this.#closed) return;
    for (const service of watches) watchers.push(this.#watch(agent!, this.#serviceName(service)));
  }

  #watch(agent: Agent, service: string): Cancel {
    const { ledger } = this.#options;
    const watcher = ledger.addWatcher(checkIdOf(service));
    const stop = agent.watches.watch(
      serviceQuery(service),
      whenCurrent(this.#context, ({ Nodes }, changes) => {
        if (watcher.awaited.size > 0)
          ledger.sawService(watcher, changes?.flatMap(([, listed]) => listed ?? []) ?? Nodes ?? []);
      }),
    );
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

  #leave(node: LoadNode, crashes = false): Promise<void> {
    node.leaving ??= (async () => {
      stopWatching(node);
      node.stopHeartbeats?.();
      this.#options.ledger[crashes ? "crash" : "beginLeave"](node.tracked);
      await node.starting;
      await node.agent?.[crashes ? "close" : "leave"]();
    })();
    return node.leaving;
  }

  #pick<Item>(items: Item[]): Item {
    return items[randomInt(this.#context.random, items.length)]!;
  }
}

function isSettled({ leaving, tracked, failure }: LoadNode): boolean {
  return !leaving && (tracked.phase === "serving" || failure !== undefined);
}

function stopWatching({ watchers }: LoadNode): void {
  for (const stop of watchers.splice(0)) stop();
}
