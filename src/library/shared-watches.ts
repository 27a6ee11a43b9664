import { type Cancel, repeat, systemClock } from "../runtime/clock.js";
import type { Counters } from "../runtime/counters.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { LruMap } from "../runtime/lru-map.js";
import { Topic } from "../runtime/topic.js";
import { abortError, waitFor } from "../runtime/wait.js";
import type { Answers, Question } from "./engine/queries.js";
import type { EngineLink } from "./link.js";
import { Mirror } from "./mirror.js";
import { fromErrorData, type Observation } from "./protocol.js";
import type { Watch } from "./types/agent.js";

/** Watches that only a recent `read` keeps open. Beyond this many, the least recently read one ends. */
const MAX_LINGERING = 256;
/** An unread one ends after one or two of these. */
const LINGER_MS = 5 * 60_000;

const MAX_UNYIELDING_MS = 1;
/** Taken now, before an application's tests can replace the timers. */
const nextTurn = setImmediate;

type AnswerTo<Asked extends Question> = Answers[Asked["kind"]];

interface State {
  answer?: object;
  stale: boolean;
  error?: TsagentError;
  /** The error is final: it is a refusal, or the watch has ended. */
  isFatal?: boolean;
}

interface Lingering {
  wasRead: boolean;
  stopTimer: Cancel;
}

interface Shared {
  readonly key: string;
  readonly changed: Topic;
  state?: State;
  users: number;
  hasAnswered: boolean;
  /** The text of the last problem that was reported for it. */
  hidden?: string;
  cancel: Cancel;
}

/** The latest answer to each watched question, kept on the application's thread so that reading it takes no hop. */
export class SharedWatches {
  /** ACLs have emptied an answer. */
  readonly hidden = new Topic<TsagentError>();
  readonly #link: EngineLink;
  readonly #counters: Counters;
  readonly #open = new Map<string, Shared>();
  readonly #lingering = new LruMap<Shared, Lingering>(MAX_LINGERING, ({ stopTimer }, shared) => {
    stopTimer();
    this.#release(shared);
  });
  #yieldedAt = 0;

  constructor(link: EngineLink, counters: Counters) {
    this.#link = link;
    this.#counters = counters;
    link.failures.on((error) => {
      for (const shared of this.#open.values()) {
        if (shared.state?.answer) this.#publish(shared, { answer: shared.state.answer, stale: true, error });
      }
    });
  }

  /**
   * Makes a function that gives the answer as `read` would, if it is in memory, and takes no turn of the event loop.
   * Its caller must see to it that the loop turns.
   */
  peeker<Asked extends Question>(question: Asked): () => AnswerTo<Asked> | undefined {
    const key = JSON.stringify(question);
    return () => {
      const shared = this.#open.get(key);
      if (!shared?.state?.answer) return undefined;
      this.#linger(shared);
      this.#countRead(shared.state);
      return shared.state.answer as AnswerTo<Asked>;
    };
  }

  async read<Asked extends Question>(
    question: Asked,
    { signal, allowStale = true }: { signal?: AbortSignal; allowStale?: boolean },
  ): Promise<AnswerTo<Asked>> {
    if (signal?.aborted) throw abortError(signal);
    const shared = this.#use(question);
    this.#linger(shared);
    try {
      if (systemClock.now() - this.#yieldedAt > MAX_UNYIELDING_MS) await this.#letNewsIn();
      if (!shared.state) await waitFor((resolve) => shared.changed.on(resolve), signal);
      const { answer, stale, error } = shared.state!;
      this.#countRead(shared.state!);
      if (answer && (allowStale || !stale)) return answer as AnswerTo<Asked>;
      this.#counters.add("discovery_reads_failed");
      // So that the next read asks afresh, unless that would download the same oversized reply.
      if (!answer && error?.code !== "LIMIT_EXCEEDED") this.#endLingering(shared);
      throw error ?? new TsagentError("NO_LEADER", "no server can confirm that its answer is current");
    } finally {
      this.#release(shared);
    }
  }

  /** Wraps the generator, whose own `return` would wait for the next change while a `next` is pending. */
  iterate<Asked extends Question>(question: Asked, signal: AbortSignal | undefined): Watch<AnswerTo<Asked>> {
    const returning = new AbortController();
    const answers = this.#answers(question, returning.signal, signal);
    return {
      next: () => answers.next() as ReturnType<Watch<AnswerTo<Asked>>["next"]>,
      return: async () => {
        returning.abort();
        await answers.return();
        return { done: true, value: undefined };
      },
      [Symbol.asyncIterator]() {
        return this;
      },
    };
  }

  async *#answers(
    question: Question,
    returned: AbortSignal,
    signal?: AbortSignal,
  ): AsyncGenerator<object, void> {
    if (signal?.aborted) throw abortError(signal);
    const shared = this.#use(question);
    let wake: (() => void) | undefined;
    // An abort frees the query even if nobody asks for the next answer.
    const release = (): void => {
      this.#release(shared);
      wake?.();
    };
    // Our only listener on it: watches often share a signal, and Node prints a warning at the eleventh.
    signal?.addEventListener("abort", release);
    returned.onabort = () => wake?.();
    try {
      let given: State | undefined;
      while (!returned.aborted) {
        if (signal?.aborted) throw abortError(signal);
        const { state } = shared;
        if (hasCode(state?.error, "CLOSED")) return;
        if (state?.isFatal) throw state.error;
        // If the answer was withdrawn, the reader gets its last one again, marked as stale.
        const answer = state?.answer ?? given?.answer;
        if (state && answer && (answer !== given?.answer || state.stale !== given.stale)) {
          given = { answer, stale: state.stale };
          yield { ...answer, stale: state.stale };
          continue;
        }
        await waitFor((resolve) => shared.changed.on((wake = resolve)));
      }
    } finally {
      signal?.removeEventListener("abort", release);
      if (!signal?.aborted) release();
    }
  }

  #countRead({ answer, stale }: State): void {
    this.#counters.add("discovery_reads");
    if (answer && stale) this.#counters.add("discovery_reads_stale");
  }

  /** Answers from memory need no turn of the event loop, so a loop of awaited reads would never hear of a change. */
  async #letNewsIn(): Promise<void> {
    await new Promise((resolve) => nextTurn(resolve));
    this.#yieldedAt = systemClock.now();
  }

  #use(question: Question): Shared {
    const key = JSON.stringify(question);
    const shared = this.#open.get(key) ?? this.#subscribe(key, question);
    shared.users++;
    return shared;
  }

  #release(shared: Shared): void {
    if (--shared.users === 0) this.#end(shared);
  }

  #subscribe(key: string, question: Question): Shared {
    const observe = (observation: Observation): void => {
      const { stale, hidden, isFinal } = observation;
      const error = observation.error && fromErrorData(observation.error);
      const answer = mirror.update(observation.content);
      if (observation.content && question.kind === "service") this.#counters.add("discovery_updates");
      // The agent's own token may be replaced at any moment, so a watch that has worked waits for that.
      const awaitsToken =
        shared.hasAnswered && question.token === undefined && hasCode(error, "TOKEN_NOT_FOUND");
      if (hidden && hidden.message !== shared.hidden) this.hidden.emit(fromErrorData(hidden));
      shared.hidden = hidden?.message;
      shared.hasAnswered ||= answer !== undefined;
      const isRefused = isFinal === "always";
      const isFatal = isRefused ? !awaitsToken : isFinal === "at first" && !answer;
      this.#publish(shared, { answer: isRefused ? undefined : answer, stale, error, isFatal });
    };
    const mirror = new Mirror();
    const ended = (error: TsagentError): void => {
      this.#end(shared);
      this.#endLingering(shared);
      this.#publish(shared, { stale: true, error, isFatal: true });
    };
    const shared: Shared = {
      key,
      changed: new Topic(),
      users: 0,
      hasAnswered: false,
      cancel: this.#link.feed("watch", question, observe, ended),
    };
    this.#open.set(key, shared);
    return shared;
  }

  #end(shared: Shared): void {
    shared.cancel();
    if (this.#open.get(shared.key) === shared) this.#open.delete(shared.key);
  }

  #publish(shared: Shared, state: State): void {
    shared.state = state;
    shared.changed.emit();
  }

  #linger(shared: Shared): void {
    const lingering = this.#lingering.peek(shared) ?? this.#beginLingering(shared);
    lingering.wasRead = true;
    this.#lingering.set(shared, lingering);
  }

  #beginLingering(shared: Shared): Lingering {
    const expire = (): void => {
      if (!lingering.wasRead) this.#endLingering(shared);
      lingering.wasRead = false;
    };
    const lingering = { wasRead: true, stopTimer: repeat(systemClock, () => LINGER_MS, expire) };
    shared.users++;
    return lingering;
  }

  #endLingering(shared: Shared): void {
    this.#lingering.peek(shared)?.stopTimer();
    if (this.#lingering.delete(shared)) this.#release(shared);
  }
}
