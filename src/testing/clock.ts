import type { Cancel, Clock } from "../runtime/clock.js";
import { Topic } from "../runtime/topic.js";
import { waitFor } from "../runtime/wait.js";

/** Taken now, as the timers are in real-timers.ts. */
const real = { hrtime: process.hrtime.bigint, wallNow: Date.now };

/** The clock looks at the real one this often, and a longer gap counts as two of these. */
const LOOK_MS = 100;

interface Timer {
  readonly dueAt: number;
  run(): void;
}

/**
 * Real time, less any stall of the thread. The agents and their server share the test's thread, so a breakpoint or a
 * slow import would otherwise have them declare each other dead.
 */
export class ClusterClock implements Clock {
  readonly #timers = new Set<Timer>();
  readonly #timerEnded = new Topic();
  #state: "running" | "paused" | "stopped" = "running";
  #now = 0;
  #lookedAt = real.hrtime();
  #wakeAt = Infinity;
  #timeout: NodeJS.Timeout | undefined;

  now(): number {
    const lookedAt = real.hrtime();
    const elapsedMs = Number(lookedAt - this.#lookedAt) / 1e6;
    this.#lookedAt = lookedAt;
    if (this.#state === "running") this.#now += Math.min(elapsedMs, 2 * LOOK_MS);
    return this.#now;
  }

  wallNow(): number {
    return real.wallNow();
  }

  after(ms: number, run: () => void): Cancel {
    const timer = { dueAt: this.now() + Math.max(0, ms), run };
    if (this.#state !== "stopped") this.#timers.add(timer);
    this.#wakeBy(timer.dueAt);
    return () => this.#end(timer);
  }

  /** Waits for the timers that are due within `ms` of the next turn of the event loop. False if there are none. */
  async awaitTimersWithin(ms: number): Promise<boolean> {
    await new Promise((resolve) => setImmediate(resolve));
    const latest = this.now() + ms;
    const awaited = [...this.#timers].filter(({ dueAt }) => dueAt <= latest);
    await waitFor((resolve) => {
      const look = (): void => {
        if (!awaited.some((timer) => this.#timers.has(timer))) resolve();
      };
      look();
      return this.#timerEnded.on(look);
    });
    return awaited.length > 0;
  }

  pause(): void {
    this.#enter("paused");
  }

  resume(): void {
    this.#enter("running");
    this.#wakeBy(this.#now);
  }

  stop(): void {
    this.#enter("stopped");
    this.#timers.clear();
    this.#timerEnded.emit();
  }

  #end(timer: Timer): void {
    if (this.#timers.delete(timer)) this.#timerEnded.emit();
  }

  #enter(state: "running" | "paused" | "stopped"): void {
    this.now();
    if (this.#state !== "stopped") this.#state = state;
    clearTimeout(this.#timeout);
    this.#wakeAt = Infinity;
  }

  #wakeBy(dueAt: number): void {
    const wakeAt = Math.min(dueAt, this.#now + LOOK_MS);
    if (this.#state !== "running" || wakeAt >= this.#wakeAt) return;
    clearTimeout(this.#timeout);
    const isDue = wakeAt <= this.#now;
    this.#wakeAt = isDue ? -Infinity : wakeAt;
    if (isDue) setImmediate(this.#wake);
    else this.#timeout = setTimeout(this.#wake, Math.ceil(wakeAt - this.#now));
  }

  /** Runs one timer for each turn of the event loop, so that the messages which it sends arrive before the next. */
  readonly #wake = (): void => {
    this.#wakeAt = Infinity;
    if (this.#state !== "running") return;
    let first: Timer | undefined;
    for (const timer of this.#timers) if (!first || timer.dueAt < first.dueAt) first = timer;
    if (!first) return;
    if (first.dueAt > this.now()) return this.#wakeBy(first.dueAt);
    this.#end(first);
    this.#wakeBy(this.#now);
    first.run();
  };
}
