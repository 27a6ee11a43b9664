import { type Clock, systemClock } from "./clock.js";
import { Counters } from "./counters.js";
import { type Logger, silentLogger } from "./logger.js";
import type { Random } from "./random.js";
import { asConfigKey, type SettingNamer } from "./setting-error.js";

/** What every part of one agent is handed in place of process-wide state. */
export interface Context {
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Logger;
  readonly counters: Counters;
  /** For `explain`, wherever an error becomes text that a user reads. */
  readonly nameSetting: SettingNamer;
}

export function createContext(overrides: Partial<Context> = {}): Context {
  return {
    clock: overrides.clock ?? systemClock,
    random: overrides.random ?? Math.random,
    log: overrides.log ?? silentLogger,
    counters: overrides.counters ?? new Counters(),
    nameSetting: overrides.nameSetting ?? asConfigKey,
  };
}
