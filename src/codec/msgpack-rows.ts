import { Head } from "./msgpack-scan.js";

/** In a longer list every item is compared with the one before it, and in a shorter one with its place in the last. */
const SHORT_LIST = 8;

/** The value that was last read at one position in a row, such as `Service.Proxy`. */
class Slot {
  start = 0;
  length = 0;
  value: unknown;
  /** The keys of the last map, and an object that has them. */
  keys: string[] | undefined;
  shape: object | undefined;
  readonly #inner: Slot[] = [];

  inner(position: number): Slot {
    return (this.#inner[position] ??= new Slot());
  }
}

/**
 * Decodes a scanned value that holds many rows of the same struct. Go writes every field of every row, and most are
 * the same as in the row before, so a value whose bytes repeat is shared and not built again: do not change the result.
 */
export function decodeRows(bytes: Buffer, decodeLeaf: (bytes: Buffer) => unknown): unknown {
  const head = new Head();
  let at = 0;

  function repeats({ start, length }: Slot): boolean {
    if (at + length > bytes.length) return false;
    for (let same = 0; same < length; same++) if (bytes[start + same] !== bytes[at + same]) return false;
    return length > 0;
  }

  function read(slot: Slot): unknown {
    if (repeats(slot)) {
      at += slot.length;
      return slot.value;
    }
    const start = at;
    head.read(bytes, at);
    const { kind, size, bodyAt } = head;
    at = kind === "map" || kind === "array" ? bodyAt : bodyAt + size;
    if (kind === "map") slot.value = readMap(slot, size);
    else if (kind === "array")
      slot.value = Array.from({ length: size }, (_, item) => read(slot.inner(size > SHORT_LIST ? 0 : item)));
    else
      slot.value =
        kind === "str" ? bytes.toString("utf8", bodyAt, at) : decodeLeaf(bytes.subarray(start, at));
    slot.start = start;
    slot.length = at - start;
    return slot.value;
  }

  function readMap(slot: Slot, size: number): object {
    const keys: string[] = [];
    const values: unknown[] = [];
    for (let field = 0; field < size; field++) {
      keys.push(read(slot.inner(2 * field)) as string);
      values.push(read(slot.inner(2 * field + 1)));
    }
    // Copying an object of the same shape is much faster than adding one key after another.
    if (keys.length !== slot.keys?.length || keys.some((key, field) => key !== slot.keys![field])) {
      slot.keys = keys;
      slot.shape = Object.fromEntries(keys.map((key) => [key, null]));
    }
    const map: Record<string, unknown> = { ...slot.shape };
    for (let field = 0; field < size; field++) map[keys[field]!] = values[field];
    return map;
  }

  return read(new Slot());
}
