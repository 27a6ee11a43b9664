import type { ItemKind } from "../catalog/backlog.js";
import type {
  CheckDefinition,
  CheckResult,
  NamedCheck,
  NamedService,
  ServiceDefinition,
  Source,
} from "../catalog/definitions.js";
import type { LocalService, LocalState } from "../catalog/local-state.js";
import type { Journal } from "../store/journal.js";
import { demandSendable, nameCheck, nameService } from "../catalog/validate.js";
import type { CheckRunner } from "../checks/runner.js";
import { type LastResult, UNKNOWN_RESULT } from "../checks/stored-results.js";
import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import { asConfigKey, spell } from "../runtime/setting-error.js";
import { Topic } from "../runtime/topic.js";
import { demandRoom } from "./capacity.js";
import {
  configuredSteps,
  demandSameSpelling,
  demandScriptsAllowed,
  itemsOf,
  scriptBan,
} from "./configured.js";
import { overdueServices, REAP_INTERVAL_MS } from "./critical-services.js";
import { maintenanceCheck, maintenanceCheckId } from "./maintenance.js";
import type { AgentSettings } from "./settings.js";
import { type Step, type Stored, StoredRegistrations } from "./stored-registrations.js";

export interface RegistryOptions {
  local: LocalState;
  runner: CheckRunner;
  journal: Journal | undefined;
  settings: AgentSettings;
}

export interface SavedService extends Stored<NamedService> {
  isUnconfirmed: boolean;
}

export interface SavedCheck extends Stored<NamedCheck> {
  result: LastResult;
}

/**
 * The one way to change what this node owns. A call takes effect before it returns, and resolves once it is on the
 * disk. None waits for the servers: `LocalState.synced` does.
 */
export class Registry {
  /** The ID of a service that was removed for being critical too long. */
  readonly reaped = new Topic<string>();
  /** The ID of a check whose `savedCheck` has a new result. */
  readonly checkProgressed: Topic<string>;
  readonly #context: Context;
  readonly #options: RegistryOptions;
  readonly #local: LocalState;
  readonly #stored: StoredRegistrations | undefined;
  #stopReaping: Cancel | undefined;
  #closed = false;

  constructor(context: Context, options: RegistryOptions) {
    this.#context = context;
    this.#options = options;
    this.#local = options.local;
    this.#stored = options.journal && new StoredRegistrations(options.journal, context.log);
    this.checkProgressed = options.runner.progressed;
  }

  /** Loads the configured entries, and the stored ones that they do not shadow. */
  start(configured: Step[]): void {
    for (const step of configured) this.#apply(step);
    const { services = [], checks = [] } = this.#stored?.restore(configured) ?? {};
    // The application restarted with us, and its new release may no longer serve what it registered through the library.
    for (const { definition, source } of services)
      this.#local.putService(definition, source, source === "library");
    for (const check of checks) this.#restoreCheck(check);
    this.#options.runner.pruneStoredResults();
    this.#stopReaping = repeat(
      this.#context.clock,
      () => REAP_INTERVAL_MS,
      () => this.#reap(),
    );
  }

  savedService(id: string): SavedService | undefined {
    const service = this.#local.services.get(id);
    return (
      service && {
        definition: service.definition,
        source: service.source,
        isUnconfirmed: service.isUnconfirmed,
      }
    );
  }

  savedCheck(id: string): SavedCheck | undefined {
    const check = this.#local.checks.get(id);
    return (
      check && {
        definition: check.definition,
        source: check.source,
        result: this.#options.runner.lastResult(id)!,
      }
    );
  }

  /** Goes on where an agent in this process died. What it had replaces what the data directory gave, which may lag. */
  takeOver({ services, checks }: { services: SavedService[]; checks: SavedCheck[] }): void {
    const keptServices = new Set(services.map(({ definition }) => definition.id));
    const keptChecks = new Set(checks.map(({ definition }) => definition.id));
    for (const [id, { source }] of this.#local.checks) {
      if (!keptChecks.has(id)) this.#stored?.storeRegardless({ source, removedCheckIds: [id] });
      this.#options.runner.remove(id);
    }
    for (const [id, { source }] of this.#local.services) {
      if (keptServices.has(id)) continue;
      this.#stored?.storeRegardless({ source, removedServiceId: id });
      this.#local.removeService(id);
    }
    for (const { definition, source, isUnconfirmed } of services)
      this.#local.putService(definition, source, isUnconfirmed);
    for (const { definition, source, result } of checks) {
      this.#stored?.storeRegardless({ source, checks: [definition] });
      this.#putCheck(definition, source, result);
    }
  }

  /** Resolves to the service's ID. Checks that it already has are kept, unless `replaceChecks` is set. */
  async registerService(
    definition: ServiceDefinition,
    source: Source,
    replaceChecks = false,
  ): Promise<string> {
    const { service, checks } = nameService(definition);
    demandScriptsAllowed(checks, source, this.#options.settings);
    const given = new Set(checks.map(({ id }) => id));
    const others = this.#checksOf(service.id).filter(({ id }) => !given.has(id));
    const stays = ({ probe }: NamedCheck): boolean => !replaceChecks || probe.kind === "maintenance";
    demandSendable(service, [...checks, ...others.filter(stays)]);
    const removedCheckIds = others.filter((check) => !stays(check)).map(({ id }) => id);
    await this.#register({ source, service, checks, removedCheckIds });
    return service.id;
  }

  /** Resolves to whether there was such a service. Its checks go with it. */
  async deregisterService(id: string): Promise<boolean> {
    this.#demandOpen();
    const service = this.#local.services.get(id);
    if (!service) return false;
    await this.#enforce({
      source: service.source,
      removedServiceId: id,
      removedCheckIds: [...service.checkIds],
    });
    return true;
  }

  /** Resolves to the check's ID. */
  async registerCheck(definition: CheckDefinition, source: Source): Promise<string> {
    const check = nameCheck(definition);
    demandScriptsAllowed([check], source, this.#options.settings);
    if (check.serviceId) {
      const others = this.#checksOf(check.serviceId).filter(({ id }) => id !== check.id);
      demandSendable(this.#demandService(check.serviceId).definition, [check, ...others]);
    }
    await this.#register({ source, checks: [check] });
    return check.id;
  }

  /** Resolves to whether there was such a check. */
  async deregisterCheck(id: string): Promise<boolean> {
    this.#demandOpen();
    const check = this.#local.checks.get(id);
    if (!check) return false;
    await this.#enforce({ source: check.source, removedCheckIds: [id] });
    return true;
  }

  /** A TTL check's heartbeat. NOT_FOUND for an unknown check, INVALID_ARGUMENT for one of another kind. */
  updateCheck(id: string, result: CheckResult): Promise<void> {
    return this.#options.runner.update(id, result);
  }

  /** Of one service, or of the whole node if `serviceId` is empty. Enabling it twice keeps the first reason. */
  async setMaintenance(
    serviceId: string,
    request: { enable: boolean; reason?: string; token?: string },
    source: Source,
  ): Promise<void> {
    this.#demandOpen();
    const service = serviceId ? this.#demandService(serviceId) : undefined;
    const id = maintenanceCheckId(serviceId);
    if (request.enable === this.#local.checks.has(id)) return;
    if (!request.enable) return this.#enforce({ source, removedCheckIds: [id] });
    demandSameSpelling({ kind: "check", id }, this.#local.spellingOf({ kind: "check", id }));
    const token = request.token || service?.definition.token;
    return this.#enforce({ source, checks: [nameCheck(maintenanceCheck(serviceId, request.reason, token))] });
  }

  /** Validates the new entries, and returns what replaces the configured ones by them. */
  prepareReload(settings: AgentSettings): () => Promise<void> {
    const { services, checks } = this.#local;
    const steps = configuredSteps({ ...settings, scriptChecks: this.#options.settings.scriptChecks });
    return async () => {
      for (const step of steps) this.#apply(step);
      const serviceIds = new Set(steps.map((step) => step.service?.id));
      const checkIds = new Set(steps.flatMap((step) => step.checks?.map(({ id }) => id)));
      // As at the start, a configured ID also wins over one that differs from it only in case.
      const dropped = (
        kind: ItemKind,
        entries: ReadonlyMap<string, { source: Source }>,
        kept: Set<unknown>,
      ): string[] =>
        [...entries]
          .filter(([id, { source }]) =>
            source === "config" ? !kept.has(id) : this.#local.spellingOf({ kind, id }) !== id,
          )
          .map(([id]) => id);
      // A service that was not configured at the start gets its stored checks now, maintenance among them.
      for (const stored of this.#stored?.checks() ?? []) {
        const { id, serviceId } = stored.definition;
        const isPresent = this.#local.spellingOf({ kind: "check", id }) !== undefined;
        if (serviceId && serviceIds.has(serviceId) && !isPresent) this.#restoreCheck(stored);
      }
      await Promise.all([
        ...dropped("service", services, serviceIds).map((id) => this.deregisterService(id)),
        ...dropped("check", checks, checkIds).map((id) => this.deregisterCheck(id)),
      ]);
    };
  }

  /** Refuses further changes. Heartbeats still count, so that an application can drain undisturbed. */
  close(): void {
    this.#closed = true;
    this.#stopReaping?.();
  }

  /** A registration that cannot be stored is refused, since its caller counts on it to outlive a restart. */
  async #register(step: Step): Promise<void> {
    this.#demandOpen();
    demandRoom(this.#local, step);
    for (const item of itemsOf(step)) demandSameSpelling(item, this.#local.spellingOf(item));
    const hasWritten = this.#stored?.store(step);
    this.#apply(step);
    if (hasWritten) await this.#stored?.flushed();
  }

  /** A removal or maintenance takes effect whatever the state of the disk. */
  async #enforce(step: Step): Promise<void> {
    this.#apply(step);
    this.#stored?.storeRegardless(step);
    await this.#stored?.flushed().catch(() => {});
  }

  #apply({ source, service, checks = [], removedServiceId, removedCheckIds = [] }: Step): void {
    const { runner } = this.#options;
    if (service) this.#local.putService(service, source);
    for (const check of checks) this.#putCheck(check, source, runner.takeStoredResult(check));
    for (const id of removedCheckIds) runner.remove(id);
    if (removedServiceId) this.#local.removeService(removedServiceId);
  }

  /** Its `status` was for the time of its registration, so it starts critical unless a result is stored. */
  #restoreCheck({ definition, source }: Stored<NamedCheck>): void {
    this.#putCheck(definition, source, this.#options.runner.takeStoredResult(definition) ?? UNKNOWN_RESULT);
  }

  #putCheck(check: NamedCheck, source: Source, earlier: LastResult | undefined): void {
    // A stored script check may be forbidden by today's settings. It stays, critical, so that its service cannot pass.
    const ban = scriptBan(check, source, this.#options.settings);
    if (!ban) return this.#options.runner.put(check, source, earlier);
    this.#local.putCheck(check, source);
    this.#local.recordResult(check.id, { status: "critical", output: spell(ban, asConfigKey) });
  }

  #demandOpen(): void {
    if (this.#closed) throw new TsagentError("CLOSED", "the agent is leaving");
  }

  #demandService(id: string): LocalService {
    const service = this.#local.services.get(id);
    if (!service) throw new TsagentError("NOT_FOUND", `ServiceID ${JSON.stringify(id)} does not exist`);
    return service;
  }

  #checksOf(serviceId: string): NamedCheck[] {
    return this.#local.checksOf(serviceId).map(({ definition }) => definition);
  }

  #reap(): void {
    const { clock, log } = this.#context;
    for (const [service, check] of overdueServices(this.#local, clock.now())) {
      void this.deregisterService(service);
      log.warn({ service, check }, "deregistered a service that was critical for too long");
      this.reaped.emit(service);
    }
  }
}
