import type { Item } from "../catalog/backlog.js";
import type { NamedCheck, Source } from "../catalog/definitions.js";
import { catalogKeyOf } from "../catalog/local-state.js";
import { nameCheck, nameService } from "../catalog/validate.js";
import { TsagentError } from "../runtime/errors.js";
import { type Phrase, phrase, setting, SettingError } from "../runtime/setting-error.js";
import type { AgentSettings } from "./settings.js";
import type { Step } from "./stored-registrations.js";

/** How the rules are applied to one configured service or check. */
export interface Judge {
  /** For a rule about the definition itself. */
  alone<T>(definition: object, rule: () => T): T;
  /** For a rule that some other part of the configuration can meet. */
  inContext(definition: object, rule: () => void): void;
}

const PLAINLY: Judge = { alone: (_, rule) => rule(), inContext: (_, rule) => rule() };

/** Validates the configured services and checks as a whole, before any of them takes effect. */
export function configuredSteps(settings: AgentSettings, judge = PLAINLY): Step[] {
  const spellings = new Map<string, string>();
  const stepOf = (definition: object, name: () => Omit<Step, "source">): Step => {
    const step: Step = { source: "config", ...judge.alone(definition, name) };
    judge.inContext(definition, () => demandScriptsAllowed(step.checks ?? [], "config", settings));
    for (const item of itemsOf(step)) {
      judge.alone(definition, () => demandSameSpelling(item, spellings.get(catalogKeyOf(item))));
      spellings.set(catalogKeyOf(item), item.id);
    }
    return step;
  };
  const services = (settings.services ?? []).map((service) => stepOf(service, () => nameService(service)));
  const serviceIds = new Set(services.map(({ service }) => service!.id));
  const loneChecks = (settings.checks ?? []).map((definition) => {
    const check = stepOf(definition, () => ({ checks: [nameCheck(definition)] })).checks![0]!;
    judge.inContext(definition, () => demandServiceAmong(serviceIds, check));
    return check;
  });
  return [...services, { source: "config", checks: loneChecks }];
}

function demandServiceAmong(serviceIds: Set<string>, { id, serviceId }: NamedCheck): void {
  if (!serviceId || serviceIds.has(serviceId)) return;
  const problem = `check ${JSON.stringify(id)} names the service ${JSON.stringify(serviceId)}, which is not configured`;
  throw new TsagentError("INVALID_CONFIG", problem);
}

/** The service and the checks that a step registers. */
export function itemsOf({ service, checks = [] }: Step): Item[] {
  const items = checks.map(({ id }): Item => ({ kind: "check", id }));
  return service ? [{ kind: "service", id: service.id }, ...items] : items;
}

/** Two IDs that differ only in case would overwrite each other in the catalog, a passing check a critical one. */
export function demandSameSpelling({ kind, id }: Item, present: string | undefined): void {
  if (present === undefined || present === id) return;
  throw new TsagentError(
    "INVALID_ARGUMENT",
    `the ${kind} IDs ${JSON.stringify(id)} and ${JSON.stringify(present)} differ only in case, which the catalog ignores`,
  );
}

/** Why a check may not run, if so. A script is a command of the registrant's choosing, so HTTP needs its own switch. */
export function scriptBan(
  { probe }: NamedCheck,
  source: Source,
  { scriptChecks }: AgentSettings,
): Phrase | undefined {
  const allowed = scriptChecks === "all" || (scriptChecks === "local" && source !== "api");
  if (allowed || probe.kind !== "script") return undefined;
  return source === "api"
    ? phrase`Scripts are disabled on this agent from remote calls; to enable, configure 'enable_script_checks' to true`
    : phrase`Scripts are disabled on this agent; to enable, set ${setting("enable_local_script_checks")}`;
}

export function demandScriptsAllowed(checks: NamedCheck[], source: Source, settings: AgentSettings): void {
  for (const check of checks) {
    const ban = scriptBan(check, source, settings);
    if (ban) throw new SettingError("UNSUPPORTED", ban);
  }
}
