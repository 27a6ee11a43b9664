import { addLatency, type Latencies, noLatencies } from "./latencies.js";

/** One agent's running totals and latencies. Names are snake_case literals in the source, never a peer's or a user's text. */
export class Counters {
  readonly #totals = new Map<string, number>();
  readonly #latencies = new Map<string, Latencies>();

  add(name: string, amount = 1): void {
    this.#totals.set(name, this.get(name) + amount);
  }

  get(name: string): number {
    return this.#totals.get(name) ?? 0;
  }

  entries(): Iterable<[string, number]> {
    return this.#totals;
  }

  observe(name: string, ms: number): void {
    if (!this.#latencies.has(name)) this.#latencies.set(name, noLatencies());
    addLatency(this.#latencies.get(name)!, ms);
  }

  latencies(): Iterable<[string, Latencies]> {
    return this.#latencies;
  }
}
