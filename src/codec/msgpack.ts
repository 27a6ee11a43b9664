import { Packr } from "msgpackr/pack";
import { Unpackr } from "msgpackr/unpack";
import { decodeRows } from "./msgpack-rows.js";
import { Head, malformed, ValueScanner } from "./msgpack-scan.js";

/**
 * Where a value holds bytes. Go writes byte slices as str, which msgpackr would read as UTF-8 and damage.
 * `true` marks bytes, an object follows map keys, and arrays pass through: `{ Entries: { Value: true } }`.
 * The key `*` stands for any other.
 * `"rows"`, for a whole value with no bytes in it, says that it may be a long list which nobody will change.
 */
export type ByteFields = true | "rows" | { readonly [key: string]: ByteFields | undefined };

/** One byte can stand for a whole array or map, so a cap on bytes alone does not bound the heap. */
export const MAX_VALUES = 4_000_000;

/** Below this, too little repeats for `decodeRows` to gain. */
const MANY_ROWS_BYTES = 16 * 1024;

const packr = new Packr({ useRecords: false, variableMapSize: true, encodeUndefinedAsNil: true });
const unpackr = new Unpackr({ useRecords: false, mapsAsObjects: true, int64AsType: "auto" });
const mapUnpackr = new Unpackr({ useRecords: false, mapsAsObjects: false, int64AsType: "auto" });

/** Encodes as Go reads it: bytes as bin, Maps and objects as maps, undefined fields left out. */
export function encode(value: unknown): Buffer {
  // Copied, because msgpackr returns a view that would keep its whole work buffer alive.
  return Buffer.from(packr.pack(forGo(value)));
}

function forGo(value: unknown): unknown {
  if (typeof value === "number") {
    // msgpackr would write these as floats, which Go refuses in an integer field.
    return (value >= 2 ** 32 || value < -(2 ** 31)) && Number.isSafeInteger(value) ? BigInt(value) : value;
  }
  if (typeof value === "bigint") return value >= 0n && value < 2n ** 32n ? Number(value) : value;
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return value;
  if (Array.isArray(value)) return value.map(forGo);
  // A Map, because msgpackr gives meaning to an object's `constructor` and `toJSON`, which users may use as keys.
  const map = new Map<unknown, unknown>();
  for (const [key, field] of value instanceof Map ? value : Object.entries(value)) {
    if (field !== undefined) map.set(key, forGo(field));
  }
  return map;
}

export interface Decoded<T = unknown> {
  value: T;
  /** The offset after the value. */
  end: number;
}

/**
 * Decodes the value at `from`: an offset, or a scanner that has already found the value's end.
 * Maps become objects (test a peer's keys with `Object.hasOwn`), integers above 2^53 become BigInt,
 * and bytes become Buffers that may be views of `bytes`.
 */
export function decode(bytes: Buffer, from: number | ValueScanner = 0, byteFields?: ByteFields): Decoded {
  const scanner = typeof from === "number" ? new ValueScanner(from) : from;
  const end = scanner.scan(bytes);
  if (end === undefined) throw malformed("cut short");
  if (scanner.values > MAX_VALUES) throw malformed(`more than ${MAX_VALUES} values`);
  const whole = bytes.subarray(scanner.start, end);
  if (byteFields === "rows" && whole.length > MANY_ROWS_BYTES)
    return { value: decodeRows(whole, (leaf) => unpackr.unpack(leaf)), end };
  const source = byteFields && byteFields !== "rows" ? relabelBytes(whole, byteFields) : whole;
  return {
    value: scanner.sawProtoKey ? mapsToObjects(mapUnpackr.unpack(source)) : unpackr.unpack(source),
    end,
  };
}

function mapsToObjects(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(mapsToObjects);
  if (!(value instanceof Map)) return value;
  return Object.fromEntries([...value].map(([key, field]) => [key, mapsToObjects(field)]));
}

const BIN32_HEAD_BYTES = 5;

/** A copy of one scanned value in which whatever `byteFields` marks is a bin. */
function relabelBytes(bytes: Buffer, byteFields: ByteFields): Buffer {
  const head = new Head();
  const found: { at: number; bodyAt: number; size: number }[] = [];
  const walk = (at: number, fields: ByteFields | undefined): number => {
    head.read(bytes, at);
    const { kind, size, bodyAt } = head;
    let next = bodyAt;
    if (kind === "array" && fields) {
      for (let entry = 0; entry < size; entry++) next = walk(next, fields);
    } else if (kind === "map" && typeof fields === "object") {
      for (let entry = 0; entry < size; entry++) {
        head.read(bytes, next);
        next = walk(head.bodyAt + head.size, fieldAt(bytes, head, fields));
      }
    } else {
      next = endOfValue(bytes, head);
      if (kind === "str" && fields === true) found.push({ at, bodyAt, size });
    }
    return next;
  };
  walk(0, byteFields);
  if (found.length === 0) return bytes;

  const copy = Buffer.allocUnsafe(bytes.length + found.length * BIN32_HEAD_BYTES);
  let readAt = 0;
  let writeAt = 0;
  for (const { at, bodyAt, size } of found) {
    writeAt += bytes.copy(copy, writeAt, readAt, at);
    copy[writeAt] = 0xc6;
    writeAt = copy.writeUInt32BE(size, writeAt + 1);
    readAt = bodyAt;
  }
  return copy.subarray(0, writeAt + bytes.copy(copy, writeAt, readAt));
}

/** Where the scanned value that `head` has just read ends. It moves `head` on. */
function endOfValue(bytes: Buffer, head: Head): number {
  for (let left = 0; ; left--) {
    const { kind, size } = head;
    let next = head.bodyAt;
    if (kind === "map") left += 2 * size;
    else if (kind === "array") left += size;
    else next += size;
    if (left === 0) return next;
    head.read(bytes, next);
  }
}

/** What `fields` says of a key. Its few names are compared in place, which is cheaper than making a string. */
function fieldAt(bytes: Buffer, key: Head, fields: Extract<ByteFields, object>): ByteFields | undefined {
  const { bodyAt, size } = key;
  for (const name in fields) {
    if (name.length !== size) continue;
    let same = 0;
    while (same < size && bytes[bodyAt + same] === name.charCodeAt(same)) same++;
    if (same === size) return fields[name];
  }
  return fields["*"];
}
