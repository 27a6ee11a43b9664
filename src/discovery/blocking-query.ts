import { toNanoseconds } from "../codec/duration.js";
import type { Caller } from "../rpc/caller.js";
import type { QueryMeta, Uint64 } from "../rpc/types.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { merge } from "../runtime/merge.js";
import { backoffMs } from "../runtime/random.js";
import { waitFor } from "../runtime/wait.js";
import { isRefusal } from "../catalog/writer.js";

/** The servers cannot cancel a query that we abandon, so this also bounds how long one lingers there. */
const WAIT = toNanoseconds(5 * 60_000);
/** However fast the data changes, one watch asks at most 100 times a second. */
const MIN_INTERVAL_MS = 10;
/** An unchanged reply that comes sooner than this did not block. */
const INSTANT_MS = 1_000;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5_000;

/** A read without `MinQueryIndex` and `MaxQueryTime`. `args` must be plain JSON. */
export interface Query {
  readonly method: string;
  readonly args: object;
}

export interface WatchState<Reply extends QueryMeta = QueryMeta> {
  /** The last answer. It is kept through an outage, and dropped when the token is refused. */
  readonly reply?: Reply;
  /** Since when, on the monotonic clock, the answer may be out of date. Absent while it is current. */
  readonly staleSince?: number;
  readonly error?: TsagentError;
}

/** Repeats one blocking query until it is stopped. */
export class BlockingQuery {
  readonly listeners = new Set<(state: WatchState) => void>();
  state: WatchState | undefined;
  readonly #context: Context;
  readonly #stopping = new AbortController();
  #endPause: (() => void) | undefined;

  constructor(context: Context, caller: Caller, query: Query) {
    this.#context = context;
    void this.#run(caller, query);
  }

  retryNow(): void {
    if (this.state?.staleSince !== undefined) this.#endPause?.();
  }

  stop(reason?: TsagentError): void {
    this.#stopping.abort();
    this.#endPause?.();
    if (reason) this.#publishFailure(reason);
  }

  async #run(caller: Caller, { method, args }: Query): Promise<void> {
    const { clock, random } = this.#context;
    const { signal } = this.#stopping;
    /** 0 asks without blocking: at first, and whenever we cannot trust what we hold. */
    let index: Uint64 = 0;
    let failures = 0;
    let fruitless = 0;
    while (!signal.aborted) {
      const startedAt = clock.now();
      try {
        // The first answer gets the usual retries. Later we retry here, to say promptly that the answer is stale.
        const options = { signal, retry: this.state === undefined };
        const reply: QueryMeta = await caller.call(
          method,
          merge(args, { MinQueryIndex: index, MaxQueryTime: WAIT }),
          options,
        );
        if (signal.aborted) return;
        const known = this.state?.reply?.Index;
        const leaderless = reply.KnownLeader === false;
        const changed = reply.Index !== known;
        if (changed || failures > 0 || leaderless !== (this.state?.staleSince !== undefined)) {
          this.#publish({
            reply,
            staleSince: leaderless ? (this.state?.staleSince ?? clock.now()) : undefined,
          });
        }
        // An index that falls means a restored or replaced cluster. Blocking on 0 would not block at all.
        const fell = known !== undefined && reply.Index < known;
        index = fell || leaderless ? 0 : reply.Index || 1;
        fruitless = !changed && clock.now() - startedAt < INSTANT_MS ? fruitless + 1 : 0;
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        index = 0;
        // One lost connection is no outage: the next server usually answers.
        if (++failures > 1 || !this.state || isRefusal(error)) this.#publishFailure(error);
      }
      const setbacks = failures || fruitless;
      const pauseMs = setbacks
        ? backoffMs(random, setbacks, FIRST_BACKOFF_MS, MAX_BACKOFF_MS)
        : startedAt + MIN_INTERVAL_MS - clock.now();
      if (pauseMs > 0 && !signal.aborted)
        await waitFor((resolve) => clock.after(pauseMs, (this.#endPause = resolve)));
    }
  }

  #publishFailure(cause: unknown): void {
    const error = cause instanceof TsagentError ? cause : new TsagentError("INTERNAL", messageOf(cause));
    if (error.code === this.state?.error?.code) return;
    const staleSince = this.state?.staleSince ?? this.#context.clock.now();
    this.#publish({ reply: isRefusal(error) ? undefined : this.state?.reply, staleSince, error });
  }

  #publish(state: WatchState): void {
    this.state = state;
    // A copy, because a listener that joins meanwhile has already been given this state.
    for (const listener of [...this.listeners]) if (this.listeners.has(listener)) listener(state);
  }
}
