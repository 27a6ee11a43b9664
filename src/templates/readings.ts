import { isDeepStrictEqual } from "node:util";
import type { Agent } from "../agent/agent.js";
import { isPassing } from "../catalog/health.js";
import { isEmptyReply } from "../discovery/hidden.js";
import { type Query, serviceQuery, type WatchState } from "../discovery/watches.js";
import { keyQuery } from "../library/engine/queries.js";
import { instanceOf } from "../library/engine/views.js";
import type { Instance } from "../library/types/data.js";
import type { ReplyOf } from "../rpc/methods.js";
import type { QueryMeta } from "../rpc/types.js";
import type { Cancel } from "../runtime/clock.js";
import { Topic } from "../runtime/topic.js";

export interface StoredKey {
  key: string;
  bytes: Uint8Array;
}

/** What can be read, by the name that a template gives it. */
export interface Values {
  services: Instance[];
  /** One entry, or none. */
  kv: StoredKey[];
  kv_prefix: StoredKey[];
}
export type Kind = keyof Values;

/** One watched answer, cut down to what a config file depends on. */
export interface Reading<K extends Kind = Kind> {
  /** The last answer that could be trusted. */
  value?: Values[K];
  reply?: QueryMeta;
  /** Why `value` must not be acted on now. */
  doubt?: string;
  close: Cancel;
}

/** Opens the watches behind templates and `--watch`. */
export class Readings {
  /** Fires when a value or a doubt changes. A check's output, or an index that moved, is no change. */
  readonly changed = new Topic();
  readonly #watches: Agent["watches"];

  constructor(watches: Agent["watches"]) {
    this.#watches = watches;
  }

  open<K extends Kind>(kind: K, name: string): Reading<K> {
    const query = queryOf(kind, name);
    let latest: WatchState | undefined;
    const accept = (state: WatchState): void => {
      if (state !== latest) return;
      const doubt = doubtOf(state);
      const value = doubt ? reading.value : (valueOf(kind, state.reply!) as Values[K]);
      const isSame = doubt === reading.doubt && isDeepStrictEqual(value, reading.value);
      Object.assign(reading, { value, doubt, reply: doubt ? reading.reply : state.reply });
      if (!isSame) this.changed.emit();
    };
    const reading: Reading<K> = { doubt: "no answer yet", close: () => {} };
    const unwatch = this.#watches.watch(query, (state) => {
      latest = state;
      if (doubtOf(state) || !isEmptyReply(state.reply!)) return accept(state);
      // ACLs may have emptied it, and the watch learns that only after it has given the answer.
      queueMicrotask(() => void this.#watches.explained(query).then(() => accept(state)));
    });
    reading.close = () => {
      latest = undefined;
      unwatch();
    };
    return reading;
  }
}

function queryOf(kind: Kind, name: string): Query {
  if (kind === "services") return serviceQuery(name);
  return keyQuery({ kind: kind === "kv" ? "key" : "prefix", name });
}

function doubtOf({ reply, staleSince, error, hidden }: WatchState): string | undefined {
  if (hidden) return hidden.message;
  if (reply && staleSince === undefined) return undefined;
  return error?.message ?? "the answer may be out of date";
}

/** In an order that depends on the data alone, so that the same catalog always gives the same file. */
function valueOf(kind: Kind, reply: QueryMeta): Values[Kind] {
  if (kind !== "services") {
    const entries = (reply as ReplyOf<"KVS.List">).Entries ?? [];
    return entries.map(({ Key, Value }) => ({ key: Key, bytes: Value ?? new Uint8Array() }));
  }
  return ((reply as ReplyOf<"Health.ServiceNodes">).Nodes ?? [])
    .filter(isPassing)
    .map(instanceOf)
    .map((instance) => ({
      ...instance,
      meta: sortedByKey(instance.meta),
      ports: sortedByKey(instance.ports),
    }))
    .sort((a, b) => compare(a.node, b.node) || compare(a.id, b.id));
}

function sortedByKey<T>(record: Record<string, T>): Record<string, T> {
  return Object.fromEntries(Object.entries(record).sort(([a], [b]) => compare(a, b)));
}

function compare(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}
