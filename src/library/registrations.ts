import type { Item } from "../catalog/backlog.js";
import type { CheckResult, CheckStatus } from "../catalog/definitions.js";
import type { Cancel } from "../runtime/clock.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { startFunctionCheck } from "./function-check.js";
import type { ReadCheck, ReadService } from "./input/definitions.js";
import { argument, OPTIONS, optionalText, waitOptions } from "./input/readers.js";
import type { EngineLink } from "./link.js";
import type { Check, Service } from "./types/services.js";

interface Registration extends ReadService {
  /** The reason, while the service is in maintenance. */
  maintenance?: string;
  /** Set while the agent has dropped the service for being critical too long. */
  isReaped?: boolean;
  /** Set while a reaped service is being registered again. */
  returning?: Promise<void>;
  /** For a service that was found rather than registered: resolves once the agent has been told that it is served. */
  confirming?: Promise<void>;
  /** Set while a call that replaces or removes it is in flight. Registering it again then would undo that call. */
  isOutgoing?: boolean;
}

/** The application's services and checks: their handles, their functions, and their return after being reaped. */
export class Registrations {
  readonly #link: EngineLink;
  readonly #services = new Map<string, Registration>();
  readonly #functions = new Map<string, Cancel>();
  #isClosed = false;

  constructor(link: EngineLink) {
    this.#link = link;
  }

  async addService(given: ReadService): Promise<Service> {
    const { id, name } = given.service;
    await this.#whileOutgoing(id, this.#register(given));
    const old = this.#services.get(id);
    this.#forgetService(id);
    this.#services.set(id, { ...given, maintenance: old?.isReaped ? undefined : old?.maintenance });
    for (const check of given.checks) this.#startFunction(check);
    return this.#serviceHandle(id, name);
  }

  async addCheck(check: ReadCheck): Promise<Check> {
    await this.#link.call("registerCheck", check.definition);
    this.#startFunction(check);
    return this.#checkHandle(check.definition.id, "");
  }

  async findService(id: string): Promise<Service | undefined> {
    const found = await this.#link.call("service", id);
    if (found && !this.#services.has(id)) {
      const maintenance = found.checks.find(({ probe }) => probe.kind === "maintenance");
      const checks = found.checks
        .filter((check) => check !== maintenance)
        .map((definition) => ({ definition }));
      this.#services.set(id, {
        service: found.service,
        checks,
        maintenance: maintenance?.notes,
        confirming: this.#confirm(id),
      });
    }
    const known = this.#services.get(id);
    return known && (found || known.isReaped) ? this.#serviceHandle(id, known.service.name) : undefined;
  }

  async findCheck(id: string): Promise<Check | undefined> {
    const found = await this.#link.call("check", id);
    return found && this.#checkHandle(id, found.serviceId ?? "");
  }

  noteReaped(id: string): void {
    const registration = this.#services.get(id);
    if (registration) registration.isReaped = true;
  }

  close(): void {
    this.#isClosed = true;
    for (const id of this.#functions.keys()) this.#stopFunction(id);
  }

  /** An application that keeps a stored service's handle still serves it. One that deregisters it at once does not. */
  async #confirm(id: string): Promise<void> {
    await new Promise((resolve) => setImmediate(resolve));
    const registration = this.#services.get(id);
    // Calls are carried out in order, so those that follow need not wait for its answer.
    if (registration && !registration.isOutgoing) this.#link.call("confirm", id).catch(() => {});
  }

  #serviceHandle(id: string, name: string): Service {
    const maintain = async (enable: boolean, reason?: string): Promise<void> => {
      const registration = this.#services.get(id);
      if (!registration?.isReaped) await this.#link.call("maintain", { serviceId: id, enable, reason });
      if (registration) registration.maintenance = enable ? (registration.maintenance ?? reason) : undefined;
    };
    return {
      ...this.#handle(
        { kind: "service", id },
        (result) => this.#heartbeat(id, this.#ttlCheckIds(id), result),
        () => this.#forgetService(id),
      ),
      name,
      enableMaintenance: async (reason) => maintain(true, optionalText(reason, argument("reason"))),
      disableMaintenance: () => maintain(false),
    };
  }

  #checkHandle(id: string, serviceId: string): Check {
    const forget = (): void => {
      this.#stopFunction(id);
      const owner = this.#services.get(serviceId);
      if (owner) owner.checks = owner.checks.filter(({ definition }) => definition.id !== id);
    };
    return this.#handle({ kind: "check", id }, (result) => this.#heartbeat(serviceId, [id], result), forget);
  }

  #handle(item: Item, heartbeat: (result: CheckResult) => Promise<void>, forget: () => void): Check {
    const report = (status: CheckStatus) => async (output?: string) =>
      heartbeat({ status, output: optionalText(output, argument("output")) });
    return {
      id: item.id,
      pass: report("passing"),
      warn: report("warning"),
      fail: report("critical"),
      synced: async (options) => {
        const { signal } = waitOptions(options, OPTIONS);
        const confirming = item.kind === "service" && this.#services.get(item.id)?.confirming;
        if (confirming) await confirming;
        await this.#link.call("synced", item, signal);
      },
      deregister: async () => {
        const removal = this.#link.call("deregister", item);
        await (item.kind === "service" ? this.#whileOutgoing(item.id, removal) : removal);
        forget();
      },
    };
  }

  #ttlCheckIds(serviceId: string): string[] {
    const subject = `the service ${JSON.stringify(serviceId)}`;
    const checks = this.#services.get(serviceId)?.checks;
    if (!checks) throw new TsagentError("NOT_FOUND", `${subject} has been deregistered`);
    const ids = checks
      .filter((check) => check.definition.probe.kind === "ttl" && !check.function)
      .map(({ definition }) => definition.id);
    if (ids.length > 0) return ids;
    throw new TsagentError(
      "INVALID_ARGUMENT",
      `${subject} takes no heartbeats: register it with check: { ttl }`,
    );
  }

  async #heartbeat(serviceId: string, checkIds: string[], result: CheckResult): Promise<void> {
    try {
      await this.#link.call("heartbeat", { checkIds, result });
    } catch (error) {
      const registration = this.#services.get(serviceId);
      if (!hasCode(error, "NOT_FOUND") || !registration?.isReaped || registration.isOutgoing) throw error;
      // A service that is still failing stays out.
      if (result.status === "critical") return;
      registration.returning ??= this.#bringBack(registration);
      await registration.returning;
      await this.#link.call("heartbeat", { checkIds, result });
    }
  }

  async #bringBack(registration: Registration): Promise<void> {
    const { service, maintenance: reason } = registration;
    try {
      await this.#register(registration);
      if (reason !== undefined)
        await this.#link.call("maintain", { serviceId: service.id, enable: true, reason });
      registration.isReaped = false;
    } finally {
      registration.returning = undefined;
    }
  }

  async #whileOutgoing(serviceId: string, change: Promise<void>): Promise<void> {
    const registration = this.#services.get(serviceId);
    if (registration) registration.isOutgoing = true;
    await change.catch((error: unknown) => {
      if (registration) registration.isOutgoing = false;
      throw error;
    });
  }

  #register({ service, checks }: ReadService): Promise<void> {
    return this.#link.call("register", { service, checks: checks.map(({ definition }) => definition) });
  }

  #forgetService(id: string): void {
    for (const { definition } of this.#services.get(id)?.checks ?? []) this.#stopFunction(definition.id);
    this.#services.delete(id);
  }

  #startFunction({ definition, function: check }: ReadCheck): void {
    const { id, serviceId = "" } = definition;
    this.#stopFunction(id);
    if (!check || this.#isClosed) return;
    // A result that cannot be delivered needs no handling: the TTL runs out, and the check turns critical.
    const report = (result: CheckResult): void =>
      void this.#heartbeat(serviceId, [id], result).catch(() => {});
    this.#functions.set(id, startFunctionCheck(definition, check, report));
  }

  #stopFunction(id: string): void {
    this.#functions.get(id)?.();
    this.#functions.delete(id);
  }
}
