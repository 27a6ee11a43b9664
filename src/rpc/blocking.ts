import { toNanoseconds } from "../codec/duration.js";
import type { Clock } from "../runtime/clock.js";
import type { ReadOptions, Scope } from "./requests.js";
import type { QueryMeta } from "./types.js";

/** The servers' default and limit. */
export const DEFAULT_WAIT_MS = 300_000;
export const MAX_WAIT_MS = 600_000;
/** How many abandoned calls a server may hold for us before new queries wait in short steps. */
export const MAX_ABANDONED_AT_FULL_WAIT = 64;
const SHORTEST_STEP_MS = 1_000;

type BlockingArgs = Scope & ReadOptions;

/**
 * The wait of one blocking query, across its attempts.
 *
 * Nothing can cancel a query on the server, not even closing the connection. So while callers abandon many, each
 * query is sent in steps no longer than its age: the server then holds it for at most twice as long as it was wanted.
 */
export class BlockingWait {
  readonly #clock: Clock;
  readonly #args: BlockingArgs;
  readonly #startedAt: number;
  readonly #totalMs: number;
  #stepMs = 0;
  #stepEndsAt = 0;
  #shortened = false;

  static of(clock: Clock, args: BlockingArgs): BlockingWait | undefined {
    return (args.MinQueryIndex ?? 0) > 0 ? new BlockingWait(clock, args) : undefined;
  }

  private constructor(clock: Clock, args: BlockingArgs) {
    this.#clock = clock;
    this.#args = args;
    this.#startedAt = clock.now();
    const askedMs = Number(args.MaxQueryTime ?? 0) / 1e6;
    this.#totalMs = askedMs > 0 ? Math.min(askedMs, MAX_WAIT_MS) : DEFAULT_WAIT_MS;
  }

  /** The longest that the server may hold the current attempt, with the jitter that it adds. */
  get holdMs(): number {
    return (this.#stepMs * 17) / 16;
  }

  /** The arguments of the next attempt, which waits only for the time that is left. */
  nextArgs(abandonedOnServer: number): object {
    const ageMs = this.#clock.now() - this.#startedAt;
    // Never 0, which would ask for the default.
    const leftMs = Math.max(1, this.#totalMs - ageMs);
    const crowded = abandonedOnServer >= MAX_ABANDONED_AT_FULL_WAIT;
    this.#stepMs = crowded ? Math.min(leftMs, Math.max(SHORTEST_STEP_MS, ageMs)) : leftMs;
    this.#shortened = this.#stepMs < leftMs;
    this.#stepEndsAt = this.#clock.now() + this.#stepMs;
    return { ...this.#args, MaxQueryTime: toNanoseconds(this.#stepMs) };
  }

  /** Whether `reply` only marks the end of a short step. One that came early is the caller's to judge. */
  goesOnAfter(reply: unknown): boolean {
    if (!this.#shortened || this.#clock.now() < this.#stepEndsAt - this.#stepMs / 2) return false;
    const index = (reply as Partial<QueryMeta> | null)?.Index;
    return index !== undefined && index <= this.#args.MinQueryIndex!;
  }
}
