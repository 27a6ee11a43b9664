import type { CheckDefinition, CheckResult } from "../../src/catalog/definitions.js";
import { startPeriodicCheck } from "../../src/checks/periodic.js";
import { defer } from "../support/cleanup.js";
import { manualContext } from "../support/context.js";
import { eventually } from "../support/eventually.js";

export const INTERVAL_MS = 5_000;

/** A check on a virtual clock, whose first run is due at once. */
export function manualCheck(probe, definition: Partial<CheckDefinition> = {}, options = {}) {
  const context = { ...manualContext(), random: () => 0 };
  const results: CheckResult[] = [];
  const stop = startPeriodicCheck(
    context,
    { id: "under-test", ...definition, probe: { intervalMs: INTERVAL_MS, ...probe } },
    { outputMaxSize: 4096, ...options },
    (result) => results.push(result),
  );
  defer(stop);
  const fireTimer = () => context.clock.fireNext(Infinity);
  /** Starts the next run. If `timeOutAfter` is given, the timeout strikes once it has settled. */
  const run = async (timeOutAfter?: () => unknown) => {
    const runs = context.counters.get("check_runs");
    const reported = results.length;
    fireTimer();
    if (timeOutAfter) await Promise.resolve(timeOutAfter()).then(fireTimer);
    await eventually(() => context.counters.get("check_runs") > runs);
    return results[reported];
  };
  return { ...context, results, stop, run };
}

export const runCheck = (...args: Parameters<typeof manualCheck>) => manualCheck(...args).run();
