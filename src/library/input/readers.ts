// Checks what callers pass, since JavaScript callers have no type checks. Each reader returns a copy.
import { setMaxListeners } from "node:events";
import { isRecord } from "../../input/document.js";
import { type At, duration, type Fields, list, oneOf, type Reader, refuse, text } from "../../input/shape.js";
import { didYouMean } from "../../input/suggest.js";

const MAX_DURATION_MS = 100 * 365 * 24 * 3_600_000;

/** The position of an option of `startAgent` or `reload`. A bad value there is INVALID_CONFIG. */
export const setting = (path: string): At => ({ dialect: "file", path });
/** The position of a call's argument. A bad value there is INVALID_ARGUMENT. */
export const argument = (path: string): At => ({ dialect: "api", path });

/** An object, or nothing, whose keys are spelt exactly as in `shape`. An undefined value counts as absent. */
export function fields<Shape extends Record<string, Reader<unknown>>>(shape: Shape): Reader<Fields<Shape>> {
  return (value = {}, at) => {
    if (!isRecord(value)) refuse(at, "expected an object");
    const read: Record<string, unknown> = {};
    for (const [key, item] of Object.entries(value)) {
      const inside = { ...at, path: `${at.path}.${key}` };
      if (!Object.hasOwn(shape, key)) refuse(inside, `unknown option.${didYouMean(key, Object.keys(shape))}`);
      if (item !== undefined) read[key] = shape[key]!(item, inside);
    }
    return read as Fields<Shape>;
  };
}

/**
 * Like `fields`, for groups within groups. Both `readers` and the result are by dotted name, and a group that was
 * given is `true` in the result. A name that has a reader and is also a group takes either form.
 */
export function dotted(readers: Record<string, Reader<unknown>>): Reader<Record<string, unknown>> {
  return (value, at) => {
    const found: Record<string, unknown> = {};
    const readGroup = (prefix: string, group: unknown, at: At): true => {
      const shape: Record<string, Reader<unknown>> = {};
      for (const path of Object.keys(readers).filter((path) => path.startsWith(prefix))) {
        const key = path.slice(prefix.length).split(".")[0]!;
        shape[key] = (item, at) => readOne(prefix + key, item, at);
      }
      for (const [key, item] of Object.entries(fields(shape)(group, at))) found[prefix + key] = item;
      return true;
    };
    const readOne = (path: string, item: unknown, at: At): unknown => {
      const reader = readers[path];
      const isGroup = isRecord(item) && Object.keys(readers).some((other) => other.startsWith(`${path}.`));
      return reader && !isGroup ? reader(item, at) : readGroup(`${path}.`, item, at);
    };
    readGroup("", value, at);
    return found;
  };
}

export const name: Reader<string> = (value, at) =>
  typeof value === "string" && value !== "" ? value : refuse(at, "expected a string that is not empty");

export const optionalText: Reader<string> = (value = "", at) => text(value, at);

export const milliseconds: Reader<number> = (value, at) => {
  const ms = typeof value === "number" ? value : duration(value, at);
  return ms >= 0 && ms <= MAX_DURATION_MS
    ? ms
    : refuse(at, `a duration is from 0 to 100 years, not ${ms} ms`);
};

export const positiveMilliseconds: Reader<number> = (value, at) =>
  milliseconds(value, at) || refuse(at, "must be longer than 0");

export const bytes: Reader<Uint8Array> = (value, at) => {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (!ArrayBuffer.isView(value)) refuse(at, "expected a string or a Uint8Array");
  // Copied, because sending a view sends all the memory behind it.
  return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice();
};

export const signal: Reader<AbortSignal> = (value, at) => {
  if (typeof (value as AbortSignal | null)?.aborted !== "boolean") refuse(at, "expected an AbortSignal");
  try {
    // Calls often share a signal, and Node 20 prints a warning at the eleventh. `fetch` lifts that limit too.
    setMaxListeners(Infinity, value as AbortSignal);
  } catch {
    // A polyfill's signal has no such limit.
  }
  return value as AbortSignal;
};

export function callback<Callback>(value: unknown, at: At): Callback {
  return typeof value === "function" ? (value as Callback) : refuse(at, "expected a function");
}

export const OPTIONS = argument("options");
export const REQUEST_FIELDS = { signal, datacenter: text, token: text };
export const WATCH_FIELDS = {
  ...REQUEST_FIELDS,
  peer: text,
  tags: list(text),
  worstStatus: oneOf("passing", "warning", "critical"),
};
export const waitOptions = fields({ signal });
export const requestOptions = fields(REQUEST_FIELDS);
