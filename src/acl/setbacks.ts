import { means } from "../rpc/server-errors.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import { Topic } from "../runtime/topic.js";
import { sleep, waitFor } from "../runtime/wait.js";

/** Also the least time between two requests, whatever ends the wait. */
const FIRST_BACKOFF_MS = 1_000;
const MAX_OUTAGE_BACKOFF_MS = 10_000;
const MAX_REFUSED_BACKOFF_MS = 60_000;
/** News that reaches a whole pool at once brings the leader at most 500 requests a second. */
const SPREAD_MS_PER_MEMBER = 2;

/** `outage`: no leader heard us. `busy`: it is shedding load. `refusal`: our JWT or our settings will not do. */
type Kind = "outage" | "busy" | "refusal";

function kindOf(cause: unknown): Kind {
  if (hasCode(cause, "RATE_LIMITED")) return "busy";
  const isOutage =
    hasCode(cause, "NO_SERVERS", "NO_LEADER", "CONNECTION_FAILED", "TLS_FAILED", "TIMEOUT") ||
    means(cause, "forwarding failed");
  return isOutage ? "outage" : "refusal";
}

/** The failures of a loop that exchanges a JWT for credentials: the last reason, and the wait before the next try. */
export class Setbacks {
  /** Each reason, once. */
  readonly reported = new Topic<TsagentError>();
  /** Undefined since the last success. */
  last: TsagentError | undefined;
  readonly #context: Context;
  readonly #poolSize: () => number;
  /** With how much longer to wait at most. */
  readonly #nudged = new Topic<number>();
  #count = 0;
  #kind: Kind | undefined;

  constructor(context: Context, poolSize: () => number) {
    this.#context = context;
    this.#poolSize = poolSize;
  }

  /** Whether the last try failed for a reason that is ours, and not the servers'. */
  get wasRefused(): boolean {
    return this.#kind === "refusal";
  }

  get wasOutage(): boolean {
    return this.#kind === "outage";
  }

  /** A random wait before acting on what every member may have just heard. */
  spreadMs(): number {
    return this.#context.random() * this.#poolSize() * SPREAD_MS_PER_MEMBER;
  }

  clear(): void {
    this.last = this.#kind = undefined;
    this.#count = 0;
  }

  /** `what` says what failed, such as "cannot log in". */
  note(what: string, cause: unknown): void {
    const isNew = this.last?.message !== `${what}: ${messageOf(cause)}`;
    this.last = new TsagentError("LOGIN_FAILED", `${what}: ${messageOf(cause)}`, { cause });
    this.#count++;
    this.#kind = kindOf(cause);
    if (!isNew) return;
    this.#context.log.warn({ reason: messageOf(cause) }, what);
    this.reported.emit(this.last);
  }

  jwtChanged(): void {
    if (this.wasRefused) this.#nudged.emit(0);
  }

  serversChanged(): void {
    if (this.wasOutage) this.#nudged.emit(this.spreadMs());
  }

  /** Rejects only when aborted. */
  async backOff(signal: AbortSignal): Promise<void> {
    const { clock, random } = this.#context;
    const maxMs = this.wasOutage ? MAX_OUTAGE_BACKOFF_MS : MAX_REFUSED_BACKOFF_MS;
    const overOrNudged = waitFor((resolve) => {
      const waitMs = backoffMs(random, this.#count, FIRST_BACKOFF_MS, maxMs);
      // Only the first nudge counts: the earliest of several random waits would not be spread.
      const stopListening = this.#nudged.on((withinMs) => {
        stopListening();
        cancels.push(clock.after(withinMs, resolve));
      });
      const cancels = [clock.after(waitMs, resolve), stopListening];
      return () => cancels.forEach((cancel) => cancel());
    }, signal);
    await Promise.all([overOrNudged, sleep(clock, FIRST_BACKOFF_MS, signal)]);
  }
}

/** Spaces out replacements of credentials that went bad early, in case the new ones do the same. */
export class Replacements {
  readonly #context: Context;
  readonly #firstGapMs: number;
  readonly #maxGapMs: number;
  #streak = 0;
  #lastAt = -Infinity;
  #nextAt = -Infinity;

  constructor(context: Context, firstGapMs: number, maxGapMs: number) {
    this.#context = context;
    this.#firstGapMs = firstGapMs;
    this.#maxGapMs = maxGapMs;
  }

  /** How long the next one must still wait. */
  get waitMs(): number {
    return Math.max(0, this.#nextAt - this.#context.clock.now());
  }

  note(): void {
    const { clock, random } = this.#context;
    this.#streak = clock.now() - this.#lastAt > 2 * this.#maxGapMs ? 1 : this.#streak + 1;
    this.#lastAt = clock.now();
    this.#nextAt = clock.now() + backoffMs(random, this.#streak, this.#firstGapMs, this.#maxGapMs);
  }
}
