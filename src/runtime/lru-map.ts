/** A map of bounded size, which makes room by evicting the least recently used entry. */
export class LruMap<Key, Value> {
  /** In order of use, oldest first. */
  readonly #entries = new Map<Key, Value>();
  readonly #maxSize: number;
  readonly #onEvict: ((value: Value, key: Key) => void) | undefined;

  /** `onEvict` is called after an eviction, but not for an entry that is deleted or replaced. */
  constructor(maxSize: number, onEvict?: (value: Value, key: Key) => void) {
    this.#maxSize = maxSize;
    this.#onEvict = onEvict;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Counts as a use. */
  get(key: Key): Value | undefined {
    const value = this.#entries.get(key);
    if (value !== undefined) this.set(key, value);
    return value;
  }

  /** Does not count as a use. */
  peek(key: Key): Value | undefined {
    return this.#entries.get(key);
  }

  set(key: Key, value: Value): void {
    this.#entries.delete(key);
    this.#entries.set(key, value);
    if (this.#entries.size > this.#maxSize) this.evictOldest();
  }

  delete(key: Key): boolean {
    return this.#entries.delete(key);
  }

  evictOldest(): void {
    const [oldest] = this.#entries;
    if (!oldest) return;
    const [key, value] = oldest;
    this.#entries.delete(key);
    this.#onEvict?.(value, key);
  }

  [Symbol.iterator](): IterableIterator<[Key, Value]> {
    return this.#entries.entries();
  }
}
