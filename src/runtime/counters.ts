/** One agent's running totals. Names are snake_case literals in the source, never a peer's or a user's text. */
export class Counters {
  readonly #totals = new Map<string, number>();

  add(name: string, amount = 1): void {
    this.#totals.set(name, this.get(name) + amount);
  }

  get(name: string): number {
    return this.#totals.get(name) ?? 0;
  }

  entries(): Iterable<[string, number]> {
    return this.#totals;
  }
}
