import type { Cancel, Clock } from "../../src/runtime/clock.js";

interface Timer {
  at: number;
  order: number;
  run: (() => void) | undefined;
}

const before = (a: Timer, b: Timer) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Lets every promise that can go on without time passing do so. */
export const flushPromises = () => new Promise((resolve) => setImmediate(resolve));

/** A virtual clock. Timers fire in deadline order, and ties in the order in which they were set. */
export class ManualClock implements Clock {
  wallOffsetMs = Date.UTC(2026, 0, 1);
  /** Timers that have neither fired nor been cancelled. */
  pending = 0;
  #now = 0;
  #order = 0;
  readonly #heap: Timer[] = [];

  now() {
    return this.#now;
  }

  wallNow() {
    return this.wallOffsetMs + this.#now;
  }

  after(ms: number, run: () => void): Cancel {
    const timer: Timer = { at: this.#now + Math.max(0, ms), order: this.#order++, run };
    const heap = this.#heap;
    let at = heap.length;
    for (; at > 0 && before(timer, heap[(at - 1) >> 1]); at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
    heap[at] = timer;
    this.pending++;
    return () => void this.#disarm(timer);
  }

  advance(ms: number) {
    const until = this.#now + ms;
    while (this.fireNext(until));
    this.#now = until;
  }

  /** Like `advance`, for code that awaits between timers. */
  async advanceAsync(ms: number) {
    const until = this.#now + ms;
    do await flushPromises();
    while (this.fireNext(until));
    this.#now = until;
  }

  /** Fires the earliest timer that is due by `until`, if there is one. */
  fireNext(until: number) {
    while (this.#heap.length > 0 && this.#heap[0].at <= until) {
      const timer = this.#pop();
      const run = this.#disarm(timer);
      if (!run) continue;
      this.#now = Math.max(this.#now, timer.at);
      run();
      return true;
    }
    return false;
  }

  #disarm(timer: Timer) {
    const { run } = timer;
    if (run) this.pending--;
    timer.run = undefined;
    return run;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop()!;
    if (heap.length === 0) return first;
    let at = 0;
    for (let child = 1; child < heap.length; at = child, child = 2 * at + 1) {
      if (child + 1 < heap.length && before(heap[child + 1], heap[child])) child++;
      if (!before(heap[child], last)) break;
      heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
  }
}
