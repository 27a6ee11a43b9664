import type { NamedCheck, NamedService, Source } from "../catalog/definitions.js";
import type { Edit } from "../store/journal-format.js";
import type { Journal } from "../store/journal.js";
import type { Logger } from "../runtime/logger.js";

interface Stored<Definition> {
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

/** What a step changes in the data directory. */
export function editsOf(journal: Journal, step: Step): Edit[] {
  const { source, service, checks = [], removedServiceId, removedCheckIds = [] } = step;
  const kept = source === "api" || source === "library";
  const put = (prefix: string, definition: { id: string }): Edit => [
    prefix + definition.id,
    kept ? { source, definition } : null,
  ];
  const edits: Edit[] = [
    ...(service ? [put(SERVICE, service)] : []),
    ...checks.map((check) => put(CHECK, check)),
    ...(removedServiceId ? [[SERVICE + removedServiceId, null] as const] : []),
    ...removedCheckIds.map((id): Edit => [CHECK + id, null]),
  ];
  return edits.filter(([key, value]) => value !== null || journal.entries.has(key));
}

/** The configured steps, followed by the stored entries whose IDs they do not claim. */
export function restoredSteps(journal: Journal, configured: Step[], log: Logger): Step[] {
  const serviceIds = new Set(configured.map(({ service }) => service?.id));
  const checkIds = new Set(configured.flatMap(({ checks = [] }) => checks.map(({ id }) => id)));
  const services = valuesUnder<NamedService>(journal, SERVICE).filter(
    ({ definition }) => !serviceIds.has(definition.id),
  );
  const checks = valuesUnder<NamedCheck>(journal, CHECK).filter(
    ({ definition }) => !checkIds.has(definition.id),
  );

  const steps = [...configured];
  for (const { source, definition } of services) {
    serviceIds.add(definition.id);
    steps.push({ source, service: definition });
  }
  for (const { source, definition } of checks) {
    if (!definition.serviceId || serviceIds.has(definition.serviceId))
      steps.push({ source, checks: [definition] });
    else
      log.warn(
        { check: definition.id, service: definition.serviceId },
        "a stored check has lost its service",
      );
  }
  return steps;
}

function valuesUnder<Definition>(journal: Journal, prefix: string): Stored<Definition>[] {
  return [...journal.entries]
    .filter(([key]) => key.startsWith(prefix))
    .map(([, value]) => value as Stored<Definition>);
}
