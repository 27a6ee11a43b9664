import { malformed, type ValueScanner } from "./msgpack-scan.js";
import { type ByteFields, decode, type Decoded } from "./msgpack.js";

/** Checks one decoded value and gives it a type. As in Go, nil and a missing field are the zero value. */
export interface Reader<T> {
  readonly byteFields?: ByteFields;
  read(value: unknown, name: string): T;
}

export type Read<R> = R extends Reader<infer T> ? T : never;

export function decodeAs<T>(reader: Reader<T>, source: Buffer, from: number | ValueScanner = 0): Decoded<T> {
  const { value, end } = decode(source, from, reader.byteFields);
  return { value: reader.read(value, "the message"), end };
}

function primitive<T>(zero: T, expected: string, accepts: (value: unknown) => boolean): Reader<T> {
  return {
    read(value, name) {
      if (value == null) return zero;
      if (!accepts(value)) throw malformed(`${name} is not ${expected}`);
      return value as T;
    },
  };
}

function unsigned(max: number): Reader<number> {
  const fits = (value: unknown): boolean =>
    Number.isInteger(value) && Number(value) >= 0 && Number(value) <= max;
  return primitive(0, `an integer from 0 to ${max}`, fits);
}

export const bool = primitive(false, "a boolean", (value) => typeof value === "boolean");
export const float = primitive(0, "a number", (value) => typeof value === "number");
export const text = primitive("", "text", (value) => typeof value === "string");
export const u8 = unsigned(0xff);
export const u16 = unsigned(0xffff);
export const u32 = unsigned(0xffffffff);

export const i64: Reader<bigint> = {
  read(value, name) {
    if (typeof value === "bigint") return value;
    if (value != null && !Number.isInteger(value)) throw malformed(`${name} is not an integer`);
    return BigInt((value as number | null) ?? 0);
  },
};

export const u64: Reader<bigint> = {
  read(value, name) {
    const integer = i64.read(value, name);
    if (integer < 0n) throw malformed(`${name} is negative`);
    return integer;
  },
};

/** A view of the message: copy it before keeping it for long. */
export const bytes: Reader<Buffer> = {
  ...primitive<Buffer>(Buffer.alloc(0), "bytes", Buffer.isBuffer),
  byteFields: true,
};

/** Keeps nil apart from the zero value, as a Go pointer does. */
export function optional<T>(reader: Reader<T>): Reader<T | undefined> {
  return {
    byteFields: reader.byteFields,
    read: (value, name) => (value == null ? undefined : reader.read(value, name)),
  };
}

export function list<T>(item: Reader<T>): Reader<T[]> {
  return {
    byteFields: item.byteFields,
    read(value, name) {
      if (value == null) return [];
      if (!Array.isArray(value)) throw malformed(`${name} is not a list`);
      return value.map((entry) => item.read(entry, name));
    },
  };
}

function fieldsOf(value: unknown, name: string): Record<string, unknown> {
  if (value == null) return {};
  if (Object.getPrototypeOf(value) !== Object.prototype) throw malformed(`${name} is not a map`);
  return value as Record<string, unknown>;
}

/** A map whose keys a peer chooses. Its values cannot hold bytes. */
export function dict<T>(item: Reader<T>): Reader<Map<string, T>> {
  return {
    read: (value, name) =>
      new Map(Object.entries(fieldsOf(value, name)).map(([key, entry]) => [key, item.read(entry, name)])),
  };
}

/** Unknown fields are dropped. */
export function struct<F extends Record<string, Reader<unknown>>>(
  fields: F,
): Reader<{ [K in keyof F]: Read<F[K]> }> {
  const readers = Object.entries(fields);
  const withBytes = readers.filter(([, reader]) => reader.byteFields);
  return {
    byteFields:
      withBytes.length > 0
        ? Object.fromEntries(withBytes.map(([key, reader]) => [key, reader.byteFields]))
        : undefined,
    read(value, name) {
      const source = fieldsOf(value, name);
      const result: Record<string, unknown> = {};
      for (const [key, reader] of readers) result[key] = reader.read(source[key], key);
      return result as { [K in keyof F]: Read<F[K]> };
    },
  };
}
