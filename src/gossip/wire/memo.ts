import { MAX_MEMO_ENTRIES } from "../limits.js";

/** Remembers what a function gave for each key, if enabled. The results are shared by the whole process. */
export class Memo<Key, Value> {
  /**
   * For a process that runs many members of one pool, which all hear the same rumours a dozen times each.
   * A lone member would gain little and pay in memory.
   */
  static enabled = false;
  readonly #make: (key: Key) => Value;
  readonly #values = new Map<Key, Value>();

  constructor(make: (key: Key) => Value) {
    this.#make = make;
  }

  get(key: Key): Value {
    if (!Memo.enabled) return this.#make(key);
    let value = this.#values.get(key);
    if (value !== undefined) return value;
    if (this.#values.size >= MAX_MEMO_ENTRIES) this.#values.clear();
    this.#values.set(key, (value = this.#make(key)));
    return value;
  }
}

/** For bytes that a memo keeps: a small Buffer is a view of one of Node's 8 KB slabs, and would hold all of it. */
export function unpooled(bytes: Buffer): Buffer {
  if (!Memo.enabled) return bytes;
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  copy.set(bytes);
  return copy;
}
