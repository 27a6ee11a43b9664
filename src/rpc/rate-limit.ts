import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";

export interface RateLimitOptions {
  /** Calls a second. Default: no limit. */
  rpcRate?: number;
  /** How many unused calls are saved up. Default 1000. */
  rpcMaxBurst?: number;
}

/** Consul's words, which its clients look for. */
export const OVER_OWN_RATE = "RPC rate limit exceeded";

const DEFAULT_BURST = 1000;

/** Consul's `limits.rpc_rate`: a token bucket that starts full, and refuses at once when it is empty. */
export class RateLimit {
  readonly #context: Context;
  #options: RateLimitOptions;
  #saved = Infinity;
  #countedAt: number;

  constructor(context: Context, options: RateLimitOptions) {
    this.#context = context;
    this.#options = options;
    this.#countedAt = context.clock.now();
  }

  reconfigure(options: RateLimitOptions): void {
    this.#options = options;
  }

  /** Counts one call, or throws RATE_LIMITED. */
  admit(): void {
    const { rpcRate, rpcMaxBurst = DEFAULT_BURST } = this.#options;
    if (rpcRate === undefined) return;
    const now = this.#context.clock.now();
    this.#saved = Math.min(rpcMaxBurst, this.#saved + ((now - this.#countedAt) / 1000) * rpcRate);
    this.#countedAt = now;
    if (this.#saved < 1) {
      this.#context.counters.add("rpc_calls_over_rate");
      throw new TsagentError("RATE_LIMITED", OVER_OWN_RATE);
    }
    this.#saved--;
  }
}
