import { Head } from "./msgpack-scan.js";

/** In a longer list every item is compared with the one before it, and in a shorter one with its place in the last. */
const SHORT_LIST = 8;
const UINT8 = 0xcc;
const UINT32 = 0xce;

/** The value that was last read at one position in a row, such as `Service.Proxy`. */
class Slot {
  start = 0;
  length = 0;
  value: unknown;
  /** How many it has, if it is a map whose keys are all different. */
  fields: number | undefined;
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
  const words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let at = 0;

  function repeats({ start, length }: Slot): boolean {
    if (at + length > bytes.length) return false;
    let same = 0;
    while (same + 4 <= length && words.getInt32(start + same) === words.getInt32(at + same)) same += 4;
    while (same < length && bytes[start + same] === bytes[at + same]) same++;
    return length > 0 && same === length;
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
    else slot.value = kind === "str" ? bytes.toString("utf8", bodyAt, at) : readScalar(start, size);
    if (kind !== "map") slot.fields = undefined;
    slot.start = start;
    slot.length = at - start;
    return slot.value;
  }

  function readMap(slot: Slot, size: number): object {
    // Copying the last map and storing what differs is much faster than adding one key after another.
    let map = slot.fields === size ? { ...(slot.value as Record<string, unknown>) } : undefined;
    for (let field = 0; field < size; field++) {
      const keySlot = slot.inner(2 * field);
      const valueSlot = slot.inner(2 * field + 1);
      const lastKey = keySlot.value;
      const lastValue = valueSlot.value;
      if (read(keySlot) !== lastKey) map = undefined;
      if (!Object.is(read(valueSlot), lastValue) && map) map[lastKey as string] = valueSlot.value;
    }
    return map ?? buildMap(slot, size);
  }

  function buildMap(slot: Slot, size: number): object {
    const entryAt = (_: unknown, field: number): unknown[] => [
      slot.inner(2 * field).value,
      slot.inner(2 * field + 1).value,
    ];
    const built: object = Object.fromEntries(Array.from({ length: size }, entryAt));
    slot.fields = Object.keys(built).length === size ? size : undefined;
    return built;
  }

  function readScalar(start: number, size: number): unknown {
    const type = bytes[start]!;
    // Indexes and ports, which are most of what differs.
    if (type >= UINT8 && type <= UINT32) return bytes.readUIntBE(start + 1, size);
    return type < 0x80 ? type : decodeLeaf(bytes.subarray(start, at));
  }

  return read(new Slot());
}
