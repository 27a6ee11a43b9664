import { Packr } from "msgpackr/pack";
import { Unpackr } from "msgpackr/unpack";
import { Head, malformed, ValueScanner } from "./msgpack-scan.js";

/**
 * Where a value holds bytes. Go writes byte slices as str, which msgpackr would read as UTF-8 and damage.
 * `true` marks bytes, an object follows map keys, and arrays pass through: `{ Entries: { Value: true } }`.
 */
export type ByteFields = true | { readonly [key: string]: ByteFields | undefined };

/** One byte can stand for a whole array or map, so a cap on bytes alone does not bound the heap. */
export const MAX_VALUES = 4_000_000;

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
  const source = byteFields ? relabelBytes(whole, byteFields) : whole;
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

/** A copy of one scanned value in which each str at a byte field is a bin. */
function relabelBytes(bytes: Buffer, byteFields: ByteFields): Buffer {
  const head = new Head();
  const found: { at: number; bodyAt: number; size: number }[] = [];
  const walk = (at: number, fields: ByteFields | undefined): number => {
    head.read(bytes, at);
    const { kind, size, bodyAt } = head;
    if (kind !== "array" && kind !== "map") {
      if (kind === "str" && fields === true) found.push({ at, bodyAt, size });
      return bodyAt + size;
    }
    let next = bodyAt;
    for (let entry = 0; entry < size; entry++) {
      let inner = fields;
      if (kind === "map") {
        next = walk(next, undefined);
        const key = typeof fields === "object" ? bytes.toString("latin1", head.bodyAt, next) : "";
        inner = typeof fields === "object" && Object.hasOwn(fields, key) ? fields[key] : undefined;
      }
      next = walk(next, inner);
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
