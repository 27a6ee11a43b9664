// Readers that check a value's shape the way Consul decodes it: keys in any case, repeated keys merged, and
// HCL's blocks standing for either an object or a list. No message quotes a value that could be a secret.
import { parseDuration } from "../codec/duration.js";
import { type ErrorCode, messageOf, TsagentError } from "../runtime/errors.js";
import { Block, type Entry, entriesOf, mergeSettings, type Place } from "./document.js";
import { didYouMean } from "./suggest.js";

const MAX_QUOTED_KEY = 64;

/** A position in the input. `api` is a request body: CamelCase keys, and durations also as nanoseconds. */
export interface At {
  readonly dialect: "file" | "api";
  readonly path: string;
  readonly place?: Place;
  /** Set if a flag or variable stands for the key. Messages then name that, and not the key. */
  readonly flag?: string;
  /** As in Go's JSON, null in a list, in a map or as the whole value stands for an empty value of its type. */
  readonly nullIsZero?: true;
  /** Collects the paths of the keys that were accepted and have no effect. */
  readonly ignored?: Set<string>;
  /** For `tsagent agent`, which starts without an unusable address wherever Consul does. */
  readonly asConsul?: boolean;
}

export type Reader<T> = (value: unknown, at: At) => T;
type Shape = Record<string, Reader<unknown>>;
export type Fields<S extends Shape> = { [Key in keyof S]?: ReturnType<S[Key]> };

function refusal(at: At, problem: string, code?: ErrorCode): TsagentError {
  const message = [at.place?.(), at.flag ?? at.path, problem].filter(Boolean).join(": ");
  return new TsagentError(code ?? (at.dialect === "api" ? "INVALID_ARGUMENT" : "INVALID_CONFIG"), message);
}

export function refuse(at: At, problem: string, code?: ErrorCode): never {
  throw refusal(at, problem, code);
}

const wrongTypes = new WeakSet<object>();

export function isWrongType(error: unknown): boolean {
  return wrongTypes.has(error as object);
}

function mismatch(at: At, expected: string, value: unknown, fix = ""): never {
  const kind = Array.isArray(value)
    ? "a list"
    : typeof value === "object"
      ? "an object"
      : `a ${typeof value}`;
  const error = refusal(
    at,
    `expected ${expected}, got ${value === null ? "null" : kind}${fix && `. ${fix}`}`,
  );
  wrongTypes.add(error);
  throw error;
}

function inside(at: At, { key, place }: Entry): At {
  const name = /^[\w*.-]{1,64}$/.test(key) ? key : JSON.stringify(key.slice(0, MAX_QUOTED_KEY));
  return { ...at, path: at.path ? `${at.path}.${name}` : name, place: place ?? at.place };
}

const UNQUOTE = "Remove the quotes";

export const text: Reader<string> = (value, at) => {
  if (typeof value === "string") return value;
  if (value === null && at.nullIsZero) return "";
  mismatch(at, "a string", value, typeof value === "object" ? "" : "Put it in double quotes");
};

export const boolean: Reader<boolean> = (value, at) =>
  typeof value === "boolean"
    ? value
    : mismatch(at, "true or false", value, value === "true" || value === "false" ? UNQUOTE : "");

export const number: Reader<number> = (value, at) =>
  typeof value === "number"
    ? value
    : mismatch(at, "a number", value, typeof value === "string" && /^-?[\d.]+$/.test(value) ? UNQUOTE : "");

export function integer(min = Number.MIN_SAFE_INTEGER, max = Number.MAX_SAFE_INTEGER): Reader<number> {
  return (value, at) => {
    if (typeof value !== "number")
      mismatch(
        at,
        "a whole number",
        value,
        typeof value === "string" && /^-?\d+$/.test(value) ? UNQUOTE : "",
      );
    if (!Number.isSafeInteger(value)) refuse(at, `expected a whole number, got ${value}`);
    if (value < min) refuse(at, `must be at least ${min}, got ${value}`);
    if (value > max) refuse(at, `must be at most ${max}, got ${value}`);
    return value;
  };
}

/** Milliseconds. */
export const duration: Reader<number> = (value, at) => {
  if (at.dialect === "api" && (typeof value === "number" || typeof value === "bigint"))
    return Number(value) / 1e6;
  if (typeof value !== "string") mismatch(at, 'a duration such as "10s"', value);
  return located(at, () => parseDuration(value));
};

export function oneOf<const Choice extends string>(...choices: Choice[]): Reader<Choice> {
  return (value, at) => {
    const given = text(value, at).toLowerCase();
    const choice = choices.find((candidate) => candidate.toLowerCase() === given);
    return choice ?? refuse(at, `must be one of ${choices.join(", ")}`);
  };
}

/** Runs a parser that knows nothing of positions, and adds the position to its error. */
export function located<T>(at: At, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    if (!(error instanceof TsagentError)) throw error;
    refuse(at, messageOf(error), error.code === "UNSUPPORTED" ? error.code : undefined);
  }
}

export function parsed<T>(parse: (text: string) => T): Reader<T> {
  return (value, at) => {
    const given = text(value, at);
    return located(at, () => parse(given));
  };
}

export function list<T>(item: Reader<T>): Reader<T[]> {
  return (value, at) => {
    if (value === null && at.nullIsZero) return [];
    if (!Array.isArray(value))
      mismatch(at, "a list", value, typeof value === "string" ? "Put it in square brackets" : "");
    return value.map((element, index) => {
      const place = (element instanceof Block && element.place) || at.place;
      return item(element, { ...at, path: `${at.path}[${index}]`, place });
    });
  };
}

/** A list of objects, which a file may also give one block at a time. */
export function blocks<T>(item: Reader<T>): Reader<T[]> {
  const items = list(item);
  return (value, at) => (at.dialect === "file" && entriesOf(value) ? [item(value, at)] : items(value, at));
}

function entriesAt(value: unknown, at: At): readonly Entry[] {
  if (value === null && at.nullIsZero) return [];
  // Tools that turn HCL into JSON write each block as a list of one.
  const unwrapped = at.dialect === "file" && Array.isArray(value) && value.length === 1 ? value[0] : value;
  return entriesOf(unwrapped) ?? mismatch(at, "an object", value);
}

/** An object whose keys the user chooses. */
export function map<T>(item: Reader<T>): Reader<Record<string, T>> {
  return (value, at) =>
    Object.fromEntries(
      entriesAt(value, at)
        .filter((entry) => entry.value !== null || at.nullIsZero)
        .map((entry) => [entry.key, item(entry.value, inside(at, entry))]),
    );
}

/** An object with known keys, each optional. Null counts as absent. */
export function object<S extends Shape>(
  shape: S,
  aliases: Record<string, keyof S & string> = {},
): Reader<Fields<S>> {
  const known = (key: string): string | undefined =>
    Object.hasOwn(shape, key) ? key : Object.hasOwn(aliases, key) ? aliases[key] : undefined;
  let byJoinedName: Map<string, string> | undefined;
  const nameOf = (key: string, at: At): string | undefined => {
    const lower = key.toLowerCase();
    if (at.dialect === "file") return known(lower);
    byJoinedName ??= new Map(Object.keys(shape).map((name) => [name.replaceAll("_", ""), name]));
    return byJoinedName.get(lower) ?? known(lower);
  };
  return (value, at) => {
    const fields: Record<string, unknown> = {};
    for (const entry of entriesAt(value, at)) {
      const name = nameOf(entry.key, at);
      if (name === undefined)
        refuse(inside(at, entry), `unknown key.${didYouMean(entry.key, Object.keys(shape))}`);
      if (entry.value === null || entry.value === undefined) continue;
      const read = shape[name]!(entry.value, inside(at, entry));
      if (read !== undefined) fields[name] = mergeSettings(fields[name], read);
    }
    return fields as Fields<S>;
  };
}

/** Whether a value holds nothing but Go's zero values, at any depth. */
export function isEmpty(value: unknown): boolean {
  // Not by recursion: a request body may be nested deeper than the stack.
  const unseen = [value];
  while (unseen.length > 0) {
    const next = unseen.pop();
    const parts = Array.isArray(next) ? next : entriesOf(next)?.map((entry) => entry.value);
    if (!parts && next) return false;
    for (const part of parts ?? []) unseen.push(part);
  }
  return true;
}

/** A key that has no effect here, and can safely have none. It is accepted, and listed for the user. */
export const ignored: Reader<undefined> = (_value, at) => void at.ignored?.add(at.path);

/** A key for something that we cannot do. It is accepted only if it is off or empty. */
export function unsupported(why: string): Reader<undefined> {
  return (value, at) => (isEmpty(value) ? undefined : refuse(at, why, "UNSUPPORTED"));
}
