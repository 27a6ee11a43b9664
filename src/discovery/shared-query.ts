import type { Caller } from "../rpc/caller.js";
import { ReplyTooLarge } from "../rpc/messages.js";
import type { ArgsOf, BlockingMethod } from "../rpc/methods.js";
import { RETRY_WINDOW_MS } from "../rpc/retries.js";
import { isRefusal } from "../rpc/server-errors.js";
import type { QueryMeta } from "../rpc/types.js";
import type { Context } from "../runtime/context.js";
import { hasCode, messageOf, TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import { Topic } from "../runtime/topic.js";
import { sleep, waitFor } from "../runtime/wait.js";
import type { Doubt, Freshness, Hold } from "./freshness/freshness.js";
import { explainEmptiness } from "./hidden.js";
import { Answer } from "./state.js";

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5_000;
/** For a request that the servers refuse. A new token, or new rights for this one, end the wait. */
const MAX_REFUSED_BACKOFF_MS = 60_000;
/** A reply that is too large is downloaded again only this seldom, in case the data has shrunk. */
export const TOO_LARGE_PAUSE_MS = 60 * 60_000;
/** An attempt that lasted this long was a good one, however it ended. */
const GOOD_ATTEMPT_MS = 10_000;

/** Why a query waits before its next attempt. */
type Pause = "outage" | "refused" | "too large";

/** A read without `MinQueryIndex` and `MaxQueryTime`. `args` must be plain JSON. */
export interface Query<M extends BlockingMethod = BlockingMethod> {
  readonly method: M;
  readonly args: ArgsOf<M>;
}

export interface QueryParts<Servers extends Caller = Caller> {
  readonly context: Context;
  readonly upstream: Servers;
  readonly freshness: Freshness;
}

/**
 * The rules for every query that is shared and stays open, whatever carries it: start again on any doubt, say so when
 * the answer is stale or hidden, and back off from failure.
 */
export abstract class SharedQuery<Reply extends QueryMeta = QueryMeta> {
  readonly answer: Answer<Reply>;
  protected readonly hold: Hold;
  readonly #openedAt: number;
  readonly #stopping = new AbortController();
  #attempt = new AbortController();
  #pause: Pause | "none" = "none";
  #failures = 0;
  #explained: AbortSignal | undefined;
  #isExplaining = false;
  readonly #explanationEnded = new Topic();

  constructor(
    protected readonly parts: QueryParts,
    protected readonly query: Query,
  ) {
    this.#openedAt = parts.context.clock.now();
    this.answer = new Answer(parts.context.clock, () => this.hold.staleSince);
    this.hold = parts.freshness.hold(query.args, {
      doubt: (reason) => this.#doubt(reason),
      stalenessChanged: () => this.answer.refresh(),
    });
    // In a microtask, because a subclass's fields are set only after this constructor returns.
    queueMicrotask(() => void this.#run());
  }

  /** Ends the wait after an outage, for when a server has just arrived. */
  retryNow(): void {
    if (this.#pause === "outage") this.#attempt.abort();
  }

  /** Resolves once `hidden` can be relied on. An empty answer is given first, and explained afterwards. */
  explained(): Promise<void> {
    return this.#isExplaining ? waitFor((resolve) => this.#explanationEnded.on(resolve)) : Promise.resolve();
  }

  stop(reason?: TsagentError): void {
    this.#stopping.abort();
    this.#attempt.abort();
    this.hold.release();
    this.answer.close();
    if (reason) this.answer.fail(reason, { keepReply: true });
  }

  /** Gets the whole answer, and then follows it until `signal` fires. To return is to ask for a new attempt. */
  protected abstract attempt(signal: AbortSignal): Promise<void>;

  /** Called before the attempt is ended. */
  protected abstract forget(reason: Doubt | "refused"): void;

  /** Whether the servers themselves end the attempt when they restore a snapshot. */
  protected get hearsOfRestores(): boolean {
    return false;
  }

  /** Call it with each answer that is given. */
  protected noteEmptiness(isEmpty: boolean, wasFiltered: boolean | undefined, formerKey?: string): void {
    const { signal } = this.#attempt;
    if (!isEmpty || !this.hold.aclsAreOn) {
      this.#explained = undefined;
      return this.#endExplanation(undefined);
    }
    // A token's rights are fixed within an attempt, so we ask once why the answer is empty, and again only if the
    // servers then say that ACLs filtered it.
    if (this.#explained === signal && (!wasFiltered || this.answer.state?.hidden)) return;
    this.#explained = signal;
    this.#isExplaining = true;
    const { upstream, context } = this.parts;
    const empty = { query: this.query, token: this.hold.token, wasFiltered, formerKey };
    void explainEmptiness(upstream, empty).then((hidden) => {
      if (signal.aborted || this.#explained !== signal) return;
      if (hidden && hidden.message !== this.answer.state?.hidden?.message)
        context.log.warn({ reason: hidden.message }, "ACLs hide what is being watched");
      this.#endExplanation(hidden);
    });
  }

  #endExplanation(hidden: TsagentError | undefined): void {
    this.answer.setHidden(hidden);
    this.#isExplaining = false;
    this.#explanationEnded.emit();
  }

  #doubt(reason: Doubt): void {
    const changesTheData = reason !== "moved" && reason !== "new leader";
    if (this.#pause === "too large" && !changesTheData) return;
    if (reason === "restored" && this.hearsOfRestores) return;
    if (changesTheData) this.#failures = 0;
    this.forget(reason);
    if (reason === "new token") this.answer.withdraw();
    else this.answer.doubt();
    this.#attempt.abort();
  }

  async #run(): Promise<void> {
    const { clock } = this.parts.context;
    while (!this.#stopping.signal.aborted) {
      const { signal } = (this.#attempt = new AbortController());
      const startedAt = clock.now();
      this.#pause = "none";
      let error: TsagentError | undefined;
      try {
        await this.hold.settling;
        if (!signal.aborted) await this.attempt(signal);
      } catch (cause) {
        error = cause instanceof TsagentError ? cause : new TsagentError("INTERNAL", messageOf(cause));
      }
      if (signal.aborted) continue;
      if (clock.now() - startedAt > GOOD_ATTEMPT_MS) this.#failures = 0;
      await this.#recover(error).catch(() => {}); // A doubt ends the pause.
    }
  }

  /** Tells the listeners of a failed attempt, and backs off. Rejects if a doubt cuts the wait short. */
  async #recover(error: TsagentError | undefined): Promise<void> {
    const { clock, random } = this.parts.context;
    this.#attempt.abort();
    const { signal } = (this.#attempt = new AbortController());
    const pause = (this.#pause = pauseAfter(error));
    const keepReply = pause === "outage";
    this.#failures++;
    this.answer.doubt();
    if (!keepReply) this.forget("refused");
    if (error && (!keepReply || this.#isOutageNews(error))) this.answer.fail(error, { keepReply });

    if (pause === "too large") return sleep(clock, TOO_LARGE_PAUSE_MS, signal);
    await this.hold.recheck();
    const mayLast = pause === "refused" || hasCode(error, "SERVER_ERROR");
    const maxMs = mayLast ? MAX_REFUSED_BACKOFF_MS : MAX_BACKOFF_MS;
    await sleep(clock, backoffMs(random, this.#failures, FIRST_BACKOFF_MS, maxMs), signal);
  }

  /** One lost connection is kept from the listeners, since the next attempt usually mends it. */
  #isOutageNews(error: TsagentError): boolean {
    const { state, isInDoubt } = this.answer;
    if (error.code === "TLS_FAILED") return true;
    // A busy server is given as long for a first answer as it is for a call.
    if (!state && error.code === "RATE_LIMITED")
      return this.parts.context.clock.now() - this.#openedAt >= RETRY_WINDOW_MS;
    if (!state) return this.#failures > 1 || hasCode(error, "NO_SERVERS", "SERVER_ERROR");
    return isInDoubt && state.staleSince !== undefined;
  }
}

function pauseAfter(error: TsagentError | undefined): Pause {
  if (error instanceof ReplyTooLarge) return "too large";
  return isRefusal(error) ? "refused" : "outage";
}
