import type { Clock } from "../runtime/clock.js";
import { LruMap } from "../runtime/lru-map.js";

/** A service that is asked for this often within the window costs the servers less as a stream. */
export const OFTEN = 5;
const WINDOW_MS = 60_000;
const MAX_COUNTED_NAMES = 1024;

/** Counts the questions for each name. */
export class FrequentNames {
  readonly #clock: Clock;
  readonly #counts = new LruMap<string, { since: number; count: number }>(MAX_COUNTED_NAMES);

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /**
   * Whether, with this question, the name is asked often. Its count then starts again: with more such names than
   * streams are kept for, each question would otherwise open one and close another.
   */
  note(name: string): boolean {
    const now = this.#clock.now();
    let tally = this.#counts.get(name);
    if (!tally || now - tally.since > WINDOW_MS) this.#counts.set(name, (tally = { since: now, count: 0 }));
    return ++tally.count % OFTEN === 0;
  }
}
