import { toNanoseconds } from "../../codec/duration.js";
import type { ArgsOf } from "../../rpc/methods.js";
import type { Context } from "../../runtime/context.js";
import { backoffMs } from "../../runtime/random.js";
import { sleep } from "../../runtime/wait.js";
import type { QueryParts } from "../shared-query.js";
import type { Upstream } from "../upstream.js";
import type { Freshness } from "./freshness.js";

const WAIT_MS = 5 * 60_000;
/** Each query is followed by the next before it runs out, so that one is always waiting. */
const SHARE_OF_WAIT = 0.95;
const FIRST_BACKOFF_MS = 1_000;
const MAX_BACKOFF_MS = 10_000;

/**
 * Hears of `consul snapshot restore`, which changes the catalog without any write or event. Its one sign is that the
 * servers end every blocking query at once. So we hold one that nothing else ends early: it waits for an index that
 * is never reached, and only a change to our own checks makes the server look at it.
 */
export class RestoreAlarm {
  readonly #context: Context;
  readonly #upstream: Upstream;
  readonly #freshness: Freshness;
  readonly #args: ArgsOf<"Health.NodeChecks">;
  readonly #ring: () => void;
  #current: AbortController | undefined;
  #waitMs = WAIT_MS;
  #lastEarlyMs = 0;
  #isClosed = false;

  constructor({ context, upstream, freshness }: QueryParts<Upstream>, node: string, ring: () => void) {
    this.#context = context;
    this.#upstream = upstream;
    this.#freshness = freshness;
    this.#ring = ring;
    this.#args = {
      Node: node,
      Filter: 'CheckID == "serfHealth"',
      Token: "",
      AllowStale: true,
      MinQueryIndex: Number.MAX_SAFE_INTEGER,
    };
    // A server that the watches have left may be cut off, and would not hear of a restore either.
    freshness.moved.on(() => this.rearm());
    upstream.listChanged.on(() => {
      if (!this.#current || upstream.list().length === 0) this.rearm();
    });
  }

  /** Moves to the server that holds the watches, or else takes our calls, so that the connection to the last one can close. */
  rearm(): void {
    const previous = this.#current;
    const isWanted = !this.#isClosed && this.#upstream.list().length > 0;
    this.#current = isWanted ? new AbortController() : undefined;
    if (this.#current) this.#listen(this.#current.signal).catch(() => {}); // It ends only by its signal.
    previous?.abort();
  }

  close(): void {
    this.#isClosed = true;
    this.rearm();
  }

  async #listen(signal: AbortSignal): Promise<never> {
    const { clock, random } = this.#context;
    for (let setbacks = 0; ;) {
      const startedAt = clock.now();
      const outcome = await this.#hold(signal);
      if (outcome === "ended early") this.#judge(clock.now() - startedAt);
      setbacks = clock.now() - startedAt > MAX_BACKOFF_MS ? 0 : setbacks + 1;
      if (setbacks > 1)
        await sleep(clock, backoffMs(random, setbacks - 1, FIRST_BACKOFF_MS, MAX_BACKOFF_MS), signal);
      signal.throwIfAborted();
    }
  }

  /** Two queries that end after the same time show a lower `max_query_time`, to which the servers add a sixteenth. */
  #judge(afterMs: number): void {
    const isServersLimit = afterMs > FIRST_BACKOFF_MS && Math.abs(afterMs - this.#lastEarlyMs) < afterMs / 12;
    this.#lastEarlyMs = afterMs;
    if (isServersLimit) this.#waitMs = afterMs * 0.9;
    this.#ring();
  }

  #hold(signal: AbortSignal): Promise<"quiet" | "ended early" | "failed"> {
    return new Promise((resolve) => {
      const cancelTimer = this.#context.clock.after(this.#waitMs * SHARE_OF_WAIT, () => resolve("quiet"));
      void this.#upstream
        .call(
          "Health.NodeChecks",
          { ...this.#args, MaxQueryTime: toNanoseconds(this.#waitMs) },
          { signal, retry: false, server: this.#freshness.server },
        )
        .then(
          () => resolve("ended early"),
          () => resolve("failed"),
        )
        .finally(cancelTimer);
    });
  }
}
