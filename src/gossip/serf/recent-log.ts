import { MAX_REMEMBERED } from "../limits.js";
import { LamportClock } from "./lamport.js";

/** Serf ignores whatever is more than this many ticks old. */
const WINDOW = 512n;

/** The events, or the queries, that we have seen lately, so that each is handled and passed on once. */
export class RecentLog<T> {
  readonly clock = new LamportClock();
  /** In the order of arrival. */
  readonly #entries = new Map<string, { ltime: bigint; item: T }>();
  #floor = 0n;

  /** Whether it is new. `identity` tells apart those with the same time. */
  add(ltime: bigint, identity: string, item: T): boolean {
    this.clock.witness(ltime);
    const oldest = this.clock.time - WINDOW;
    const key = `${ltime}:${identity}`;
    if (ltime < this.#floor || ltime < oldest || this.#entries.has(key)) return false;
    this.#entries.set(key, { ltime, item });
    for (const [staleKey, entry] of this.#entries) {
      if (entry.ltime >= oldest && this.#entries.size <= MAX_REMEMBERED) break;
      this.#entries.delete(staleKey);
      // A repeat of what we have forgotten would look new, so its time and all earlier ones are refused.
      this.ignoreBefore(entry.ltime + 1n);
    }
    return true;
  }

  ignoreBefore(ltime: bigint): void {
    if (ltime > this.#floor) this.#floor = ltime;
  }

  entries(): Iterable<{ ltime: bigint; item: T }> {
    return this.#entries.values();
  }
}
