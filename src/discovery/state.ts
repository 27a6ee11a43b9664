import type { QueryMeta, ServiceHealth } from "../rpc/types.js";
import type { Cancel, Clock } from "../runtime/clock.js";
import { TsagentError } from "../runtime/errors.js";
import type { Change } from "../runtime/sorted-list.js";
import { Topic } from "../runtime/topic.js";
import { waitFor } from "../runtime/wait.js";

/** How long an answer stays current while it is fetched again. One lost connection is no outage. */
const GRACE_MS = 2_000;

export interface WatchState<Reply extends QueryMeta = QueryMeta> {
  /** The last answer. It is kept through an outage, and dropped when it may no longer be shown. */
  readonly reply?: Reply;
  /** Since when, on the monotonic clock, the answer may be out of date. Absent while it is current. */
  readonly staleSince?: number;
  readonly error?: TsagentError;
  /** Why the answer is empty, if it is because the token may not read it. */
  readonly hidden?: TsagentError;
  /** What differs from the reply of the state before. Absent when that is not known, and the whole reply counts. */
  readonly changes?: readonly Change<ServiceHealth>[];
}

/** What one shared query tells its listeners: its own news, together with the staleness that all queries share. */
export class Answer<Reply extends QueryMeta> {
  readonly listeners = new Set<(state: WatchState<Reply>) => void>();
  /** Undefined until the first outcome, and again from a change of token until the next. */
  state: WatchState<Reply> | undefined;
  readonly #settled = new Topic();
  readonly #clock: Clock;
  readonly #sharedStaleSince: () => number | undefined;
  #own: WatchState<Reply> | undefined;
  #wasWithdrawn = false;
  #cancelGrace: Cancel | undefined;

  constructor(clock: Clock, sharedStaleSince: () => number | undefined) {
    this.#clock = clock;
    this.#sharedStaleSince = sharedStaleSince;
  }

  /** Whether the answer is being fetched again. */
  get isInDoubt(): boolean {
    return this.#cancelGrace !== undefined;
  }

  /** Resolves once an answer in doubt, or none, has become an answer, stale or a failure. */
  outcome(): Promise<void> {
    return waitFor((resolve) => {
      const isSettled = (): boolean =>
        this.state !== undefined && (!this.isInDoubt || this.state.staleSince !== undefined);
      if (isSettled()) resolve();
      return this.#settled.on(resolve);
    });
  }

  /** With `error`, the reply is the best that can be had, and is stale. */
  give(reply: Reply, changes?: WatchState["changes"], error?: TsagentError): void {
    this.#endGrace();
    const staleSince = error && (this.state?.staleSince ?? this.#clock.now());
    this.#update({ reply, staleSince, error, hidden: this.#own?.hidden }, changes);
    this.#settled.emit();
  }

  setHidden(hidden: TsagentError | undefined): void {
    if (this.#own && hidden?.message !== this.#own.hidden?.message) this.#update({ ...this.#own, hidden });
  }

  doubt(): void {
    // What was stale must not become current merely because another server can be vouched for.
    if (this.state?.staleSince !== undefined) this.#own = { ...this.#own, staleSince: this.state.staleSince };
    const since = this.#clock.now();
    const isFirst = !this.#own && !this.#wasWithdrawn;
    if (isFirst) return;
    this.#cancelGrace ??= this.#clock.after(GRACE_MS, () => {
      const own = this.#own ?? {
        error: new TsagentError("TIMEOUT", "no server has answered for the new token"),
      };
      this.#update({ ...own, staleSince: own.staleSince ?? since });
      this.#settled.emit();
    });
  }

  fail(error: TsagentError, { keepReply }: { keepReply: boolean }): void {
    const staleSince = this.state?.staleSince ?? this.#clock.now();
    const known = error.code === this.#own?.error?.code ? this.#own.error : error;
    this.#update({ ...(keepReply && this.#own), staleSince, error: known });
    this.#settled.emit();
  }

  /** Drops the answer after a change of token, since the new one may not be allowed to read it. */
  withdraw(): void {
    this.state = this.#own = undefined;
    this.#wasWithdrawn = true;
    this.#endGrace();
    this.doubt();
  }

  refresh(): void {
    if (this.#own) this.#update(this.#own);
  }

  close(): void {
    this.#endGrace();
    this.#settled.emit();
  }

  #endGrace(): void {
    this.#cancelGrace?.();
    this.#cancelGrace = undefined;
  }

  #update(own: WatchState<Reply>, changes?: WatchState["changes"]): void {
    const before = this.state;
    const { reply, error, hidden } = (this.#own = own);
    const since = own.staleSince ?? this.#sharedStaleSince();
    const staleSince = since === undefined ? undefined : (before?.staleSince ?? since);
    const sinceBefore = reply === before?.reply ? [] : changes;
    const state = { reply, staleSince, error, hidden, changes: before?.reply && sinceBefore };
    if (
      before &&
      (["reply", "staleSince", "error", "hidden"] as const).every((key) => before[key] === state[key])
    )
      return;
    this.state = state;
    // A copy, because a listener that joins meanwhile has already been given this state.
    for (const listener of [...this.listeners]) if (this.listeners.has(listener)) listener(state);
  }
}
