import type { Agent } from "../../agent/agent.js";
import type { Query, WatchState } from "../../discovery/watches.js";
import { isRefusal } from "../../catalog/writer.js";
import { merge } from "../../runtime/merge.js";
import { waitFor } from "../../runtime/wait.js";
import type { Read } from "./forward.js";
import { type Blocking, type CacheControl, MAX_WAIT_MS } from "../messages/read-options.js";
import type { Headers } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";

const MAX_KEPT_ANSWERS = 256;

const miss = (): Headers => ({ "X-Cache": "MISS" });
const hit = (ageMs: number): Headers => ({ "X-Cache": "HIT", Age: String(Math.round(ageMs / 1000)) });

/** `?cached`, in Consul's two forms. Both go on answering while no server does. */
export class ReadCache {
  readonly #agent: Agent;
  /** From the least recently used. */
  readonly #kept = new Map<string, { result: unknown; fetchedAt: number }>();

  constructor(agent: Agent) {
    this.#agent = agent;
    // An answer to a request without a token was the default token's to see.
    agent.tokens.changed.on(() => this.#kept.clear());
  }

  /** An answer that a shared blocking query keeps current. Its age is the time since we lost touch. */
  async follow(
    method: string,
    args: object,
    blocking: Blocking,
    request: ApiRequest,
  ): Promise<Read<unknown>> {
    const { watches, context } = this.#agent;
    const query = { method, args: merge(args, { AllowStale: true }) };
    const held = watches.peek(query);
    let state: WatchState = await watches.read(query);
    if (blocking.index !== 0) state = await this.#awaitChange(query, state, blocking, request.signal);
    if (!state.reply) throw state.error;
    const ageMs = state.staleSince === undefined ? 0 : context.clock.now() - state.staleSince;
    const waited =
      state.reply !== held?.reply || (blocking.index !== 0 && state.reply.Index <= blocking.index);
    return { result: state.reply, headers: waited ? miss() : hit(ageMs) };
  }

  async #awaitChange(
    query: Query,
    first: WatchState,
    blocking: Blocking,
    signal: AbortSignal,
  ): Promise<WatchState> {
    const { watches, context } = this.#agent;
    let latest = first;
    await waitFor((resolve) => {
      const unwatch = watches.watch(query, (state) => {
        const index = state.reply?.Index ?? 0;
        // An index that falls is news too: the cluster was restored or replaced.
        if (!state.reply || index > blocking.index || index < latest.reply!.Index) resolve();
        latest = state;
      });
      const cancelTimer = context.clock.after(blocking.waitMs ?? MAX_WAIT_MS, resolve);
      return () => [unwatch, cancelTimer].forEach((cancel) => cancel());
    }, signal);
    return latest;
  }

  /** An answer that cannot be blocked on, kept until a request finds it too old. */
  async keep(method: string, args: object, control: CacheControl): Promise<Read<unknown>> {
    const { servers, context } = this.#agent;
    const key =
      method + JSON.stringify(args, (_, value) => (typeof value === "bigint" ? String(value) : value));
    const held = this.#kept.get(key);
    const ageMs = held ? context.clock.now() - held.fetchedAt : Infinity;
    if (held && ageMs < control.maxAgeMs) {
      this.#store(key, held);
      return { result: held.result, headers: hit(ageMs) };
    }
    try {
      const result = await servers.call(method, args);
      this.#store(key, { result, fetchedAt: context.clock.now() });
      return { result, headers: miss() };
    } catch (error) {
      if (isRefusal(error)) this.#kept.delete(key);
      else if (held && ageMs < control.staleIfErrorMs) return { result: held.result, headers: hit(ageMs) };
      throw error;
    }
  }

  #store(key: string, answer: { result: unknown; fetchedAt: number }): void {
    this.#kept.delete(key);
    this.#kept.set(key, answer);
    if (this.#kept.size > MAX_KEPT_ANSWERS) this.#kept.delete(this.#kept.keys().next().value!);
  }
}
