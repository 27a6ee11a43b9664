import type { Caller } from "../rpc/caller.js";
import type { QueryMeta } from "../rpc/types.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import { waitFor } from "../runtime/wait.js";
import { BlockingQuery, type Query, type WatchState } from "./blocking-query.js";

export type { Query, WatchState };

export const MAX_WATCHES = 4096;
/** Queries that only a recent `read` keeps open. Beyond this many, the least recently read one ends. */
export const MAX_LINGERING = 256;
const LINGER_MS = 5 * 60_000;

interface Lingering {
  readAt: number;
  cancelTimer: Cancel;
  unwatch: Cancel;
}

const keyOf = ({ method, args }: Query): string =>
  method +
  JSON.stringify(
    Object.entries(args)
      .filter(([, value]) => value !== undefined)
      .sort(),
  );

/** Blocking queries on what others own. Everyone who asks the same thing with the same token shares one. */
export class Watches {
  readonly #context: Context;
  readonly #caller: Caller;
  readonly #queries = new Map<string, BlockingQuery>();
  readonly #lingering = new Map<string, Lingering>();
  #closed = false;

  constructor(context: Context, caller: Caller) {
    this.#context = context;
    this.#caller = caller;
  }

  /** Blocking queries that are open now. */
  get size(): number {
    return this.#queries.size;
  }

  /**
   * Calls `listener`, which must not throw, with each new state, and at once if there already is one.
   * Replies are shared: do not change them. The last state of all has the error CLOSED.
   */
  watch<Reply extends QueryMeta>(query: Query, listener: (state: WatchState<Reply>) => void): Cancel {
    const key = keyOf(query);
    const shared = this.#queries.get(key) ?? this.#open(key, query);
    const listen = (state: WatchState): void => listener(state as WatchState<Reply>);
    shared.listeners.add(listen);
    if (shared.state) listen(shared.state);
    return () => {
      if (!shared.listeners.delete(listen) || shared.listeners.size > 0) return;
      shared.stop();
      this.#queries.delete(key);
    };
  }

  /** The state of a query that is already open and has had its first outcome. */
  peek<Reply extends QueryMeta>(query: Query): WatchState<Reply> | undefined {
    return this.#queries.get(keyOf(query))?.state as WatchState<Reply> | undefined;
  }

  /** A cached read: the query stays open for five minutes after its last use. Rejects only if there is no answer. */
  async read<Reply extends QueryMeta>(
    query: Query,
    signal?: AbortSignal,
  ): Promise<WatchState<Reply> & { reply: Reply }> {
    const key = keyOf(query);
    this.#linger(key, query);
    const state =
      (this.#queries.get(key)?.state as WatchState<Reply> | undefined) ??
      (await waitFor<WatchState<Reply>>((resolve) => this.watch(query, resolve), signal));
    if (state.reply) return state as WatchState<Reply> & { reply: Reply };
    this.#release(key);
    throw state.error;
  }

  /** Ends the wait after a failure, for when a server or a token has just arrived. */
  retryNow(): void {
    for (const query of this.#queries.values()) query.retryNow();
  }

  close(): void {
    this.#closed = true;
    for (const key of this.#lingering.keys()) this.#release(key);
    for (const query of this.#queries.values()) query.stop(closed());
    this.#queries.clear();
  }

  #open(key: string, query: Query): BlockingQuery {
    if (this.#closed) throw closed();
    if (this.#queries.size >= MAX_WATCHES) {
      throw new TsagentError("LIMIT_EXCEEDED", `more than ${MAX_WATCHES} different watches are open`);
    }
    const opened = new BlockingQuery(this.#context, this.#caller, query);
    this.#queries.set(key, opened);
    return opened;
  }

  #linger(key: string, query: Query): void {
    const { clock } = this.#context;
    const expire = (): void => {
      const leftMs = lingering.readAt + LINGER_MS - clock.now();
      if (leftMs > 0) lingering.cancelTimer = clock.after(leftMs, expire);
      else this.#release(key);
    };
    const lingering = this.#lingering.get(key) ?? {
      readAt: 0,
      unwatch: this.watch(query, () => {}),
      cancelTimer: clock.after(LINGER_MS, expire),
    };
    lingering.readAt = clock.now();
    // Set again, so that the map runs from the least recently read.
    this.#lingering.delete(key);
    this.#lingering.set(key, lingering);
    if (this.#lingering.size > MAX_LINGERING) this.#release(this.#lingering.keys().next().value!);
  }

  #release(key: string): void {
    const lingering = this.#lingering.get(key);
    this.#lingering.delete(key);
    lingering?.cancelTimer();
    lingering?.unwatch();
  }
}

function closed(): TsagentError {
  return new TsagentError("CLOSED", "the agent has stopped");
}
