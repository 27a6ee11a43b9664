import { toNanoseconds } from "../../codec/duration.js";
import { defaultTenant } from "../../input/definitions.js";
import { isRecord } from "../../input/document.js";
import {
  duration,
  type Fields,
  integer,
  list,
  map,
  object,
  type Reader,
  refuse,
  text,
} from "../../input/shape.js";
import type { Uint64 } from "../../rpc/types.js";

/** Readers for the request bodies that go on to the servers. They give Go's field names, in Go's case. */

/** What is stored comes back inside a reply, which must stay within what our own decoder takes. */
const MAX_OPAQUE_DEPTH = 16;

export type Shape = Record<string, Reader<unknown>>;

/** Keys match in any case, and an unknown one is refused. `aliases` are other spellings, in lower case. */
export function struct<S extends Shape>(shape: S, aliases?: Record<string, string>): Reader<Fields<S>> {
  const goNames = new Map(Object.keys(shape).map((name) => [name.toLowerCase(), name]));
  const read = object(
    Object.fromEntries([...goNames].map(([lower, name]) => [lower, shape[name]!])),
    aliases,
  );
  return (value, at) => {
    const fields = Object.entries(read(value, at)).map(([lower, field]) => [goNames.get(lower), field]);
    return Object.fromEntries(fields) as Fields<S>;
  };
}

/** Ignores unknown keys. Consul does so for these bodies, and some clients rely on it. */
export function lenientStruct<S extends Shape>(shape: S): Reader<Fields<S>> {
  const known = new Set(Object.keys(shape).map((name) => name.toLowerCase()));
  const read = struct(shape);
  const knownOf = (value: object): object =>
    Object.fromEntries(Object.entries(value).filter(([key]) => known.has(key.toLowerCase())));
  return (value, at) => read(isRecord(value) ? knownOf(value) : value, at);
}

export const whole = integer();
export const texts = list(text);
export const textMap = map(text);
export const tenant = { Namespace: defaultTenant, Partition: defaultTenant };

export const uint64: Reader<Uint64> = (value, at) => {
  if (typeof value !== "bigint") return integer(0)(value, at);
  return value >= 0n && value < 2n ** 64n ? value : refuse(at, "must be from 0 to 2^64 - 1");
};

export const float: Reader<number> = (value, at) =>
  Number.isFinite(value) ? (value as number) : refuse(at, "expected a number");

export const base64Bytes: Reader<Buffer> = (value, at) => {
  const encoded = text(value, at).replace(/[\r\n]/g, "");
  if (encoded.length % 4 !== 0 || !/^[A-Za-z\d+/]*={0,2}$/.test(encoded)) refuse(at, "expected base64");
  return Buffer.from(encoded, "base64");
};

export const nanoseconds: Reader<bigint> = (value, at) => {
  const ms = duration(value, at);
  return Math.abs(ms) < 2 ** 63 / 1e6 ? toNanoseconds(ms) : refuse(at, "is longer than 292 years");
};

export const indexes = { CreateIndex: uint64, ModifyIndex: uint64 };

/** Settings that only the servers or a proxy make sense of. */
export const opaque: Reader<object> = (value, at) => {
  if (!isRecord(value)) refuse(at, "expected an object");
  return isNestedWithin(value, MAX_OPAQUE_DEPTH)
    ? value
    : refuse(at, `is nested deeper than ${MAX_OPAQUE_DEPTH} levels`);
};

function isNestedWithin(value: unknown, depth: number): boolean {
  if (typeof value !== "object" || value === null) return true;
  return depth > 0 && Object.values(value).every((part) => isNestedWithin(part, depth - 1));
}
