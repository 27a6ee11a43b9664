/** A value to put under a key, or undefined to remove the key. */
export type Change<Value> = readonly [key: string, value: Value | undefined];

/** Values in the order of their keys. A change compares a few keys, and never sorts the list. */
export class SortedList<Value> {
  readonly #keys: string[] = [];
  readonly #values: Value[] = [];

  get size(): number {
    return this.#keys.length;
  }

  get(key: string): Value | undefined {
    const at = this.#placeOf(key);
    return this.#keys[at] === key ? this.#values[at] : undefined;
  }

  apply(changes: Iterable<Change<Value>>): void {
    for (const [key, value] of changes) {
      const at = this.#placeOf(key);
      const replaced = this.#keys[at] === key ? 1 : 0;
      if (value === undefined) {
        this.#keys.splice(at, replaced);
        this.#values.splice(at, replaced);
      } else {
        this.#keys.splice(at, replaced, key);
        this.#values.splice(at, replaced, value);
      }
    }
  }

  /** A copy. */
  keys(): string[] {
    return this.#keys.slice();
  }

  /** A copy. */
  values(): Value[] {
    return this.#values.slice();
  }

  #placeOf(key: string): number {
    let low = 0;
    let high = this.#keys.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#keys[middle]! < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
