import type { Clock } from "../../runtime/clock.js";

const RETRIES_PER_REQUEST = 0.2;
/** So that a caller with little traffic can retry at all. */
const SPARE_RETRIES = 20;
/** Both counts fade over about this long, so a long calm does not save up for a storm. */
const WINDOW_MS = 10_000;

/** Holds retries to a share of recent requests, so that they cannot multiply an outage. */
export class RetryBudget {
  readonly #clock: Clock;
  #requests = 0;
  #retries = 0;
  #fadedAt: number;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#fadedAt = clock.now();
  }

  noteRequest(): void {
    this.#fade();
    this.#requests++;
  }

  /** Takes one retry, if there is one. */
  spend(): boolean {
    this.#fade();
    if (this.#retries + 1 > SPARE_RETRIES + RETRIES_PER_REQUEST * this.#requests) return false;
    this.#retries++;
    return true;
  }

  #fade(): void {
    const now = this.#clock.now();
    const left = Math.exp((this.#fadedAt - now) / WINDOW_MS);
    this.#requests *= left;
    this.#retries *= left;
    this.#fadedAt = now;
  }
}
