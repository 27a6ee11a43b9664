import type { CheckDefinition, CheckResult, ServiceDefinition, Source } from "../catalog/definitions.js";
import type { LocalService, LocalState } from "../catalog/local-state.js";
import type { Journal } from "../store/journal.js";
import { nameCheck, nameService } from "../catalog/validate.js";
import type { CheckRunner } from "../checks/runner.js";
import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { Topic } from "../runtime/topic.js";
import {
  configuredSteps,
  demandSameSpelling,
  demandScriptsAllowed,
  itemsOf,
  scriptBan,
} from "./configured.js";
import { maintenanceCheck, maintenanceCheckId } from "./maintenance.js";
import type { Settings } from "./settings.js";
import { editsOf, restoredSteps, type Step } from "./stored-registrations.js";

export const MAX_SERVICES = 10_000;
export const MAX_CHECKS = 50_000;
/** Removals pile up while no server answers. */
const MAX_BACKLOG = 2 * (MAX_SERVICES + MAX_CHECKS);
/** Consul's floor for `deregister_critical_service_after`, and how often it looks. */
const MIN_CRITICAL_MS = 60_000;
const REAP_INTERVAL_MS = 30_000;

export interface RegistryOptions {
  local: LocalState;
  runner: CheckRunner;
  journal: Journal | undefined;
  settings: Settings;
}

/**
 * The one way to change what this node owns. Each call validates, then stores, then applies, so a call that fails
 * has changed nothing. None waits for the servers: `LocalState.synced` does.
 */
export class Registry {
  /** The ID of a service that was removed for being critical too long. */
  readonly reaped = new Topic<string>();
  readonly #context: Context;
  readonly #options: RegistryOptions;
  readonly #local: LocalState;
  /** The last call for each service, or for the node under "". Calls for different services share a flush. */
  readonly #lastCalls = new Map<string, Promise<unknown>>();
  #stopReaping: Cancel | undefined;
  #closed = false;

  constructor(context: Context, options: RegistryOptions) {
    this.#context = context;
    this.#options = options;
    this.#local = options.local;
  }

  /** Loads the configured entries, and the stored ones that they do not shadow. */
  start(configured: Step[]): void {
    const { journal, runner } = this.#options;
    const { clock, log } = this.#context;
    const steps = journal ? restoredSteps(journal, configured, log) : configured;
    for (const step of steps) this.#apply(step);
    runner.pruneStored();
    this.#stopReaping = repeat(
      clock,
      () => REAP_INTERVAL_MS,
      () => this.#reap(),
    );
  }

  /** Resolves to the service's ID. Checks that it already has are kept, unless `replaceChecks` is set. */
  async registerService(
    definition: ServiceDefinition,
    source: Source,
    replaceChecks = false,
  ): Promise<string> {
    const { service, checks } = nameService(definition);
    demandScriptsAllowed(checks, source, this.#options.settings);
    await this.#inTurn(service.id, () => {
      const dropped = replaceChecks ? this.#checkIdsOf(service.id) : [];
      const kept = new Set([maintenanceCheckId(service.id), ...checks.map(({ id }) => id)]);
      return { source, service, checks, removedCheckIds: dropped.filter((id) => !kept.has(id)) };
    });
    return service.id;
  }

  /** Resolves to whether there was such a service. Its checks go with it. */
  deregisterService(id: string): Promise<boolean> {
    return this.#inTurn(id, () => {
      const service = this.#local.services.get(id);
      return (
        service && { source: service.source, removedServiceId: id, removedCheckIds: this.#checkIdsOf(id) }
      );
    });
  }

  /** Resolves to the check's ID. */
  async registerCheck(definition: CheckDefinition, source: Source): Promise<string> {
    const check = nameCheck(definition);
    demandScriptsAllowed([check], source, this.#options.settings);
    await this.#inTurn(check.serviceId ?? "", () => {
      if (check.serviceId) this.#demandService(check.serviceId);
      return { source, checks: [check] };
    });
    return check.id;
  }

  /** Resolves to whether there was such a check. */
  deregisterCheck(id: string): Promise<boolean> {
    return this.#inTurn(this.#local.checks.get(id)?.entry.ServiceID ?? "", () => {
      const check = this.#local.checks.get(id);
      return check && { source: check.source, removedCheckIds: [id] };
    });
  }

  /** A TTL check's heartbeat. NOT_FOUND for an unknown check, INVALID_ARGUMENT for one of another kind. */
  updateCheck(id: string, result: CheckResult, leftMs?: number): Promise<void> {
    return this.#options.runner.update(id, result, leftMs);
  }

  /** Of one service, or of the whole node if `serviceId` is empty. Enabling it twice keeps the first reason. */
  async setMaintenance(
    serviceId: string,
    request: { enable: boolean; reason?: string; token?: string },
    source: Source,
  ): Promise<void> {
    await this.#inTurn(serviceId, () => {
      const service = serviceId ? this.#demandService(serviceId) : undefined;
      const id = maintenanceCheckId(serviceId);
      if (request.enable === this.#local.checks.has(id)) return undefined;
      if (!request.enable) return { source, removedCheckIds: [id] };
      const token = request.token || service?.definition.token;
      return { source, checks: [nameCheck(maintenanceCheck(serviceId, request.reason, token))] };
    });
  }

  /** Validates the new entries, and returns what replaces the configured ones by them. */
  prepareReload(settings: Settings): () => Promise<void> {
    const { services, checks } = this.#local;
    const steps = configuredSteps({ ...settings, scriptChecks: this.#options.settings.scriptChecks });
    for (const item of steps.flatMap(itemsOf)) {
      const present = this.#local.spellingOf(item) ?? item.id;
      const holder = (item.kind === "service" ? services : checks).get(present);
      // A configured one in another case is about to go.
      if (holder?.source !== "config") demandSameSpelling(item, present);
    }
    return async () => {
      for (const step of steps) this.#apply(step);
      const serviceIds = new Set(steps.map((step) => step.service?.id));
      const checkIds = new Set(steps.flatMap((step) => step.checks?.map(({ id }) => id)));
      const isDropped = (ids: Set<unknown>, id: string, source: Source): boolean =>
        source === "config" && !ids.has(id);
      // Services first: one that lost its checks first would pass for a moment.
      await Promise.all(
        [...services]
          .filter(([id, { source }]) => isDropped(serviceIds, id, source))
          .map(([id]) => this.deregisterService(id)),
      );
      await Promise.all(
        [...checks]
          .filter(([id, { source }]) => isDropped(checkIds, id, source))
          .map(([id]) => this.deregisterCheck(id)),
      );
    };
  }

  /** Refuses further changes. Heartbeats still count, so that an application can drain undisturbed. */
  close(): void {
    this.#closed = true;
    this.#stopReaping?.();
  }

  /** Plans a step once the earlier calls for the same service are done. Resolves to whether there was one. */
  #inTurn(serviceId: string, plan: () => Step | undefined): Promise<boolean> {
    const run = async (): Promise<boolean> => {
      if (this.#closed) throw new TsagentError("CLOSED", "the agent is leaving");
      const step = plan();
      if (!step) return false;
      this.#demandRoom(step);
      for (const item of itemsOf(step)) demandSameSpelling(item, this.#local.spellingOf(item));
      const { journal } = this.#options;
      const edits = journal ? editsOf(journal, step) : [];
      if (edits.length > 0) await journal!.commit(edits);
      if (!this.#closed) this.#apply(step);
      return true;
    };
    const key = serviceId.toLowerCase();
    const call = this.#lastCalls.get(key)?.then(run, run) ?? run();
    const forget = (): void => void (this.#lastCalls.get(key) === call && this.#lastCalls.delete(key));
    this.#lastCalls.set(key, call);
    call.then(forget, forget);
    return call;
  }

  #apply({ source, service, checks = [], removedServiceId, removedCheckIds = [] }: Step): void {
    const { runner, settings } = this.#options;
    if (service) this.#local.putService(service, source);
    for (const check of checks) {
      this.#local.putCheck(check, source);
      // Only a stored check can be banned here. Left out, it would let its service pass whatever its health.
      const ban = scriptBan(check, source, settings);
      if (ban) this.#local.recordResult(check.id, { status: "critical", output: ban });
      else runner.start(check, source);
    }
    if (removedServiceId) this.#local.removeService(removedServiceId);
    for (const id of removedCheckIds) {
      runner.remove(id);
      this.#local.removeCheck(id);
    }
  }

  #demandRoom({ service, checks = [] }: Step): void {
    const { services, checks: present, backlog } = this.#local;
    const newChecks = checks.filter(({ id }) => !present.has(id)).length;
    const isNewService = service !== undefined && !services.has(service.id);
    let problem: string | undefined;
    if (isNewService && services.size >= MAX_SERVICES)
      problem = `an agent holds at most ${MAX_SERVICES} services`;
    else if (present.size + newChecks > MAX_CHECKS) problem = `an agent holds at most ${MAX_CHECKS} checks`;
    else if ((isNewService || newChecks > 0) && backlog.size >= MAX_BACKLOG) {
      problem = `${MAX_BACKLOG} changes are already waiting for the servers`;
    }
    if (problem) throw new TsagentError("LIMIT_EXCEEDED", problem);
  }

  #demandService(id: string): LocalService {
    const service = this.#local.services.get(id);
    if (!service) throw new TsagentError("NOT_FOUND", `ServiceID ${JSON.stringify(id)} does not exist`);
    return service;
  }

  #checkIdsOf(serviceId: string): string[] {
    return [...(this.#local.services.get(serviceId)?.checkIds ?? [])];
  }

  #reap(): void {
    const { clock, log } = this.#context;
    for (const { definition, criticalSince } of this.#local.checks.values()) {
      const { serviceId: service, id: check, deregisterCriticalServiceAfterMs: afterMs = 0 } = definition;
      if (!service || afterMs <= 0 || criticalSince === undefined) continue;
      if (clock.now() - criticalSince <= Math.max(afterMs, MIN_CRITICAL_MS)) continue;
      this.deregisterService(service).then(
        (removed) => {
          if (!removed) return;
          log.warn({ service, check }, "deregistered a service that was critical for too long");
          this.reaped.emit(service);
        },
        (error: unknown) =>
          log.warn({ service, reason: messageOf(error) }, "cannot deregister a critical service"),
      );
    }
  }
}
