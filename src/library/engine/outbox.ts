import type { FromEngine } from "../protocol.js";

/** Events or log lines that wait for a stalled application. Beyond this many, the oldest are dropped. */
export const MAX_WAITING_ITEMS = 4_096;

/** Sends one batch at a time, so that an application that does not read cannot make the port's queue grow. */
export class Outbox {
  readonly #id: number;
  readonly #post: (message: FromEngine) => void;
  #waiting: unknown[] = [];
  #awaitsAck = false;

  constructor(id: number, post: (message: FromEngine) => void) {
    this.#id = id;
    this.#post = post;
  }

  add(item: unknown): void {
    if (this.#waiting.push(item) > MAX_WAITING_ITEMS) this.#waiting.shift();
    if (!this.#awaitsAck) this.flush();
  }

  /** For a state, of which at most one item waits: `fold` gives the item that takes its place. */
  amend(fold: (waiting: never) => unknown): void {
    this.add(fold(this.#waiting.pop() as never));
  }

  flush(): void {
    this.#awaitsAck = this.#waiting.length > 0;
    if (this.#awaitsAck) this.#post({ type: "items", id: this.#id, items: this.#waiting.splice(0) });
  }
}
