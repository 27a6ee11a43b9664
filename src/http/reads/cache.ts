import type { Agent } from "../../agent/agent.js";
import type { ArgsOf, Method } from "../../rpc/methods.js";
import { isRefusal } from "../../rpc/server-errors.js";
import { LruMap } from "../../runtime/lru-map.js";
import type { CacheControl } from "../messages/read-options.js";
import type { Headers } from "../messages/reply.js";
import type { Read } from "./forward.js";

const MAX_KEPT_ANSWERS = 256;
/** Under ACLs the servers are asked again after this, because the token may have lost the right to the answer. */
const AUTHORISED_MS = 30_000;

export const miss = (): Headers => ({ "X-Cache": "MISS" });
export const hit = (ageMs: number): Headers => ({ "X-Cache": "HIT", Age: String(Math.round(ageMs / 1000)) });

/** `?cached` for an answer that cannot be blocked on. It is kept until a request finds it too old. */
export class ReadCache {
  readonly #agent: Agent;
  readonly #kept = new LruMap<string, { result: unknown; fetchedAt: number }>(MAX_KEPT_ANSWERS);

  constructor(agent: Agent) {
    this.#agent = agent;
  }

  async keep<M extends Method>(method: M, args: ArgsOf<M>, control: CacheControl): Promise<Read<unknown>> {
    const { servers, context, tokens, authorizer } = this.#agent;
    const request = { ...args, Token: args.Token ?? tokens.get("default") };
    const key =
      method + JSON.stringify(request, (_, value) => (typeof value === "bigint" ? String(value) : value));
    const held = this.#kept.get(key);
    const ageMs = held ? context.clock.now() - held.fetchedAt : Infinity;
    const mayBeRevoked = (authorizer.enabled || request.Token !== "") && ageMs >= AUTHORISED_MS;
    if (held && ageMs < control.maxAgeMs && !mayBeRevoked)
      return { result: held.result, headers: hit(ageMs) };
    try {
      const result = await servers.call(method, request);
      this.#kept.set(key, { result, fetchedAt: context.clock.now() });
      return { result, headers: miss() };
    } catch (error) {
      if (isRefusal(error)) this.#kept.delete(key);
      else if (held && ageMs < Math.max(control.maxAgeMs, control.staleIfErrorMs))
        return { result: held.result, headers: hit(ageMs) };
      throw error;
    }
  }
}
