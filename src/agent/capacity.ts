import type { LocalState } from "../catalog/local-state.js";
import { TsagentError } from "../runtime/errors.js";
import type { Step } from "./stored-registrations.js";

const MAX_SERVICES = 10_000;
const MAX_CHECKS = 50_000;
/** Removals pile up while no server answers. */
const MAX_BACKLOG = 2 * (MAX_SERVICES + MAX_CHECKS);

export function demandRoom(local: LocalState, { service, checks = [] }: Step): void {
  const refuse = (problem: string): never => {
    throw new TsagentError("LIMIT_EXCEEDED", problem);
  };
  const newServices = service && !local.services.has(service.id) ? 1 : 0;
  const newChecks = checks.filter(({ id }) => !local.checks.has(id)).length;
  if (newServices + newChecks === 0) return;
  if (local.services.size + newServices > MAX_SERVICES)
    refuse(`an agent holds at most ${MAX_SERVICES} services`);
  if (local.checks.size + newChecks > MAX_CHECKS) refuse(`an agent holds at most ${MAX_CHECKS} checks`);
  if (local.backlog.size >= MAX_BACKLOG) refuse(`${MAX_BACKLOG} changes are already waiting for the servers`);
}
