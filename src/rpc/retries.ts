import type { Context } from "../runtime/context.js";
import { backoffMs } from "../runtime/random.js";
import type { Failure } from "./failure.js";
import type { PooledServer } from "./server-pool.js";

/** Consul's `rpc_hold_timeout`: long enough for an election. */
export const RETRY_WINDOW_MS = 7_000;
const FIRST_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1_000;

/** Decides, after each failure of one call, whether and when it is tried again. */
export class Retries {
  readonly #context: Context;
  readonly #idempotent: boolean;
  readonly #endsAt: number;
  readonly #tried = new Set<PooledServer>();
  #failures = 0;

  constructor(context: Context, idempotent: boolean, startedAt: number) {
    this.#context = context;
    this.#idempotent = idempotent;
    this.#endsAt = startedAt + RETRY_WINDOW_MS;
  }

  /** The wait before `next` is asked, or undefined to give up. */
  delayMs(
    { fate, error }: Failure,
    failed: PooledServer,
    next: PooledServer | undefined,
  ): number | undefined {
    if (!next || fate === "final" || (fate === "unknown" && !this.#idempotent)) return undefined;
    this.#tried.add(failed);
    this.#failures++;
    const untried = !this.#tried.has(next);
    // With every server out of reach, callers are better served by a prompt error.
    if (fate === "unreachable") return untried ? 0 : undefined;

    const { clock, random } = this.#context;
    const delayMs = backoffMs(random, this.#failures, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
    // One server may be cut off from the rest, so a second opinion is worth having even when time is up.
    const secondOpinion = untried && this.#failures === 1;
    if (secondOpinion && error.code !== "RATE_LIMITED") return 0;
    return secondOpinion || clock.now() + delayMs < this.#endsAt ? delayMs : undefined;
  }
}
