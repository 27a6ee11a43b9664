import type { LocalState } from "../catalog/local-state.js";

/** Consul's floor for `deregister_critical_service_after`, and how often it looks. */
const MIN_CRITICAL_MS = 60_000;
export const REAP_INTERVAL_MS = 30_000;

/** The services that have been critical for too long, each with the ID of a check that says so. */
export function overdueServices(local: LocalState, now: number): Map<string, string> {
  const overdue = new Map<string, string>();
  for (const { definition, criticalSince } of local.checks.values()) {
    const { id, serviceId, deregisterCriticalServiceAfterMs: afterMs = 0 } = definition;
    if (!serviceId || afterMs <= 0 || criticalSince === undefined) continue;
    if (now - criticalSince > Math.max(afterMs, MIN_CRITICAL_MS)) overdue.set(serviceId, id);
  }
  return overdue;
}
