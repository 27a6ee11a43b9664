import { toNanoseconds } from "../codec/duration.js";
import type { Caller } from "../rpc/caller.js";
import { type BlockingMethod, type ReplyOf, withOptions } from "../rpc/methods.js";
import type { ReadOptions, Scope } from "../rpc/requests.js";
import type { QueryMeta, Uint64 } from "../rpc/types.js";
import type { Context } from "../runtime/context.js";
import { backoffMs } from "../runtime/random.js";
import { sleep } from "../runtime/wait.js";
import type { Hold } from "./freshness/freshness.js";
import type { Query } from "./shared-query.js";

/** The servers cannot cancel a query that we abandon, so this also bounds how long one lingers there. */
const WAIT_MS = 5 * 60_000;
/** However fast the data changes, one watch asks at most 100 times a second. */
const MIN_INTERVAL_MS = 10;
/** An unchanged reply that comes sooner than this did not block. */
const INSTANT_MS = 1_000;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5_000;

/**
 * Whether a blocking query's reply may be from before a snapshot restore. A restore ends each query early with the
 * data that it had, and the restored index is usually lower, so blocking on the old one would wait for nothing.
 */
export function mayPrecedeRestore(
  reply: QueryMeta,
  index: Uint64,
  waitedMs: number,
  waitMs: number,
): boolean {
  return reply.Index < index || (reply.Index === index && waitedMs < waitMs * 0.95);
}

export interface PollOptions<M extends BlockingMethod> {
  caller: Caller;
  hold: Hold;
  query: Query<M>;
  signal: AbortSignal;
  /** `isWhole` marks a reply that did not block: the first, or one that replaces an answer in doubt. */
  onReply(reply: ReplyOf<M>, isWhole: boolean): void;
  /** Asked between two queries. */
  isOver?(): boolean;
}

/** Repeats one blocking query on the followed server. Rejects at the first failure. */
export async function poll<M extends BlockingMethod>(
  { clock, random }: Context,
  { caller, hold, query, signal, onReply, isOver }: PollOptions<M>,
): Promise<void> {
  /** 0 asks without blocking. */
  let index: Uint64 = 0;
  let lastIndex: Uint64 | undefined;
  let fruitless = 0;
  while (!isOver?.()) {
    const startedAt = clock.now();
    const fields: Scope & ReadOptions = {
      Token: hold.token,
      MinQueryIndex: index,
      MaxQueryTime: toNanoseconds(WAIT_MS),
    };
    const options = { signal, server: hold.server, retry: false };
    const reply: ReplyOf<M> = await caller.call(query.method, withOptions(query.args, fields), options);
    signal.throwIfAborted();
    const waitedMs = clock.now() - startedAt;
    if (index === 0 || reply.Index > index) onReply(reply, index === 0);
    // Blocking on 0 would not block at all.
    index = index !== 0 && mayPrecedeRestore(reply, index, waitedMs, WAIT_MS) ? 0 : reply.Index || 1;
    fruitless = reply.Index === lastIndex && waitedMs < INSTANT_MS ? fruitless + 1 : 0;
    lastIndex = reply.Index;
    const pauseMs = fruitless
      ? backoffMs(random, fruitless, FIRST_BACKOFF_MS, MAX_BACKOFF_MS)
      : MIN_INTERVAL_MS - waitedMs;
    if (pauseMs > 0) await sleep(clock, pauseMs, signal);
  }
}
