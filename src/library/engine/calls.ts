import type { Agent } from "../../agent/agent.js";
import { type Figures, figuresOf } from "../../agent/metrics/figures.js";
import type { AgentOptions } from "../../agent/options.js";
import type { EventRequest } from "../../agent/user-events.js";
import type { Item } from "../../catalog/backlog.js";
import type { CheckResult, NamedCheck, NamedService } from "../../catalog/definitions.js";
import { type KvWrite, writeKv } from "../../catalog/kv.js";
import type { FinishedCall } from "../../rpc/client.js";
import { hasCode } from "../../runtime/errors.js";
import { sleep, waitFor } from "../../runtime/wait.js";
import { type Observation, toErrorData } from "../protocol.js";
import type { MemberEvent, UserEvent } from "../types/data.js";
import type { JoinGate } from "./join-gate.js";
import { type LockGrant, holdLock, type LockRequest, releaseLock } from "./lock.js";
import { keyAnswerFrom, keyQuery, type KeyQuestion, queryFor, type Question } from "./queries.js";
import { memberOf, statusOf, userEventOf } from "./views.js";
import { WatchFeed } from "./watch-feed.js";

/** One call in progress. A feed is a call that sends items until it is cancelled. */
export interface Call<Item = never> {
  readonly signal: AbortSignal;
  readonly items: {
    add(item: Item): void;
    amend(fold: (waiting: Item | undefined) => Item): void;
    flush(): void;
  };
}

export interface ServiceWithChecks {
  service: NamedService;
  checks: NamedCheck[];
}

export interface EngineParts {
  agent: Agent;
  gate: JoinGate;
  /** Rereads the listeners' certificates. */
  reloadListeners(): Promise<void>;
}

/** Everything that the application can ask of the agent. Arguments were checked on its side. */
export class Calls {
  readonly #agent: Agent;
  readonly #gate: JoinGate;
  readonly #reloadListeners: () => Promise<void>;
  readonly #watchOutboxes = new Set<Call<Observation>["items"]>();

  constructor({ agent, gate, reloadListeners }: EngineParts) {
    this.#agent = agent;
    this.#gate = gate;
    this.#reloadListeners = reloadListeners;
  }

  joined(_: undefined, { signal }: Call): Promise<void> {
    return this.#gate.joined(signal);
  }

  status(): ReturnType<typeof statusOf> {
    return statusOf(this.#agent.status());
  }

  members(): ReturnType<typeof memberOf>[] {
    return this.#agent.membership.members().map(memberOf);
  }

  async reload(options: AgentOptions): Promise<void> {
    await this.#reloadListeners();
    await this.#agent.reload(options);
    await this.#agent.watches.settled();
    this.#flushWatches();
  }

  figures(): Figures {
    return figuresOf(this.#agent);
  }

  /** Takes the services out of the catalog, and then waits. */
  async withdraw(drainMs: number, { signal }: Call): Promise<void> {
    await this.#agent.withdraw();
    if (drainMs > 0) await sleep(this.#agent.context.clock, drainMs, signal);
  }

  leave(): Promise<void> {
    return this.#agent.leave();
  }

  async register({ service, checks }: ServiceWithChecks): Promise<void> {
    await this.#agent.registry.registerService({ ...service, checks }, "library", true);
  }

  async registerCheck(check: NamedCheck): Promise<void> {
    await this.#agent.registry.registerCheck(check, "library");
  }

  async deregister({ kind, id }: Item): Promise<void> {
    const { registry } = this.#agent;
    await (kind === "service" ? registry.deregisterService(id) : registry.deregisterCheck(id));
  }

  confirm(serviceId: string): void {
    this.#agent.local.confirm(serviceId);
  }

  service(id: string): ServiceWithChecks | undefined {
    const { local } = this.#agent;
    const service = local.services.get(id)?.definition;
    return service && { service, checks: local.checksOf(id).map(({ definition }) => definition) };
  }

  check(id: string): NamedCheck | undefined {
    return this.#agent.local.checks.get(id)?.definition;
  }

  async heartbeat({ checkIds, result }: { checkIds: string[]; result: CheckResult }): Promise<void> {
    await Promise.all(checkIds.map((id) => this.#agent.registry.updateCheck(id, result)));
  }

  /** Also waits for the write to show in what the application discovers. */
  async synced(item: Item, { signal }: Call): Promise<void> {
    const { local, watches } = this.#agent;
    await this.#gate.unlessRefused(local.synced(item, signal));
    if (this.#watchOutboxes.size === 0) return;
    const serviceId = item.kind === "service" ? item.id : local.checks.get(item.id)?.entry.ServiceID;
    const services = serviceId ? [local.services.get(serviceId)] : [...local.services.values()];
    const names = services.flatMap((service) => service?.entry.Service ?? []);
    await watches.catchUp({ node: local.node.Node, serviceId, names });
    this.#flushWatches();
  }

  maintain({
    serviceId,
    ...request
  }: {
    serviceId: string;
    enable: boolean;
    reason?: string;
  }): Promise<void> {
    return this.#agent.registry.setMaintenance(serviceId, request, "library");
  }

  async read(question: KeyQuestion, { signal }: Call): Promise<unknown> {
    await this.#gate.admit(signal);
    const { method, args } = keyQuery(question);
    return keyAnswerFrom(question, await this.#agent.servers.call(method, args, { signal }));
  }

  async writeKv(write: KvWrite, { signal }: Call): Promise<boolean> {
    await this.#gate.admit(signal);
    return writeKv(this.#agent.servers, write, { signal });
  }

  async fireEvent(request: EventRequest, { signal }: Call): Promise<string> {
    await this.#gate.admit(signal);
    return (await this.#agent.events.fire(request, signal)).id;
  }

  async watch(question: Question, { signal, items }: Call<Observation>): Promise<void> {
    await this.#gate.admit(signal).catch((error: unknown) => {
      if (!hasCode(error, "NO_SERVERS")) throw error;
      items.amend(() => ({ stale: true, error: toErrorData(error) }));
      return this.#gate.joined(signal);
    });
    const feed = new WatchFeed(question, (fold) => items.amend(fold));
    this.#watchOutboxes.add(items);
    try {
      await waitFor(
        () => this.#agent.watches.watch(queryFor(question), (state) => feed.observe(state)),
        signal,
      );
    } finally {
      this.#watchOutboxes.delete(items);
    }
  }

  member(_: undefined, { signal, items }: Call<MemberEvent>): Promise<void> {
    const { memberEvents } = this.#agent.membership;
    return waitFor(
      () => memberEvents.on(({ type, member }) => items.add({ type, member: memberOf(member) })),
      signal,
    );
  }

  userEvent(_: undefined, { signal, items }: Call<UserEvent>): Promise<void> {
    return waitFor(() => this.#agent.events.received.on((event) => items.add(userEventOf(event))), signal);
  }

  rpc(_: undefined, { signal, items }: Call<FinishedCall>): Promise<void> {
    return waitFor(() => this.#agent.servers.rpc.finished.on((call) => items.add(call)), signal);
  }

  lock(request: LockRequest, { signal, items }: Call<LockGrant>): Promise<void> {
    return holdLock(this.#agent, this.#gate, request, signal, (grant) => items.amend(() => grant));
  }

  async unlock(grant: LockGrant, { signal }: Call): Promise<void> {
    await this.#gate.admit(signal);
    await releaseLock(this.#agent, grant);
  }

  /** So that a call's result does not overtake the changes that it waited for. */
  #flushWatches(): void {
    for (const outbox of this.#watchOutboxes) outbox.flush();
  }
}
