// The variables that a template sees.
import { isUtf8 } from "node:buffer";
import { Context, toValue } from "liquidjs";
import { didYouMean } from "../input/suggest.js";
import type { Kind, StoredKey, Values } from "./readings.js";

export const MAX_OUTPUT_MIB = 4;
export const KINDS: Kind[] = ["services", "kv", "kv_prefix"];
const LIST_FIELDS = ["size", "first", "last"];

/** Undefined while there is no answer. */
export type Read = <K extends Kind>(kind: K, name: string) => Values[K] | undefined;

export class UnknownField extends Error {}

/** `services`, `kv` or `kv_prefix`. It can be asked for a name, and cannot be listed. */
class Source {
  constructor(readonly kind: Kind) {}

  toString(): never {
    throw new Error(`${this.kind} needs a name, as in ${this.kind}["name"]`);
  }

  toJSON(): never {
    return this.toString();
  }

  [Symbol.iterator](): never {
    return this.toString();
  }
}

export const VARIABLES = Object.fromEntries(KINDS.map((kind) => [kind, new Source(kind)]));

/**
 * Liquid's own hook for computed names is a Drop, but that would answer `kv["size"]` or `services["constructor"]`
 * itself. Every step of every variable passes through `readProperty`, so names are resolved there.
 */
export class Scope extends Context {
  read!: Read;
  /** Whether the data are samples: see trial.ts. */
  isTrial = false;
  /** The key that the latest step asked for in vain. */
  missingKey: string | undefined;
  /** Instances and entries. Their fields are fixed, so an unknown one is a mistake even in a condition. */
  #records = new WeakSet<object>();

  override readProperty(...[owner, key]: Parameters<Context["readProperty"]>): unknown {
    this.missingKey = undefined;
    if (owner instanceof Source) return this.#lookUp(owner.kind, toValue(key));
    const value: unknown = super.readProperty(owner, key);
    if (value === undefined) this.#checkField(owner, toValue(key));
    // Liquid's memory limit does not count what `capture` builds.
    if (typeof value === "string") checkSize(value.length);
    return value;
  }

  /** Filters such as `where` read each item through this. One that lacks the metadata simply does not match. */
  override spawn(item: object = {}): Scope {
    const scope = new Scope(item, this.opts, { strictVariables: false, globals: item }, this);
    scope.#records = this.#records;
    return scope;
  }

  asRecord(record: object): object {
    this.#records.add(record);
    // Filters such as `join` would write "[object Object]".
    return Object.defineProperty(record, "toString", { value: refuseAsText });
  }

  #checkField(owner: object, field: unknown): void {
    if (typeof field !== "string") return;
    // This is how a name is missed in the expression of `where_exp`, which is only text until it runs.
    if (this.isTrial && owner === this.globals) throw new UnknownField(`undefined variable: ${field}`);
    if (this.#records.has(owner))
      throw new UnknownField(`there is no field "${field}".${didYouMean(field, Object.keys(owner))}`);
    if (Array.isArray(owner) && !LIST_FIELDS.includes(field) && !/^\d+$/.test(field))
      throw new UnknownField(`a list has no field "${field}", only ${LIST_FIELDS.join(", ")}`);
  }

  #lookUp(kind: Kind, given: unknown): unknown {
    const isText = typeof given === "string" || typeof given === "number";
    const name = isText ? storedName(kind, String(given)) : undefined;
    if (name === undefined || (name === "" && kind !== "kv_prefix"))
      throw new Error(`the name in ${kind}[...] is empty, or is not text`);
    if (kind === "services") {
      // Each of these would look like a service with no instances.
      if (/^\s|\s$|:\d+$|\.service\./.test(name))
        throw new Error(`expected a service's name alone, such as "api", got ${JSON.stringify(name)}`);
      return this.#asRecords(this.read(kind, name) ?? []);
    }
    const stored = this.read(kind, name);
    if (kind === "kv_prefix") return this.#asRecords(entriesUnder(name, stored ?? []));
    // A stand-in lets the rendering go on to the other names, so that all are fetched at once.
    if (!stored) return "";
    if (stored[0]) return textOf(stored[0]);
    this.missingKey = name;
    return undefined;
  }

  #asRecords(records: object[]): object[] {
    return records.map((record) => this.asRecord(record));
  }
}

/** As with `consul kv`, a key may be written with a slash before it. */
export function storedName(kind: Kind, written: string): string {
  return kind === "services" ? written : written.replace(/^\//, "");
}

export function refuseAsText(): never {
  throw new Error("this is not text: print one of its fields, or use the json filter");
}

export function checkSize(size: number): void {
  if (size > MAX_OUTPUT_MIB * 2 ** 20) throw new Error(`the text is larger than ${MAX_OUTPUT_MIB} MiB`);
}

function entriesUnder(prefix: string, stored: StoredKey[]): object[] {
  // Consul's UI stores an empty key for each folder.
  const files = stored.filter(({ key, bytes }) => !key.endsWith("/") || bytes.length > 0);
  return files.map((entry) => ({
    key: entry.key,
    name: entry.key.slice(prefix.length),
    get value() {
      return textOf(entry);
    },
  }));
}

function textOf({ key, bytes }: StoredKey): string {
  if (!isUtf8(bytes)) throw new Error(`the value of ${JSON.stringify(key)} is not UTF-8 text`);
  return Buffer.from(bytes).toString();
}
