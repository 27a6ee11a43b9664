import type { NamedCheck, Source } from "../catalog/definitions.js";
import { nameCheck, nameService } from "../catalog/validate.js";
import { TsagentError } from "../runtime/errors.js";
import type { Settings } from "./settings.js";
import type { Step } from "./stored-registrations.js";

/** Validates the configured services and checks as a whole, before any of them takes effect. */
export function configuredSteps(settings: Settings): Step[] {
  const services = (settings.services ?? []).map(nameService);
  const loneChecks = (settings.checks ?? []).map(nameCheck);
  const serviceIds = new Set(services.map(({ service }) => service.id));
  for (const { id, serviceId } of loneChecks) {
    if (!serviceId || serviceIds.has(serviceId)) continue;
    const problem = `check ${JSON.stringify(id)} names the service ${JSON.stringify(serviceId)}, which is not configured`;
    throw new TsagentError("INVALID_CONFIG", problem);
  }
  const steps = [...services, { checks: loneChecks }].map((entries) => ({
    source: "config" as const,
    ...entries,
  }));
  for (const { checks } of steps) demandScriptsAllowed(checks, "config", settings);
  return steps;
}

/** A script check runs a command of the registrant's choosing, so HTTP needs its own permission. */
export function demandScriptsAllowed(checks: NamedCheck[], source: Source, { scriptChecks }: Settings): void {
  if (scriptChecks === "all" || (scriptChecks === "local" && source !== "api")) return;
  if (!checks.some((check) => check.probe.kind === "script")) return;
  throw new TsagentError(
    "UNSUPPORTED",
    source === "api"
      ? "Scripts are disabled on this agent from remote calls; to enable, configure 'enable_script_checks' to true"
      : "Scripts are disabled on this agent; to enable, configure 'enable_script_checks' or 'enable_local_script_checks' to true",
  );
}
