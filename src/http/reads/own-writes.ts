import type { Backlog, Change, Item } from "../../catalog/backlog.js";
import type { Clock } from "../../runtime/clock.js";

export const MAX_WRITE_WAIT_MS = 1_000;

/**
 * Consul answers a registration only after writing it to the catalog, and scripts count on reading it back. We
 * answer at once, so that writes can share a transaction, and hold the next call to the servers instead.
 */
export class OwnWrites {
  readonly #clock: Clock;
  readonly #backlog: Backlog;
  /** Until when each is worth waiting for, the oldest first. */
  readonly #deadlines = new Map<Change, number>();
  /** So that heartbeats on a check that is stuck do not renew its wait. */
  readonly #noted = new WeakSet<Change>();

  constructor(clock: Clock, backlog: Backlog) {
    this.#clock = clock;
    this.#backlog = backlog;
  }

  /** Called after a request may have changed `item`. */
  note(item: Item): void {
    const change = this.#backlog.get(item);
    if (!change || this.#noted.has(change)) return;
    this.#forgetSettled();
    this.#noted.add(change);
    this.#deadlines.set(change, this.#clock.now() + MAX_WRITE_WAIT_MS);
  }

  /** Undefined if there is nothing to wait for. It never rejects. */
  landed(): Promise<void> | undefined {
    if (this.#deadlines.size === 0 || this.#backlog.obstacle) return undefined;
    this.#forgetSettled();
    return this.#deadlines.size === 0 ? undefined : this.#waitFor([...this.#deadlines]);
  }

  #forgetSettled(): void {
    const now = this.#clock.now();
    for (const [change, deadline] of this.#deadlines) {
      if (now < deadline && this.#backlog.get(change)) return;
      this.#deadlines.delete(change);
    }
  }

  async #waitFor(writes: [Change, number][]): Promise<void> {
    const timeUp = new AbortController();
    const cancelTimer = this.#clock.after(writes.at(-1)![1] - this.#clock.now(), () => timeUp.abort());
    for (const [change] of writes) await this.#backlog.accepted(change, timeUp.signal).catch(() => {});
    cancelTimer();
  }
}
