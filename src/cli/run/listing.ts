import type { Agent } from "../../agent/agent.js";
import type { LocalService } from "../../catalog/local-state.js";
import { settlesWithin, sleep } from "../../runtime/wait.js";
import { Ports } from "./ports.js";

const MIN_POLL_MS = 50;
const MAX_POLL_MS = 1_000;
const WARN_AFTER_MS = 30_000;
/** As long as a final withdrawal may take. */
const TAKE_OUT_MS = 1_500;

/** Keeps services out of the catalog while the command cannot serve them. They stay registered with the agent. */
export class Listing {
  readonly #agent: Agent;
  readonly #waitsForPorts: boolean;
  readonly #closing = new AbortController();
  /** The port that each service had when we decided whether to wait for it. */
  readonly #decided = new Map<string, number | undefined>();
  /** The IDs of the services whose ports have yet to accept work. */
  readonly #awaited = new Set<string>();
  #acceptingBeforeDrain: string[] = [];
  #commandPid = 0;
  #isServing = false;
  #isPolling = false;

  constructor(agent: Agent, waitsForPorts: boolean) {
    this.#agent = agent;
    this.#waitsForPorts = waitsForPorts;
    this.#apply();
  }

  /** Call it once the command has started. Services that it registers by itself from now on are not held back. */
  open(commandPid: number): void {
    const { local } = this.#agent;
    this.#commandPid = commandPid;
    this.#isServing = true;
    for (const service of local.services.values()) this.#decide(service);
    this.#apply();
    local.changed.on(({ kind, id }) => {
      // In a microtask, because a reload adds a service's checks just after the service.
      if (kind === "service") queueMicrotask(() => this.#decideIfReloaded(id));
    });
  }

  /** Takes every service out until `restore`. Resolves to whether any was listed. */
  async takeOut(): Promise<boolean> {
    const { local, context } = this.#agent;
    const listed = [...local.services.keys()].filter((id) => !local.isWithheld(id));
    this.#isServing = false;
    this.#apply();
    const removed = Promise.allSettled(listed.map((id) => local.synced({ kind: "service", id })));
    this.#acceptingBeforeDrain = this.#waitsForPorts ? await this.#accepting(listed) : [];
    await settlesWithin(context.clock, TAKE_OUT_MS, removed);
    return listed.length > 0;
  }

  /** A command that has closed a port is still on its way out, so that port's services wait for it. */
  restore(): void {
    for (const id of this.#acceptingBeforeDrain) this.#await(id);
    this.#isServing = true;
    this.#apply();
  }

  close(): void {
    this.#closing.abort();
  }

  #apply(): void {
    if (this.#closing.signal.aborted) return;
    this.#agent.local.withhold(
      (service) => !this.#isServing || this.#awaited.has(service.definition.id) || this.#isUndecided(service),
    );
  }

  #isUndecided({ source, entry: { ID: id, Port: port } }: LocalService): boolean {
    return source === "config" && !(this.#decided.has(id) && this.#decided.get(id) === port);
  }

  #decideIfReloaded(id: string): void {
    const service = this.#agent.local.services.get(id);
    if (!service || !this.#isUndecided(service)) return;
    this.#decide(service);
    this.#apply();
  }

  #decide({ entry: { ID: id, Port: port } }: LocalService): void {
    const checks = this.#agent.local.checksOf(id);
    const hasCheck = checks.some(({ definition }) => definition.probe.kind !== "maintenance");
    this.#decided.set(id, port);
    if (this.#waitsForPorts && port && !hasCheck) this.#await(id);
    else this.#awaited.delete(id);
  }

  #await(id: string): void {
    const { local, context } = this.#agent;
    const port = local.services.get(id)?.entry.Port;
    context.log.info({ service: id, port }, "waiting for the command to listen before listing this service");
    this.#awaited.add(id);
    if (!this.#isPolling) void this.#pollPorts();
  }

  async #pollPorts(): Promise<void> {
    const { clock, log } = this.#agent.context;
    const { signal } = this.#closing;
    const startedAt = clock.now();
    let hasWarned = false;
    this.#isPolling = true;
    while (this.#awaited.size > 0) {
      const waitedMs = clock.now() - startedAt;
      const pauseMs = Math.min(Math.max(waitedMs / 20, MIN_POLL_MS), MAX_POLL_MS);
      await sleep(clock, pauseMs, signal).catch(() => {});
      if (signal.aborted) return;
      await this.#releaseAccepting();
      if (hasWarned || waitedMs < WARN_AFTER_MS || this.#awaited.size === 0) continue;
      hasWarned = true;
      log.warn(
        { services: [...this.#awaited].join() },
        "still not listed, as nothing listens on their ports: correct the port, add a check, or give --list-at-start",
      );
    }
    this.#isPolling = false;
  }

  async #releaseAccepting(): Promise<void> {
    const { local, context } = this.#agent;
    for (const id of this.#awaited) if (!local.services.get(id)?.entry.Port) this.#awaited.delete(id);
    for (const id of await this.#accepting([...this.#awaited])) {
      this.#awaited.delete(id);
      context.log.info({ service: id }, "the command is listening");
    }
    this.#apply();
  }

  /** Those of the services that have a port, and accept work on it. */
  async #accepting(ids: string[]): Promise<string[]> {
    const ports = new Ports(this.#agent, this.#commandPid);
    const verdicts = await Promise.all(
      ids.map(async (id) => {
        const service = this.#agent.local.services.get(id);
        return service?.entry.Port ? ports.accepts(service.definition.address, service.entry.Port) : false;
      }),
    );
    return ids.filter((_, index) => verdicts[index]);
  }
}
