import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";

/** The checks whose output is held back. Output with a time or a counter in it would cost a Raft write a result. */
export class DeferredOutputs {
  readonly #context: Context;
  readonly #send: (checkId: string) => void;
  readonly #timers = new Map<string, Cancel>();

  constructor(context: Context, send: (checkId: string) => void) {
    this.#context = context;
    this.#send = send;
  }

  has(checkId: string): boolean {
    return this.#timers.has(checkId);
  }

  /** For 0.5 to 1.5 times the interval, as in Consul's `State.UpdateCheck`. */
  defer(checkId: string, intervalMs: number): void {
    if (this.has(checkId)) return;
    const { clock, random } = this.#context;
    const cancel = clock.after(intervalMs * (0.5 + random()), () => this.release(checkId));
    this.#timers.set(checkId, cancel);
  }

  release(checkId: string): void {
    if (!this.has(checkId)) return;
    this.drop(checkId);
    this.#send(checkId);
  }

  releaseAll(): void {
    for (const checkId of this.#timers.keys()) this.release(checkId);
  }

  drop(checkId: string): void {
    this.#timers.get(checkId)?.();
    this.#timers.delete(checkId);
  }
}
