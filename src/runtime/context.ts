import { type Clock, systemClock } from "./clock.js";
import { Counters } from "./counters.js";
import { type Logger, silentLogger } from "./logger.js";
import type { Random } from "./random.js";

/** What every part of one agent is handed in place of process-wide state. */
export interface Context {
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Logger;
  readonly counters: Counters;
}

export function createContext(overrides: Partial<Context> = {}): Context {
  return {
    clock: overrides.clock ?? systemClock,
    random: overrides.random ?? Math.random,
    log: overrides.log ?? silentLogger,
    counters: overrides.counters ?? new Counters(),
  };
}
