import { DEFAULT_WAIT_MS } from "../rpc/blocking.js";
import { type BlockingMethod, type ReplyOf, withOptions } from "../rpc/methods.js";
import type { Uint64 } from "../rpc/types.js";
import { toNanoseconds } from "../codec/duration.js";
import type { Cancel } from "../runtime/clock.js";
import { hasCode } from "../runtime/errors.js";
import { abortError } from "../runtime/wait.js";
import { mayPrecedeRestore } from "./poll.js";
import type { Query, QueryParts } from "./shared-query.js";

/** A caller is not woken for an election that ends within this time. */
const ELECTION_MS = 5_000;

export interface Blocking {
  index: Uint64;
  /** Undefined leaves it to whoever does the waiting. */
  waitMs: number | undefined;
}

/**
 * One blocking query on a caller's behalf. Whatever would make a shared query start again ends it with a fresh answer,
 * which Consul's API allows at any time.
 */
export async function heldRead<M extends BlockingMethod>(
  parts: QueryParts,
  query: Query<M>,
  blocking: Blocking,
  signal: AbortSignal,
): Promise<ReplyOf<M>> {
  const askNow = (): Promise<ReplyOf<M>> => parts.upstream.call(query.method, query.args, { signal });
  if (parts.freshness.wasRestoredLately) {
    const reply = await askNow();
    if (reply.Index !== blocking.index) return reply;
  }
  return (await block(parts, query, blocking, signal)) ?? askNow();
}

/** Undefined if the answer is in doubt. */
async function block<M extends BlockingMethod>(
  { context: { clock }, upstream, freshness }: QueryParts,
  { method, args }: Query<M>,
  { index, waitMs }: Blocking,
  signal: AbortSignal,
): Promise<ReplyOf<M> | undefined> {
  if (signal.aborted) throw abortError(signal);
  const doubted = new AbortController();
  const doubt = (): void => doubted.abort();
  let cancelTimer: Cancel | undefined;
  const stalenessChanged = (): void => {
    cancelTimer?.();
    cancelTimer = hold.staleSince === undefined ? undefined : clock.after(ELECTION_MS, doubt);
  };
  const hold = freshness.hold(args, { doubt, stalenessChanged });
  signal.addEventListener("abort", doubt);
  try {
    const { settling } = hold;
    if (settling) await settling;
    stalenessChanged();
    const startedAt = clock.now();
    const fields = { Token: hold.token, MinQueryIndex: index, MaxQueryTime: waitMs && toNanoseconds(waitMs) };
    const reply = await upstream.call(method, withOptions(args, fields), {
      signal: doubted.signal,
      server: hold.server,
    });
    return mayPrecedeRestore(reply, index, clock.now() - startedAt, waitMs ?? DEFAULT_WAIT_MS)
      ? undefined
      : reply;
  } catch (error) {
    if (signal.aborted) throw abortError(signal);
    if (hasCode(error, "LIMIT_EXCEEDED", "PERMISSION_DENIED", "CLOSED")) throw error;
    if (!doubted.signal.aborted) void hold.recheck();
    return undefined;
  } finally {
    signal.removeEventListener("abort", doubt);
    cancelTimer?.();
    hold.release();
  }
}
