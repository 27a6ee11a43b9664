import type { ConnectionOptions } from "node:tls";
import type { CheckResult, Probe } from "../catalog/definitions.js";
import type { Clock } from "../runtime/clock.js";

export type ProbeOf<Kind extends Probe["kind"]> = Extract<Probe, { kind: Kind }>;

/** What one run of a periodic check is given. */
export interface Attempt {
  readonly clock: Clock;
  /** Fires at the timeout, when the check is stopped, and after the run. Sockets are tied to it. */
  readonly signal: AbortSignal;
  readonly timeoutMs: number;
  readonly outputMaxSize: number;
  /** The agent's current CA and certificate, and the node's name, if checks are to use them. */
  readonly agentTls?: () => ConnectionOptions;
}

/** A run that throws is critical, with the error's message as its output. */
export interface Outcome extends CheckResult {
  /** Takes effect whatever the thresholds are. */
  immediate?: boolean;
}
