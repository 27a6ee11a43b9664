// Loaded at the first `agent.metrics()`.
import { describe, gauge, histogram, totalsOf } from "../agent/metrics/describe.js";
import type { Figures } from "../agent/metrics/figures.js";
import type { Counters } from "../runtime/counters.js";
import type { Metrics } from "./types/observing.js";

export { prometheusText } from "../agent/metrics/prometheus.js";

/** What the application's thread counts. Each is shown from 0, so that a rate sees its first event. */
const LIBRARY_TOTALS = [
  "discovery_reads",
  "discovery_reads_stale",
  "discovery_reads_failed",
  "discovery_updates",
  "calls",
  "calls_failed",
  "call_retries",
  "call_retries_refused",
  "instances_set_aside",
  "locks_acquired",
  "locks_released",
  "locks_lost",
  "worker_failures",
];

export function metricsOf(engine: Figures, library: Counters): Metrics {
  const locksHeld = library.get("locks_acquired") - library.get("locks_released") - library.get("locks_lost");
  return {
    ...describe(engine),
    ...totalsOf(LIBRARY_TOTALS.map((name) => [name, library.get(name)])),
    tsagent_locks_held: gauge("Locks that this application holds.", locksHeld),
    tsagent_call_attempt_duration_seconds: histogram(
      "Attempts of `fetch` and `call` at one instance, until it answers or fails.",
      new Map(library.latencies()).get("call_attempt"),
    ),
  };
}
