import type { NamedCheck, NamedService, Source } from "../catalog/definitions.js";
import type { Logger } from "../runtime/logger.js";
import type { Edit } from "../store/journal-format.js";
import type { Journal } from "../store/journal.js";

export interface Stored<Definition> {
  source: Source;
  definition: Definition;
}

/** One step of the registry, which is stored and applied as a whole. */
export interface Step {
  source: Source;
  service?: NamedService;
  checks?: NamedCheck[];
  removedServiceId?: string;
  removedCheckIds?: string[];
}

const SERVICE = "service/";
const CHECK = "check/";

/** The registrations in the data directory. Configured entries are never stored. */
export class StoredRegistrations {
  readonly #journal: Journal;
  readonly #log: Logger;
  /** Stored keys that lost at the start to an ID that differs at most in case, by their lower case. */
  readonly #shadowed = new Map<string, string[]>();

  constructor(journal: Journal, log: Logger) {
    this.#journal = journal;
    this.#log = log;
  }

  /** The stored entries whose IDs no configured entry has. The catalog ignores case in IDs, so this does too. */
  restore(configured: Step[]): { services: Stored<NamedService>[]; checks: Stored<NamedCheck>[] } {
    const taken = new Set(configured.flatMap((step) => editsOf(step).map(([key]) => key.toLowerCase())));
    const services: Stored<NamedService>[] = [];
    const checks: Stored<NamedCheck>[] = [];
    // From the last, so that the later of two spellings wins.
    for (const [key, value] of [...this.#journal.entries].reverse()) {
      const folded = key.toLowerCase();
      if (taken.has(folded)) this.#shadowed.set(folded, [...(this.#shadowed.get(folded) ?? []), key]);
      else if (key.startsWith(SERVICE)) services.push(value as Stored<NamedService>);
      else if (key.startsWith(CHECK)) checks.push(value as Stored<NamedCheck>);
      taken.add(folded);
    }

    const serviceIds = new Set(configured.map(({ service }) => service?.id));
    for (const { definition } of services) serviceIds.add(definition.id);
    const hasOwner = ({ definition: { id, serviceId } }: Stored<NamedCheck>): boolean => {
      if (!serviceId || serviceIds.has(serviceId)) return true;
      this.#log.warn({ check: id, service: serviceId }, "a stored check has lost its service");
      return false;
    };
    return { services: services.reverse(), checks: checks.reverse().filter(hasOwner) };
  }

  checks(): Stored<NamedCheck>[] {
    return [...this.#journal.entries]
      .filter(([key]) => key.startsWith(CHECK))
      .map(([, value]) => value as Stored<NamedCheck>);
  }

  /** Whether it differs from what is stored. Throws STORAGE_FAILED if the disk does not take it. */
  store(step: Step): boolean {
    return this.#journal.append(this.#withShadowed(editsOf(step)));
  }

  storeRegardless(step: Step): void {
    this.#journal.appendRegardless(this.#withShadowed(editsOf(step)));
  }

  flushed(): Promise<void> {
    return this.#journal.flushed();
  }

  /** A shadowed entry goes when the one that shadows it is replaced or removed, or it would return at a restart. */
  #withShadowed(edits: Edit[]): Edit[] {
    const removals = edits.flatMap(([key]) =>
      (this.#shadowed.get(key.toLowerCase()) ?? [])
        .filter((other) => other !== key)
        .map((other): Edit => [other, null]),
    );
    return [...removals, ...edits].filter(([key, value]) => value !== null || this.#journal.entries.has(key));
  }
}

function editsOf({ source, service, checks = [], removedServiceId, removedCheckIds = [] }: Step): Edit[] {
  const put = (prefix: string, definition: { id: string }): Edit => [
    prefix + definition.id,
    source === "config" ? null : { source, definition },
  ];
  return [
    ...(service ? [put(SERVICE, service)] : []),
    ...checks.map((check) => put(CHECK, check)),
    ...(removedServiceId ? [[SERVICE + removedServiceId, null] as const] : []),
    ...removedCheckIds.map((id): Edit => [CHECK + id, null]),
  ];
}
