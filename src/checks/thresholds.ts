import type { CheckDefinition, CheckStatus } from "../catalog/definitions.js";

type Limits = Pick<
  CheckDefinition,
  "successBeforePassing" | "failuresBeforeWarning" | "failuresBeforeCritical"
>;

/** Holds a status back until it has come often enough in a row. A warning counts as a success. */
export class Thresholds {
  readonly #limits: Limits;
  // As in Consul, the very first result counts at once, whichever it is.
  #successes = Infinity;
  #failures = Infinity;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  /** The status to report after this result, if any. */
  record(status: CheckStatus): CheckStatus | undefined {
    const { successBeforePassing = 0, failuresBeforeWarning, failuresBeforeCritical = 0 } = this.#limits;
    if (status !== "critical") {
      this.#failures = 0;
      this.#successes++;
      return this.#successes >= successBeforePassing ? status : undefined;
    }
    this.#successes = 0;
    this.#failures++;
    if (this.#failures >= failuresBeforeCritical) return "critical";
    return failuresBeforeWarning && this.#failures >= failuresBeforeWarning ? "warning" : undefined;
  }
}
