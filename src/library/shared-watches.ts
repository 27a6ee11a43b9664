import { type Cancel, repeat, systemClock } from "../runtime/clock.js";
import { hasCode, TsagentError } from "../runtime/errors.js";
import { Topic } from "../runtime/topic.js";
import { abortError, waitFor } from "../runtime/wait.js";
import type { Answers, Question } from "./engine/queries.js";
import type { EngineLink } from "./link.js";
import { fromErrorData, type Observation } from "./protocol.js";
import type { Watch } from "./types/agent.js";

/** Watches that only a recent `read` keeps open. Beyond this many, the least recently read one ends. */
const MAX_LINGERING = 256;
/** An unread one ends after one or two of these. */
const LINGER_MS = 5 * 60_000;

type AnswerTo<Asked extends Question> = Answers[Asked["kind"]];

interface State {
  answer?: object;
  stale: boolean;
  error?: TsagentError;
  /** The error is final: it is a refusal, or the watch has ended. */
  isFatal?: boolean;
}

interface Shared {
  readonly key: string;
  readonly changed: Topic;
  state?: State;
  users: number;
  cancel: Cancel;
}

/** The latest answer to each watched question, kept on the application's thread so that reading it takes no hop. */
export class SharedWatches {
  readonly #link: EngineLink;
  readonly #open = new Map<string, Shared>();
  readonly #lingering = new Map<Shared, { wasRead: boolean; stopTimer: Cancel }>();

  constructor(link: EngineLink) {
    this.#link = link;
    link.failures.on((error) => {
      for (const shared of this.#open.values()) {
        if (shared.state?.answer) this.#publish(shared, { answer: shared.state.answer, stale: true, error });
      }
    });
  }

  async read<Asked extends Question>(
    question: Asked,
    { signal, allowStale = true }: { signal?: AbortSignal; allowStale?: boolean },
  ): Promise<AnswerTo<Asked>> {
    if (signal?.aborted) throw abortError(signal);
    const shared = this.#use(question);
    this.#linger(shared);
    try {
      if (!shared.state) await waitFor((resolve) => shared.changed.on(resolve), signal);
      const { answer, stale, error } = shared.state!;
      if (answer && (allowStale || !stale)) return answer as AnswerTo<Asked>;
      // So that the next read asks afresh.
      if (!answer) this.#endLingering(shared);
      throw error ?? new TsagentError("NO_LEADER", "the servers have no leader to confirm their answer");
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
        if (state?.answer && (state.answer !== given?.answer || state.stale !== given.stale)) {
          given = state;
          yield { ...state.answer, stale: state.stale };
          continue;
        }
        await waitFor((resolve) => shared.changed.on((wake = resolve)));
      }
    } finally {
      signal?.removeEventListener("abort", release);
      if (!signal?.aborted) release();
    }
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
    const observe = ({ answer, stale, error: failure }: Observation): void => {
      const error = failure && fromErrorData(failure);
      if (answer) return this.#publish(shared, { answer: deepFreeze(answer), stale, error });
      // A new worker has no answer yet, but we still have its predecessor's.
      const kept = hasCode(error, "PERMISSION_DENIED", "TOKEN_NOT_FOUND") ? undefined : shared.state?.answer;
      this.#publish(shared, { answer: kept, stale, error, isFatal: !kept && isHopeless(error!) });
    };
    const ended = (error: TsagentError): void => {
      this.#end(shared);
      this.#endLingering(shared);
      this.#publish(shared, { stale: true, error, isFatal: true });
    };
    const shared: Shared = {
      key,
      changed: new Topic(),
      users: 0,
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
    const lingering = this.#lingering.get(shared) ?? this.#beginLingering(shared);
    lingering.wasRead = true;
    // Set again, so that the map runs from the least recently read.
    this.#lingering.delete(shared);
    this.#lingering.set(shared, lingering);
    if (this.#lingering.size > MAX_LINGERING) this.#endLingering(this.#lingering.keys().next().value!);
  }

  #beginLingering(shared: Shared): { wasRead: boolean; stopTimer: Cancel } {
    const expire = (): void => {
      if (!lingering.wasRead) this.#endLingering(shared);
      lingering.wasRead = false;
    };
    const lingering = { wasRead: true, stopTimer: repeat(systemClock, () => LINGER_MS, expire) };
    shared.users++;
    return lingering;
  }

  #endLingering(shared: Shared): void {
    this.#lingering.get(shared)?.stopTimer();
    if (this.#lingering.delete(shared)) this.#release(shared);
  }
}

/** Whether waiting for a first answer would only hide a mistake. */
function isHopeless(error: TsagentError): boolean {
  return (
    /No path to datacenter/.test(error.message) ||
    ["PERMISSION_DENIED", "TOKEN_NOT_FOUND", "TLS_FAILED"].includes(error.code)
  );
}

function deepFreeze<T>(value: T): T {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return value;
  Object.values(value).forEach(deepFreeze);
  return Object.freeze(value);
}
