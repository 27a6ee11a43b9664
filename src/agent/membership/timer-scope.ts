import type { Cancel, Clock } from "../../runtime/clock.js";

/** A clock whose timers can all be stopped at once, so that no part of gossip needs a clean-up of its own. */
export class TimerScope implements Clock {
  readonly #clock: Clock;
  readonly #cancels = new Set<Cancel>();
  #stopped = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  now(): number {
    return this.#clock.now();
  }

  wallNow(): number {
    return this.#clock.wallNow();
  }

  after(ms: number, run: () => void): Cancel {
    if (this.#stopped) return () => {};
    const cancel = this.#clock.after(ms, () => {
      this.#cancels.delete(cancel);
      run();
    });
    this.#cancels.add(cancel);
    return () => {
      this.#cancels.delete(cancel);
      cancel();
    };
  }

  stop(): void {
    this.#stopped = true;
    for (const cancel of this.#cancels) cancel();
    this.#cancels.clear();
  }
}
