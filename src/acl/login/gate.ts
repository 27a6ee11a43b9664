import type { Caller, CallOptions } from "../../rpc/caller.js";
import { type ArgsOf, type Method, type ReplyOf, withOptions } from "../../rpc/methods.js";
import { hasCode } from "../../runtime/errors.js";
import type { Tokens } from "../tokens.js";

/** They need no token. */
const OPEN_METHODS: Method[] = ["Status.Leader", "Status.Peers", "ACL.Login"];
/** Catalog sync plans a batch of these, with their tokens, and the first login may come before the last is sent. */
const PLANNED_METHODS: Method[] = ["Txn.Apply", "Catalog.Deregister"];

export interface GateParts {
  tokens: Tokens;
  /** Resolves once there is a default token, or rejects with the reason why there is none. */
  firstToken(signal?: AbortSignal): Promise<void>;
  assertNotOutlasted(secret: string): void;
  /** A server has answered that it does not know this token. */
  refused(secret: string): void;
}

/**
 * Stands between the agent and the servers while it logs in. The servers answer a read without a token with an empty
 * list and no error, so such calls wait for the first login. It also knows which tokens are still in use.
 */
export class LoginGate {
  readonly #parts: GateParts;
  readonly #callsByToken = new Map<string, number>();

  constructor(parts: GateParts) {
    this.#parts = parts;
  }

  isInUse(secret: string): boolean {
    return this.#callsByToken.has(secret);
  }

  /** For what does not go through `call`. Without a token, it waits until there is a default one. */
  async admit(token: string, signal?: AbortSignal): Promise<void> {
    if (token) this.#parts.assertNotOutlasted(token);
    else if (!this.#parts.tokens.get("default")) await this.#parts.firstToken(signal);
  }

  async call<M extends Method>(
    next: Caller,
    method: M,
    given: ArgsOf<M>,
    options?: CallOptions,
  ): Promise<ReplyOf<M>> {
    const { tokens, refused } = this.#parts;
    // Whoever holds a blocking query starts it again with each new token, so it keeps no token in use.
    const isBlocking = Boolean((given as { MinQueryIndex?: unknown }).MinQueryIndex);
    let args = given;
    const needsToken = !OPEN_METHODS.includes(method);
    if (needsToken && !args.Token && (!tokens.get("default") || PLANNED_METHODS.includes(method))) {
      await this.admit("", options?.signal);
      // The caller chose the empty token for want of a default one.
      if (!isBlocking) args = withOptions(args, { Token: undefined });
    }
    const token = args.Token ?? tokens.get("default");
    if (needsToken) this.#parts.assertNotOutlasted(token);
    if (!isBlocking) this.#count(token, 1);
    try {
      return await next.call(method, args, options);
    } catch (error) {
      if (hasCode(error, "TOKEN_NOT_FOUND") && method !== "ACL.TokenRead") refused(token);
      throw error;
    } finally {
      if (!isBlocking) this.#count(token, -1);
    }
  }

  #count(token: string, change: number): void {
    const calls = (this.#callsByToken.get(token) ?? 0) + change;
    if (calls > 0) this.#callsByToken.set(token, calls);
    else this.#callsByToken.delete(token);
  }
}
