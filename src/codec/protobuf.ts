import { PbfReader } from "pbf";
import { messageOf, TsagentError } from "../runtime/errors.js";

type Struct = Record<string, unknown>;

/** One protobuf field: how it is put into a message, and what the message holds when the field is absent. */
export interface Field {
  readonly wireType: number;
  readonly zero: Struct;
  readInto(message: Struct, reader: PbfReader): void;
}

/** One protobuf type. */
export interface Kind<Value = unknown> {
  readonly wireType: number;
  readonly zero: Value | null;
  read(reader: PbfReader): Value;
}

const VARINT = 0;
const LENGTH_PREFIXED = 2;

function endOfValue(reader: PbfReader): number {
  const end = reader.readVarint() + reader.pos;
  if (end > reader.length) throw new Error("cut short");
  return end;
}

export const text: Kind<string> = {
  wireType: LENGTH_PREFIXED,
  zero: "",
  // Not pbf's own reader, which drops a leading byte order mark from longer strings.
  read(reader) {
    const end = endOfValue(reader);
    const value = (reader.buf as Buffer).toString("utf8", reader.pos, end);
    reader.pos = end;
    return value;
  },
};
export const integer: Kind<number> = { wireType: VARINT, zero: 0, read: (reader) => reader.readVarint(true) };
export const flag: Kind<boolean> = { wireType: VARINT, zero: false, read: (reader) => reader.readBoolean() };

/** `zero` replaces the type's own, for a field that Go holds by value. */
export function one(name: string, kind: Kind, zero: unknown = kind.zero): Field {
  return {
    wireType: kind.wireType,
    zero: { [name]: zero },
    readInto: (message, reader) => void (message[name] = kind.read(reader)),
  };
}

export function repeated(name: string, kind: Kind): Field {
  return {
    wireType: kind.wireType,
    zero: { [name]: null },
    readInto: (message, reader) => void ((message[name] ??= []) as unknown[]).push(kind.read(reader)),
  };
}

/** A map with text keys. */
export function map(name: string, values: Kind): Field {
  const entry = message<{ key: string; value: unknown }>({ 1: one("key", text), 2: one("value", values) });
  return {
    wireType: LENGTH_PREFIXED,
    zero: { [name]: null },
    readInto(message, reader) {
      const { key, value } = entry.read(reader);
      // Defined and not assigned, because a user may have chosen the key `__proto__`.
      Object.defineProperty((message[name] ??= {}), key, { value, enumerable: true, configurable: true });
    },
  };
}

/** A message whose fields Go embeds in the struct around it. */
export function embedded(kind: MessageKind<object>): Field {
  return {
    wireType: LENGTH_PREFIXED,
    zero: kind.empty as Struct,
    readInto: (message, reader) => void Object.assign(message, kind.read(reader)),
  };
}

export function converted<From, To>(
  kind: Kind<From>,
  convert: (value: From) => To,
  zero: To | null,
): Kind<To> {
  return { wireType: kind.wireType, zero, read: (reader) => convert(kind.read(reader)) };
}

export interface MessageKind<Message> extends Kind<Message> {
  /** The message with no field set. */
  readonly empty: Message;
  /** Throws MALFORMED. */
  decode(bytes: Buffer): Message;
}

/** Fields by their numbers. Those that are not listed are skipped, as protobuf requires. */
export function message<Message>(fields: Record<number, Field>): MessageKind<Message> {
  const empty: Struct = Object.fromEntries(Object.values(fields).flatMap(({ zero }) => Object.entries(zero)));
  const readUpTo = (reader: PbfReader, end: number): Message => {
    const result = { ...empty };
    while (reader.pos < end) {
      const key = reader.readVarint();
      const field = fields[key >>> 3];
      if (!field) reader.skip(key);
      else if (field.wireType === (key & 7)) field.readInto(result, reader);
      else throw new Error(`field ${key >>> 3} has the wrong type`);
    }
    if (reader.pos > end) throw new Error("cut short");
    return result as Message;
  };
  return {
    wireType: LENGTH_PREFIXED,
    zero: null,
    empty: empty as Message,
    read: (reader) => readUpTo(reader, endOfValue(reader)),
    decode(bytes) {
      try {
        return readUpTo(new PbfReader(bytes), bytes.length);
      } catch (error) {
        throw new TsagentError("MALFORMED", `malformed protobuf: ${messageOf(error)}`);
      }
    },
  };
}
